"""The commands that check what they are given: a source, or targets and their controls."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import distill
from distill.core.errors import log
from distill.core.tables import formatted

from . import options as flag
from .terminal import print_json, require_share, stopping

app = typer.Typer()


@app.command()
@flag.with_flags(flag.CHECK_FLAGS)
def validate(
    paths: Annotated[
        list[Path], Argument(metavar="PATH...", help="Runs, shards, Parquet exports, the authors' JSON, or JSON Lines.")
    ],
    field: Annotated[str, Option(help="The field of a JSON line that holds the text.")] = "text",
    variant: Annotated[str | None, Option(metavar="NAME", help="What the text should be, or which shards.")] = None,
    schema: flag.SchemaName = None,
    format: flag.TableFormat = "text",
    as_json: flag.AsJson = False,
    problems: Annotated[Path | None, Option(metavar="FILE.jsonl", help="A line for each unusable item.")] = None,
    min_usable: Annotated[float | None, Option(metavar="X", min=0, max=1, help="Exit 1 under this share.")] = None,
    **shared: Any,
) -> None:
    """Print the well-formed and usable rates, and audit the controls."""
    options = flag.given(field=field, variant=variant, schema=schema, checks=flag.check_options(shared))
    with stopping():
        from distill import pipeline
        from distill.validation.text import validation_table, validation_text

        flag.require_one_form(as_json, format)
        if problems and len(paths) > 1:
            raise distill.UsageError("--problems takes one PATH.")
        for path in (path for path in paths if not path.expanduser().exists()):  # before minutes go into the others
            raise distill.UsageError(f"No such file or folder: {path}")
        reports = {str(path): pipeline.validate(path, problems=problems, **options) for path in dict.fromkeys(paths)}
    if as_json:
        listed = [{"path": path} | report.as_dict() for path, report in reports.items()]
        print_json(listed if len(paths) > 1 else reports[str(paths[0])])
    elif format == "text" and len(paths) == 1:
        print(validation_text(*reports.values()))
    else:
        print(formatted(validation_table(reports), format))
    if failed := [path for path, report in reports.items() if report.audit and not report.audit.passed]:
        log.error("The audit of the controls failed for %s.", ", ".join(failed))
        raise typer.Exit(1)
    for name, report in reports.items():
        require_share(report.usable, report.total, min_usable or 0, f"{report.counted} of {name}")


@app.command()
@flag.with_flags(flag.CORPUS_FLAGS)
def check(
    source: Annotated[str, Argument(help=flag.SOURCE_HELP)],
    images: flag.Images = None,
    subsets: flag.Subsets = None,
    split: flag.Split = None,
    columns: flag.Columns = None,
    qry_kind: flag.QryKind = None,
    pos_kind: flag.PosKind = None,
    limit: Annotated[int | None, Option(metavar="N", min=1, help="Only the sample that a run would take.")] = None,
    sample_seed: flag.SampleSeed = None,
    as_json: flag.AsJson = False,
    min_usable: Annotated[float, Option(metavar="X", min=0, max=1, help="Exit 1 under this share of pairs.")] = 0.9,
    **shared: Any,
) -> None:
    """Count a source's pairs and inputs, and name every bad row and image. Needs no teacher."""
    with stopping():
        from distill.preview.check import check_text

        found = distill.check(
            source,
            images=images,
            subsets=flag.names(subsets),
            split=split,
            columns=flag.columns_option(columns),
            qry_kind=qry_kind,
            pos_kind=pos_kind,
            **shared,
            limit=limit,
            sample_seed=sample_seed or 0,
        )
        print_json(found) if as_json else print(check_text(found))
        if lacking := found["lacking_images"]:
            others = f" So are those of {', '.join(list(lacking)[1:])}." if len(set(lacking.values())) > 1 else ""
            raise distill.UsageError(next(iter(lacking.values())) + others)
    require_share(found["pairs"]["usable"], found["pairs"]["read"], min_usable, "pairs")
