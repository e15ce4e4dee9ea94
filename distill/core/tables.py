"""One table in four formats. A name is text in each, whatever characters it has."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from distill.core.shares import percent, wilson

_WIDEST = 60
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
    note: str = ""
    """Such as its interval."""

    def __str__(self) -> str:
        return f"{self.text} ({self.note})" if self.note else self.text


Table = Sequence[Sequence[str | Figure]]  # the header first
NO_FIGURE = Figure("–")


def share(hits: int | None, total: int) -> Figure:
    """With its 95% interval and its counts, for a paper."""
    if hits is None or not total:
        return NO_FIGURE
    low, high = wilson(hits, total)
    numbers = {"": round(hits / total, 6), "count": hits, "of": total, "low": low, "high": high}
    return Figure(f"{hits / total:.2%} ({100 * low:.2f}–{100 * high:.2f}), {hits:,} of {total:,}", numbers)


def short_share(hits: int | None, total: int) -> Figure:
    if not (numbers := share(hits, total).numbers):
        return NO_FIGURE
    low, high = wilson(hits or 0, total)
    return Figure(percent(hits, total), numbers, f"{100 * low:.1f}–{100 * high:.1f}")


def rate_text(hits: int | None, total: int) -> str:
    """For a terminal."""
    if hits is None or not total:
        return NO_FIGURE.text
    return "{} ({:.1%} to {:.1%})".format(percent(hits, total), *wilson(hits, total))


def estimated(figure: Mapping[str, Any] | None, form: str = "z.3f", scale: int = 1, key: str = "value") -> Figure:
    """A `value`, with its `seed_sd` and its `interval` where it has them. CSV's numbers are not scaled."""
    if figure is None or figure[key] is None:
        return NO_FIGURE
    interval, spread = figure.get("interval") or (), figure.get("seed_sd")
    text = f"{scale * figure[key]:{form}}" + ("" if spread is None else f" ± {scale * spread:{form.lstrip('+')}}")
    numbers = {"": figure[key], "seed_sd": spread} | dict(zip(("low", "high"), interval or (None, None), strict=True))
    return Figure(text, numbers, " to ".join(f"{scale * end:{form}}" for end in interval))


def counts(by_name: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in by_name.items())


def labelled(lines: Iterable[tuple[str, object]], width: int = 11) -> str:
    """For a terminal: each text after its label. A line whose text is None or empty is left out."""
    return "\n".join(f"{label:{width}}{text}" for label, text in lines if text)


def formatted(table: Table, format: str = "text", notes: Sequence[str] = ()) -> str:
    """The `notes` go under the table. In CSV each is a row, whose first cell starts with "Note: "."""
    lines, width = list(map(one_line, notes)), len(table[0])
    if format == "csv":
        return _csv([*table, *([f"Note: {line}", *[""] * (width - 1)] for line in lines)])
    if format == "markdown":
        return "\n\n".join([_table(table, format), *(_MARKDOWN_MARKS.sub(r"\\\g<0>", line) for line in lines)])
    if format == "latex":
        lines = [rf"\par{{\footnotesize {line.translate(_LATEX)}\par}}" for line in lines]
    return "\n".join([_table(table, format), *lines])


def _table(table: Table, format: str) -> str:
    header, *rows = [[one_line(str(cell)) for cell in row] for row in table]
    if format == "markdown":
        header, *rows = [[_MARKDOWN_MARKS.sub(r"\\\g<0>", cell) for cell in row] for row in (header, *rows)]
        rule = ["---", *["---:"] * (len(header) - 1)]
        return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    if format == "latex":
        first, *lines = (" & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in (header, *rows))
        begin = rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}"
        return "\n".join([begin, r"\toprule", first, r"\midrule", *lines, r"\bottomrule", r"\end{tabular}"])
    # Names stand to the left, and figures to the right. A long text runs on, rather than push all the figures apart.
    first_width, *widths = (min(max(map(len, column)), _WIDEST) for column in zip(header, *rows, strict=True))
    cells = ([name.ljust(first_width), *map(str.rjust, figures, widths)] for name, *figures in (header, *rows))
    return "\n".join("  ".join(line).rstrip() for line in cells)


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
    line = one_line(text)
    return f"'{line}" if line.lstrip().startswith(("=", "+", "-", "@")) else line


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
