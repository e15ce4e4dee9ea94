"""The commands that make, check and convert shards."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import distill
from distill.core.errors import log

from . import options as flag
from . import reports
from .options import build_options, check_options, given
from .terminal import require_share, show_summary, stopping

app = typer.Typer()
app.add_typer(reports.app)


@app.command()
@flag.with_flags(flag.CHECK_FLAGS | flag.BUILD_FLAGS)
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
    **shared: Any,
) -> None:
    """Make shards from the stored replies. Needs no teacher."""
    with stopping():
        chosen = given(out=out, images=images, schema=schema, match=match, edits=edits) | build_options(shared)
        summary = distill.build(folder, checks=check_options(shared), **chosen)
    show_summary(summary, out or folder, reported=False)


@app.command()
@flag.with_flags(flag.CHECK_FLAGS)
def validate(
    path: Annotated[Path, Argument(help="A run folder, shards, the authors' JSON, or JSON Lines.")],
    field: Annotated[str, Option(help="The field of a JSON line that holds the text.")] = "text",
    variant: Annotated[str | None, Option(metavar="NAME", help="What the text should be, or which shards.")] = None,
    schema: flag.SchemaName = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    problems: Annotated[Path | None, Option(metavar="FILE.jsonl", help="A line for each unusable item.")] = None,
    min_usable: Annotated[float | None, Option(metavar="X", min=0, max=1, help="Exit 1 under this share.")] = None,
    **shared: Any,
) -> None:
    """Print the well-formed and usable rates, and audit the controls."""
    checks = check_options(shared)
    with stopping():
        from distill.validation.rates import Validation

        from .printing import report_text

        report = distill.validate(path, field=field, variant=variant, schema=schema, checks=checks, problems=problems)
    print(json.dumps(report, indent=2) if as_json else report_text(Validation(**report)))
    if report.get("audit") and not report["audit"]["passed"]:
        log.error("The audit of the controls failed.")
        raise typer.Exit(1)
    require_share(report["usable"], report["total"], min_usable or 0, "targets")


@app.command("import")
@flag.with_flags(flag.CHECK_FLAGS | flag.VARIANT_FLAGS)
def import_(
    file: Annotated[Path, Argument(metavar="FILE.json", help="Targets in the authors' format.")],
    out: Annotated[Path, Option(metavar="DIR", help="The run folder to make.")],
    keep_unusable: Annotated[bool, Option("--keep-unusable", help="Keep targets that a check refuses.")] = False,
    schema: flag.SchemaName = None,
    **shared: Any,
) -> None:
    """Make a run folder and its shards from targets that you hold. Needs no teacher and no images."""
    with stopping():
        chosen = given(schema=schema) | build_options(shared)
        summary = distill.import_records(file, out, keep_unusable=keep_unusable, checks=check_options(shared), **chosen)
    show_summary(summary, out, reported=False)


@app.command()
def export(
    folder: Annotated[Path, Argument(metavar="DIR", help="A built run folder, or one variant's shards.")],
    to: Annotated[Path, Option(metavar="PATH", help="The JSON file to write; for parquet, the folder.")],
    format: Annotated[str, Option(metavar="authors|parquet", help="For their trainer, or for the hub.")] = "authors",
    variant: Annotated[str | None, Option(metavar="NAME", help="By default semantic-boundary; parquet: all.")] = None,
    block_size: Annotated[int | None, Option(metavar="N", help="Shuffle, in blocks of N from one subset.")] = None,
    seed: Annotated[int, Option(min=0, max=2**63 - 1, help="Seeds that shuffle.")] = 0,
    instruction: Annotated[Path | None, Option(metavar="FILE.j2", help="The end of each human turn.")] = None,
    images: Annotated[Path | None, Option(metavar="ROOT", help="Where tables with images in them are now.")] = None,
    force: Annotated[bool, Option("--force", help="Export what the authors' trainer would misread.")] = False,
) -> None:
    """Write one variant in the authors' format, or all as Parquet for the hub."""
    flags = dict(locals())
    with stopping():
        count = distill.export(**flags)
    if format == "parquet":
        config = variant or "VARIANT"
        print(f"{count:,} pairs in {to}. Load them: datasets.load_dataset({str(to.absolute())!r}, {config!r})")
        return
    print(f"{count:,} records in {to}, with blank.jpg beside it. Image paths are as in the source, so zipped images")
    print(f"must be unpacked there: unzip 'SNAPSHOT/images_zip/*.zip' -d {shlex.quote(str(to.parent / 'images'))}")
