"""The commands that show what runs have made."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import distill

from .options import AsJson, TableFormat, require_one_form
from .terminal import stopping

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
        from .paper_tables import comparison_table
        from .printing import comparison_text, verdicts_text
        from .tables import formatted

        require_one_form(as_json, format)
        comparison = distill.compare(*folders, to=to, images=images)
    if as_json:
        print(json.dumps(comparison, indent=2))
    elif format != "text":
        print(formatted(comparison_table(comparison), format))
    else:
        page = f"Evidence side by side: {comparison['page']}"
        print(comparison_text(comparison), page, verdicts_text(comparison), sep="\n\n")
