"""The commands that show what runs have made."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import distill
from distill.core.errors import file_errors

from .options import AsJson, TableFormat, require_one_form
from .terminal import print_json, stopping

app = typer.Typer()

Images = Annotated[Path | None, Option(metavar="ROOT", help="Where the images are now, for the gallery.")]


@app.command()
def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder, finished or not.")], images: Images = None
) -> None:
    """Write DIR/report.html: rates, cost, controls and a gallery, in one file."""
    with stopping():
        print(distill.write_report(folder, images=images))


@app.command()
def compare(
    folders: Annotated[list[Path], Argument(metavar="DIR DIR...", help="Run folders, finished or not.")],
    to: Annotated[Path | None, Option(metavar="FILE.html", help="By default compare.html in the first DIR.")] = None,
    images: Images = None,
    format: TableFormat = "text",
    as_json: AsJson = False,
) -> None:
    """Set teachers or prompts side by side, on the pairs that their runs share."""
    with stopping():
        from distill import pipeline
        from distill.report.comparison_table import comparison_text, paper_table

        require_one_form(as_json, format)
        comparison = pipeline.compare(*folders, to=to, images=images)
    if as_json:
        return print_json(comparison)
    print(comparison_text(comparison) if format == "text" else paper_table(comparison, format))


@app.command()
def status(folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")], as_json: AsJson = False) -> None:
    """Say how far a run is, what it has cost, and how long it has left. It disturbs no run."""
    with stopping(), file_errors():
        from distill.shards.status import run_status
        from distill.shards.text import status_text

        found = run_status(folder.expanduser())
    print_json(found) if as_json else print(status_text(found))


@app.command()
def describe(folder: Annotated[Path, Argument(metavar="DIR", help="A run folder, a build or a replicate.")]) -> None:
    """Print a methods paragraph for a paper, with settings, counts, seeds and versions."""
    with stopping():
        print(distill.describe(folder))
