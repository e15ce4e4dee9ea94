"""The commands that make and convert shards."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import distill

from . import options as flag
from .options import build_options, check_options, given
from .terminal import show_summary, stopping

app = typer.Typer()


@app.command()
@flag.with_flags(flag.CHECK_FLAGS | flag.BUILD_FLAGS | flag.IMPORT_FLAGS)
def build(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder, finished or not.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Write here, and leave the run's own shards.")] = None,
    images: Annotated[Path | None, Option(metavar="ROOT", help="Where the images to embed are now.")] = None,
    schema: Annotated[str | None, Option(metavar="NAME", help="With --out: keep only this schema's units.")] = None,
    match: Annotated[
        list[Path] | None, Option(metavar="DIR", help="With --out: keep only pairs that this run has. May be repeated.")
    ] = None,
    edits: Annotated[
        str | None, Option(metavar="FILE.jsonl", help="Corrections, as `review` saves them. They stay until `none`.")
    ] = None,
    seeds: Annotated[
        str | None, Option(metavar="A,B", help="Add Mixed replicates, in replicates/seedA/. They stay until `none`.")
    ] = None,
    listing: Annotated[str | None, Option(metavar="ID", help="With --out: the pairs of an earlier run here.")] = None,
    **shared: Any,
) -> None:
    """Make shards from the stored replies. Needs no teacher."""
    with stopping():
        from distill import pipeline
        from distill.store.folder import replicates_of

        chosen = given(out=out, images=images, schema=schema, match=match, edits=edits, listing=listing)
        chosen |= given(seeds=seeds if seeds in (None, "none") else flag.whole_numbers("--seeds", str(seeds)))
        summary = pipeline.build(folder, checks=check_options(shared), **chosen, **build_options(shared))
    show_summary(summary, out or folder, reported=False)
    for replicate in replicates_of(out or folder).values():
        print(f"replicate  {replicate}")


@app.command()
def mine(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder, finished or not.")],
    encoder: Annotated[str, Option(metavar="NAME", help="A CLIP, SigLIP or sentence-transformers model.")] = "",
    negatives: Annotated[int, Option(metavar="N", help="For each query. 0 takes them back.")] = 4,
    margin: Annotated[float, Option(metavar="X", help="Pass over candidates this near to a positive's score.")] = 0.05,
    images: Annotated[Path | None, Option(metavar="ROOT", help="Where the images are now.")] = None,
    as_json: flag.AsJson = False,
) -> None:
    """Find hard negatives among each subset's candidates. The next build adds them as neg_ids."""
    with stopping(resumable=True, kept="vectors"):
        found = distill.mine(folder, encoder, negatives=negatives, margin=margin, images=images)
    if as_json:
        return print(json.dumps(found, indent=2))
    if not negatives:
        return print("The next build has no negatives.")
    print(f"negatives  {negatives} a query; {found['too_few']:,} of {found['queries']:,} queries have fewer")
    if found["cosines"]["mined"] is not None:
        print(f"cosine     {', '.join(f'{kind} {value:.3f}' for kind, value in found['cosines'].items())}")
    print(f"vectors    {found['new_vectors']:,} new\nnext       distill build {shlex.quote(str(folder))}")


@app.command("import")
@flag.with_flags(flag.CHECK_FLAGS | flag.VARIANT_FLAGS | flag.IMPORT_FLAGS)
def import_(
    file: Annotated[Path, Argument(metavar="FILE.json", help="Targets in the authors' format.")],
    out: Annotated[Path, Option(metavar="DIR", help="The run folder to make.")],
    keep_unusable: Annotated[bool, Option("--keep-unusable", help="Keep targets that a check refuses.")] = False,
    schema: flag.SchemaName = None,
    **shared: Any,
) -> None:
    """Make a run folder and its shards from targets that you hold. Needs no teacher and no images."""
    with stopping():
        from distill import pipeline

        chosen = given(schema=schema) | build_options(shared)
        summary = pipeline.import_records(
            file, out, keep_unusable=keep_unusable, checks=check_options(shared), **chosen
        )
    show_summary(summary, out, reported=False)


@app.command()
def export(
    folder: Annotated[Path, Argument(metavar="DIR", help="A built run folder, or one variant's shards.")],
    to: Annotated[Path, Option(metavar="PATH", help="The JSON file to write; for parquet, the folder.")],
    format: Annotated[str, Option(metavar="authors|ume|parquet", help="For a trainer, or for the hub.")] = "authors",
    variant: Annotated[str | None, Option(metavar="NAME", help="By default semantic-boundary; parquet: all.")] = None,
    block_size: Annotated[int | None, Option(metavar="N", help="Shuffle, in blocks of N from one subset.")] = None,
    seed: Annotated[int | None, Option(metavar="N", min=0, max=2**63 - 1, help="Seeds that shuffle.")] = None,
    instruction: Annotated[Path | None, Option(metavar="FILE.j2", help="The end of each human turn.")] = None,
    images: Annotated[Path | None, Option(metavar="ROOT", help="Where tables with images in them are now.")] = None,
    force: Annotated[bool, Option("--force", help="Export what the authors' trainer would misread.")] = False,
    license: Annotated[str | None, Option(metavar="ID", help="For the hub's card, such as cc-by-4.0.")] = None,
) -> None:
    """Write one variant in the authors' format, thinking and evidence for UME-R1 and PLUME, or Parquet for the hub."""
    flags = dict(locals())
    with stopping():
        count = distill.export(**flags)
    if format == "parquet":
        config = variant or "VARIANT"
        print(f"{count:,} pairs in {to}. Load them: datasets.load_dataset({str(to.absolute())!r}, {config!r})")
        return
    blank = ", with blank.jpg beside it" * (format == "authors")
    print(f"{count:,} records in {to}{blank}. Image paths are as in the source, so zipped images")
    print(f"must be unpacked there: unzip 'SNAPSHOT/images_zip/*.zip' -d {shlex.quote(str(to.parent / 'images'))}")
