"""CSV and TSV, as spreadsheets and scripts write them. Every cell is text."""

import csv
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from distill.core.text_files import TOO_LONG, bounded_lines, open_text
from distill.sources.tables.columns import BadRecord, Columns, Record
from distill.sources.tables.values import plain_name

_DELIMITERS = ",\t;|"
_HEADER_WITHIN_LINES = 50
_RECORD_LINES = 2000  # past this, a quote was never closed

csv.field_size_limit(max(csv.field_size_limit(), 1 << 30))  # a long text is dropped later, with its own reason


def delimited_records(path: Path, columns: Columns) -> Iterator[tuple[str, Record]]:
    with open_text(path) as file:
        lines = bounded_lines(file)
        head = list(islice(lines, _HEADER_WITHIN_LINES))
        if not "".join(head).strip():
            return
        skipped, delimiter, header = _header(head, columns)
        columns.require(header, path)
        first_short, width = 0, _width(header)

        def warn(problem: str) -> None:
            columns.findings.warn(f"{path}, {problem}")

        for number, cells, ended in _cells(chain(head[skipped:], lines), skipped + 1, delimiter, len(header), warn):
            if cells == [TOO_LONG]:
                yield f"line {number}", BadRecord(TOO_LONG.strip("()\n"))
            elif cells is None:
                yield f"line {number}", BadRecord('a quote is left open; write a " inside a quoted cell as ""')
            elif "".join(cells).strip() in ("", "```"):
                continue
            elif _is_header(cells, header):  # files joined end to end each bring theirs, perhaps in another order
                header = [cell.strip() for cell in cells]
                width = _width(header)
            elif "".join(cells[width:]).strip():
                yield f"line {number}", BadRecord(f"more cells than the header; quote a text that holds {delimiter!r}")
            elif len(cells) < width and not (ended or first_short):
                yield f"line {number}", BadRecord("the file ends within this row, and may be cut short")
            else:
                if len(cells) < width:  # some spreadsheets leave out empty cells at a row's end
                    first_short = first_short or number
                    warn(f"line {first_short}, has fewer cells than the header. The rest count as empty.")
                yield f"line {number}", dict(zip(header, chain(cells, [""] * width), strict=False))


def _width(header: list[str]) -> int:
    return max(place for place, name in enumerate(header, 1) if name)


def _is_header(cells: list[str], header: list[str]) -> bool:
    names = set(map(plain_name, header))
    return all(len(cell) < 200 and plain_name(cell) in names for cell in cells) and set(map(plain_name, cells)) == names


def _header(head: list[str], columns: Columns) -> tuple[int, str, list[str]]:
    """Find the header: its last line, delimiter and names. The best reading is the one with the most known columns."""

    def read(start: int, delimiter: str) -> tuple[int, str, list[str]]:
        reader = _reader(iter(head[start:]), delimiter, strict=False)
        names = [cell.strip() for cell in next(reader)]
        return start + reader.line_num, delimiter, names

    readings = [read(start, delimiter) for start in range(len(head)) for delimiter in _DELIMITERS]

    def merit(reading: tuple[int, str, list[str]]) -> tuple[int, int]:
        known = len(columns.find(tuple(reading[2])))
        return known, 0 if known else min(2, sum(map(bool, reading[2])))

    return max(readings, key=merit)


def _cells(
    source: Iterator[str], number: int, delimiter: str, width: int, warn: Callable[[str], None]
) -> Iterator[tuple[int, list[str] | None, bool]]:
    """Each record with its line, and whether a newline ends it.

    A stray quote costs its own line, where `csv` alone would swallow those after it.
    """
    given_back: deque[str] = deque()
    taken: list[str] = []

    def lines() -> Iterator[str]:
        while len(taken) < _RECORD_LINES and (line := given_back.popleft() if given_back else next(source, "")):
            taken.append(line.removeprefix("\ufeff"))
            yield taken[-1]

    while True:
        taken.clear()
        try:
            cells = next(_reader(lines(), delimiter, strict=True), None)
            if cells is None:
                return
            # Two stray quotes can seem to enclose whole records. In TSV, which scripts do not quote, they only seem to.
            like_records = len(taken) > 1 and all(line.count(delimiter) == width - 1 for line in taken)
            if (like_records and delimiter == "\t") or (len(taken) > 1 and len(cells) > width):
                raise csv.Error
            if like_records and len(taken) > 2:
                lines_of = f"lines {number} to {number + len(taken) - 1}"
                warn(f"{lines_of}, look like rows, but are read as one: quotes enclose them.")
        except csv.Error:
            given_back.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells = _without_quoting(taken[0], delimiter, width)
        yield number, [TOO_LONG] if TOO_LONG in taken else cells, taken[-1].endswith("\n")
        number += len(taken)


def _without_quoting(line: str, delimiter: str, width: int) -> list[str] | None:
    """Read a line that breaks the rules of quoting with its quotes as text. None unless that gives `width` cells."""
    cells = line.removesuffix("\n").split(delimiter)
    return cells if len(cells) == width and (delimiter == "\t" or line.count('"') % 2 == 0) else None


def _reader(lines: Iterator[str], delimiter: str, strict: bool) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
