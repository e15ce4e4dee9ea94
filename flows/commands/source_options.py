"""The flags that say how a source is read."""

from pathlib import Path
from typing import Annotated

from typer import Option

from distill.errors import UsageError

from .options import names

SOURCE_HELP = "An MMEB folder, a table of pairs, a saved data set, or a hub name such as TIGER-Lab/MMEB-train."

Images = Annotated[Path | None, Option(metavar="ROOT", help="What image paths are relative to.")]
Subsets = Annotated[str | None, Option(metavar="A,B", help="By default the retrieval subsets, or else all.")]
Split = Annotated[
    str | None,
    Option(metavar="NAME", help="Picks files by name (by default original, train or test), and rows by a column."),
]
Columns = Annotated[
    str | None,
    Option(metavar="FIELD=COLUMN,...", help="Your own column names, as in qry=caption,pos_image_path=photo."),
]
QryKind = Annotated[
    str | None,
    Option(metavar="KIND", help="Of queries with an image and a text: change, if the text asks for a change to it."),
]
SampleSeed = Annotated[int | None, Option(metavar="N", help="Seeds the sample. By default 0.")]


def columns_option(text: str | None) -> dict[str, str] | None:
    parts = [part.partition("=") for part in names(text) or ()]
    if not all(field and equals for field, equals, _ in parts):
        raise UsageError(f"--columns takes FIELD=COLUMN, as in qry=caption,pos_image_path=photo, and not {text!r}.")
    return {field.strip(): name.strip() for field, _, name in parts} or None
