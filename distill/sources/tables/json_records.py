"""JSON Lines, a JSON array, or a JSON object that holds the table. The content decides which, not the file's name."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from distill.core.errors import UsageError
from distill.core.files import parse_json
from distill.core.text_files import MAX_LINE_CHARACTERS, TOO_LONG, bounded_lines, open_text
from distill.sources.tables.captions import caption_records
from distill.sources.tables.columns import BadRecord, Columns, Record

_SAMPLED_RECORDS = 1000  # a record may leave out its empty fields, so the columns are those of many
_CHUNK = 1 << 20
_MAX_OBJECT_CHARACTERS = 1_000_000_000  # of one that holds the whole table, as COCO's does
_BETWEEN = re.compile(r"[\s,]*")


def json_records(path: Path, columns: Columns) -> Iterator[tuple[str, Record]]:
    with open_text(path) as file:
        by_line = _has_a_record_to_a_line(file, columns)
        found = _by_line(bounded_lines(file)) if by_line else _by_value(file, path, columns)
        records = ((place, _record(value)) for place, value in found)
        head = list(islice(records, _SAMPLED_RECORDS))
        if names := list({name: None for _, record in head if isinstance(record, dict) for name in record}):
            columns.require(names, path)
        yield from chain(head, records)


def _record(value: object) -> Record:
    return value if isinstance(value, dict | BadRecord) else BadRecord("not a JSON object")


def _has_a_record_to_a_line(file: TextIO, columns: Columns) -> bool:
    head = [line for line in islice(bounded_lines(file), 20) if line.strip()]
    file.seek(0)
    if len(head) < 2 or head[0].strip() == "{" or re.match(r"\s*\[\s*(\{|$)", head[0]):
        return False
    return any(isinstance(value, dict) and columns.find(tuple(value)) for _, value in _by_line(iter(head)))


def _by_line(lines: Iterator[str]) -> Iterator[tuple[str, object]]:
    for number, line in enumerate(lines, 1):
        text = line.strip("\ufeff\x1a \t\n").removesuffix(",")
        if line is TOO_LONG:
            yield f"line {number}", BadRecord(TOO_LONG.strip("()\n"))
        elif text and not text.startswith(("#", "//", "```")):
            try:
                yield f"line {number}", parse_json(text)
            except ValueError as error:
                yield f"line {number}", BadRecord(f"not JSON ({error})")


def _by_value(file: TextIO, path: Path, columns: Columns) -> Iterator[tuple[str, object]]:
    start = file.read(_CHUNK)
    is_array = start.lstrip().startswith("[")
    limit = _MAX_OBJECT_CHARACTERS if ".json" in map(str.lower, path.suffixes) and not is_array else MAX_LINE_CHARACTERS
    table: Iterable[Any] = _values(start, is_array, file, path, limit)
    if not is_array:
        head = list(islice(table, 2))
        table = _unwrapped(head[0], columns) if len(head) == 1 and isinstance(head[0], dict) else chain(head, table)
    return ((f"record {number}", value) for number, value in enumerate(table, 1))


def _values(text: str, is_open: bool, file: TextIO, path: Path, limit: int) -> Iterator[Any]:
    """The items of an array, or values that follow one another, without holding the whole file.

    ijson would be shorter, but it refuses the NaN and the half surrogate pairs that Python's own writer makes.
    """
    decode = json.JSONDecoder(strict=False).raw_decode
    at, line = text.index("[") + 1 if is_open else 0, 1
    while True:
        at = _BETWEEN.match(text, at).end()  # type: ignore[union-attr]
        if is_open and text[at : at + 1] == "]":
            is_open, at = False, at + 1
            continue
        try:
            value, at = decode(text, at)
        except (ValueError, RecursionError) as error:
            if len(text) - at > limit:
                line += text.count("\n", 0, at)
                raise UsageError(
                    f"{path}, line {line}, is not JSON, or is over the limit of {limit:,} characters."
                ) from None
            if more := file.read(max(_CHUNK, len(text) - at)):
                text, line, at = text[at:] + more, line + text.count("\n", 0, at), 0
                continue
            if at == len(text) and not is_open:
                return
            line += text.count("\n", 0, getattr(error, "pos", at))
            raise UsageError(f"{path}, line {line}, is cut short or not JSON: {getattr(error, 'msg', error)}") from None
        yield value


def _unwrapped(whole: dict[str, Any], columns: Columns) -> Iterable[Any]:
    """A lone object is one record, a file of captions, a table in one of pandas' orientations, or a wrapper."""
    if captions := caption_records(whole, columns):
        return captions
    if columns.gives_a_side(whole):
        if "turns" in (found := columns.find(tuple(whole))):
            return [whole]
        values = [whole[name] for name in found.values()]
        columns.use(tuple(whole))
        if all(isinstance(value, dict) for value in values):
            return [{name: whole[name].get(key) for name in found.values()} for key in values[0]]
        if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
            return [dict(zip(found.values(), row, strict=True)) for row in zip(*values, strict=True)]
        return [whole]
    if isinstance(names := whole.get("columns"), list) and isinstance(rows := whole.get("data"), list):
        return [dict(zip(map(str, names), row, strict=False)) if isinstance(row, list) else row for row in rows]
    if whole and all(isinstance(value, dict) for value in whole.values()):
        return list(whole.values())
    lists = [value for value in whole.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
    return lists[0] if len(lists) == 1 else [whole]
