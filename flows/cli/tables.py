"""One table in four formats. A name is text in each, whatever characters it has."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from distill.core.shares import aligned, wilson

_MARKDOWN_MARKS = re.compile(r"[\\`*_\[\]<>|&~$#!]")
_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}  # after a line's end, LaTeX would read them as its arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "–": "--", "±": r"$\pm$", "…": r"\dots{}"}
)


class Figure(NamedTuple):
    text: str
    numbers: Mapping[str, float | None] = {}
    """For CSV, which gives each a column: the figure itself under "", and others such as "low" and "high"."""


Table = Sequence[Sequence[str | Figure]]  # the header first
NO_FIGURE = Figure("–")


def share(hits: int | None, total: int) -> Figure:
    if hits is None or not total:
        return NO_FIGURE
    low, high = wilson(hits, total)
    numbers = {"": round(hits / total, 6), "count": hits, "of": total, "low": low, "high": high}
    return Figure(f"{hits / total:.2%} ({100 * low:.2f}–{100 * high:.2f}), {hits:,} of {total:,}", numbers)


def formatted(table: Table, format: str) -> str:
    if format == "csv":
        return _csv(table)
    header, *rows = [[_one_line(cell if isinstance(cell, str) else cell.text) for cell in row] for row in table]
    if format == "markdown":
        header, *rows = [[_MARKDOWN_MARKS.sub(r"\\\g<0>", cell) for cell in row] for row in (header, *rows)]
        rule = ["---", *["---:"] * (len(header) - 1)]
        return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    if format == "latex":
        first, *lines = (" & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in (header, *rows))
        begin = rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}"
        return "\n".join([begin, r"\toprule", first, r"\midrule", *lines, r"\bottomrule", r"\end{tabular}"])
    return "\n".join(aligned([header, *rows]))


def _csv(table: Table) -> str:
    columns: list[list[object]] = []
    for name, *cells in zip(*table, strict=True):
        figures = [cell.numbers for cell in cells if isinstance(cell, Figure)]
        for key in dict.fromkeys(["", *(key for numbers in figures for key in numbers)]):
            values = (
                cell.numbers.get(key) if isinstance(cell, Figure) else "" if key else _inert(cell) for cell in cells
            )
            columns.append([_inert(f"{name}: {key}" if key else str(name)), *values])
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(zip(*columns, strict=True))
    return text.getvalue().removesuffix("\n")


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    line = _one_line(text)
    return f"'{line}" if line.lstrip().startswith(("=", "+", "-", "@")) else line


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
