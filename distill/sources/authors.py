"""Reading the authors' format: a JSON array of {dataset_name, qry, pos}."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import ijson

from distill.core.errors import UsageError, first_line
from distill.core.records import ROLES, PerImage, each_image, per_image
from distill.sources.texts import is_label, kind_of

BLANK_IMAGE = "blank.jpg"  # what a text-only side has for its image
IMAGE_TOKEN = "<image>"

_BOM = b"\xef\xbb\xbf"


class AuthorsSide(NamedTuple):
    text: str
    image_path: PerImage | None
    target: str
    instruction: str
    """The last line of the human turn, if that names every token."""


class AuthorsRecord(NamedTuple):
    subset: str
    sides: tuple[AuthorsSide, ...]


def note_instruction(instructions: dict[str, str], subset: str, role: str, input_id: str, instruction: str) -> None:
    """A side of a subset has its first instruction. An input that has another gets an entry of its own."""
    if instructions.setdefault(f"{subset}/{role}", instruction) != instruction:
        instructions[f"{subset}/{role}/{input_id}"] = instruction


def instruction_of(instructions: Mapping[str, str], subset: str, role: str, input_id: str) -> str:
    return instructions.get(f"{subset}/{role}/{input_id}", instructions[f"{subset}/{role}"])


def kinds_in(record: AuthorsRecord) -> tuple[str, str]:
    query, positive = (
        kind_of(record.subset, role, side.text, len(each_image(side.image_path)))
        for role, side in zip(ROLES, record.sides, strict=True)
    )
    return query, "label" if positive == "text" and is_label(record.sides[1].text, query) else positive


def is_json_array(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4096).removeprefix(_BOM).lstrip().startswith(b"[")


def read_records(path: Path, tokens: Sequence[str]) -> Iterator[AuthorsRecord]:
    if not is_json_array(path):
        raise UsageError(f"{path} is not in the authors' format: it should be a JSON array, in UTF-8.")
    with path.open("rb") as file:
        if file.read(3) != _BOM:
            file.seek(0)
        number = 0
        try:
            for record in ijson.items(file, "item"):
                yield _record(record, tokens, f"{path}, record {number}")
                number += 1
        except (ijson.JSONError, UnicodeDecodeError) as error:
            cause = first_line(error)
            raise UsageError(f"{path} is cut short or not JSON, at record {number}: {cause}") from None


def _record(record: Any, tokens: Sequence[str], where: str) -> AuthorsRecord:
    try:
        return AuthorsRecord(
            str(record.get("dataset_name") or "unnamed"), tuple(_side(record[r], tokens) for r in ROLES)
        )
    except (LookupError, TypeError, AttributeError):
        raise UsageError(f"{where}: qry and pos each need `conversations` with a human and a gpt turn.") from None


def _side(side: Any, tokens: Sequence[str]) -> AuthorsSide:
    turns = {turn["from"]: turn["value"] for turn in side["conversations"]}
    named = side.get("image") or BLANK_IMAGE
    paths = each_image(tuple(named) if isinstance(named, list) else named)
    text = turns["human"].replace("\r\n", "\n").strip()
    for _ in paths:
        text = text.lstrip().removeprefix(IMAGE_TOKEN)
    # The last line is the fixed instruction, which names the tokens.
    before, _, last = text.rpartition("\n")
    text, instruction = (before, last) if all(token in last for token in tokens) else (text, "")
    images = per_image(path for path in paths if path.rpartition("/")[2] != BLANK_IMAGE)
    target = turns["gpt"] or ""
    if not isinstance(target, str):
        raise TypeError
    return AuthorsSide(text.strip(), images, target, instruction)
