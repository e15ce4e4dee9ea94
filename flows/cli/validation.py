"""The command that measures format rates and audits the controls."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import distill
from distill.core.errors import log

from . import options as flag
from .terminal import require_share, stopping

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
        from distill.validation.rates import Validation

        from .paper_tables import validation_table
        from .printing import report_text
        from .tables import formatted

        flag.require_one_form(as_json, format)
        if problems and len(paths) > 1:
            raise distill.UsageError("--problems takes one PATH.")
        for path in (path for path in paths if not path.expanduser().exists()):  # before minutes go into the others
            raise distill.UsageError(f"No such file or folder: {path}")
        found = {str(path): distill.validate(path, problems=problems, **options) for path in dict.fromkeys(paths)}
    reports = {path: Validation(**report) for path, report in found.items()}
    if as_json:
        listed = [{"path": path} | report for path, report in found.items()]
        print(json.dumps(listed if len(paths) > 1 else found[str(paths[0])], indent=2))
    elif format == "text" and len(paths) == 1:
        print(report_text(*reports.values()))
    else:
        print(formatted(validation_table(reports), format))
    if failed := [path for path, report in reports.items() if report.audit and not report.audit.passed]:
        log.error("The audit of the controls failed for %s.", ", ".join(failed))
        raise typer.Exit(1)
    for name, report in reports.items():
        require_share(report.usable, report.total, min_usable or 0, f"{report.counted} of {name}")
