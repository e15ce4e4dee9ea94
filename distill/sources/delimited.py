"""CSV and TSV, as spreadsheets and scripts write them. Every cell is text."""

import csv
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from distill.encoding import open_text
from distill.sources.columns import BadRecord, Columns, Record

_DELIMITERS = ",\t;|"
_HEADER_WITHIN_LINES = 50
_RECORD_LINES = 2000  # past this, a quote was never closed

csv.field_size_limit(max(csv.field_size_limit(), 1 << 30))  # a long text is dropped later, with its own reason


def delimited_records(path: Path, columns: Columns) -> Iterator[tuple[str, Record]]:
    with open_text(path) as file:
        head = list(islice(file, _HEADER_WITHIN_LINES))
        if not "".join(head).strip():
            return
        skipped, delimiter, header = _header(head, columns)
        columns.require(header, path)
        width = max(number for number, name in enumerate(header, 1) if name)
        for number, cells in _cells(chain(head[skipped:], file), skipped + 1, delimiter, len(header)):
            if cells is None:
                yield f"line {number}", BadRecord('a quote is left open; write a " inside a quoted cell as ""')
            elif "".join(cells[width:]).strip():
                yield f"line {number}", BadRecord(f"more cells than the header; quote a text that holds {delimiter!r}")
            # Files joined end to end repeat their header.
            elif "".join(cells).strip() not in ("", "```") and [cell.strip("\ufeff ") for cell in cells] != header:
                yield f"line {number}", dict(zip(header, chain(cells, [""] * width), strict=False))


def _header(head: list[str], columns: Columns) -> tuple[int, str, list[str]]:
    """The line and the delimiter that give the most known columns, or else the most columns."""
    readings = [
        (number, delimiter, [cell.strip("\ufeff ") for cell in next(_reader([line], delimiter, strict=False), [])])
        for number, line in enumerate(head, 1)
        for delimiter in _DELIMITERS
    ]

    def merit(reading: tuple[int, str, list[str]]) -> tuple[int, int]:
        known = len(columns.find(tuple(reading[2])))
        return known, 0 if known else min(2, sum(map(bool, reading[2])))

    return max(readings, key=merit)


def _cells(source: Iterator[str], number: int, delimiter: str, width: int) -> Iterator[tuple[int, list[str] | None]]:
    """Each record with its line. A stray quote costs its own line, where `csv` alone would swallow those after it."""
    given_back: deque[str] = deque()
    taken: list[str] = []

    def lines() -> Iterator[str]:
        while len(taken) < _RECORD_LINES and (line := given_back.popleft() if given_back else next(source, "")):
            taken.append(line)
            yield line

    while True:
        taken.clear()
        try:
            cells = next(_reader(lines(), delimiter, strict=True), None)
            if cells is None:
                return
            # Scripts write TSV without quoting, and then two stray quotes can seem to enclose whole records.
            unquoted = delimiter == "\t" and len(taken) > 1 and all(line.count("\t") == width - 1 for line in taken)
            if unquoted or (len(taken) > 1 and len(cells) > width):
                raise csv.Error
        except csv.Error:
            given_back.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells = _without_quoting(taken[0], delimiter, width)
        yield number, cells
        number += len(taken)


def _without_quoting(line: str, delimiter: str, width: int) -> list[str] | None:
    """A line that breaks the rules of quoting: its quotes are text, if that gives it the header's cells."""
    cells = line.removesuffix("\n").split(delimiter)
    return cells if len(cells) == width and (delimiter == "\t" or line.count('"') % 2 == 0) else None


def _reader(lines: Iterator[str] | list[str], delimiter: str, strict: bool) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
