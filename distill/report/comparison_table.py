"""The rows of a comparison, which the terminal and the page both show."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from distill.core.shares import percent, wilson

_Run = Mapping[str, Any]


class Cell(NamedTuple):
    text: str = "–"
    note: str = ""
    rate: tuple[int, int] | None = None
    """(hits, total)"""
    value: float | None = None
    """Of a cell that is no rate."""


def comparison_rows(comparison: Mapping[str, Any]) -> dict[str, list[tuple[str, list[Cell]]]]:
    """By section: each row's name, and a cell for each run. Rows and sections with nothing to say are left out."""
    runs, shared = comparison["runs"], comparison["shared"]
    labels = dict.fromkeys(label for run in runs for label in run["words"])

    def row(name: str, cell: Callable[..., Cell], *arguments: Any) -> tuple[str, list[Cell]]:
        return name, [cell(run, *arguments) for run in runs]

    def reasons(key: str) -> list[tuple[str, list[Cell]]]:
        names = sorted({name for run in runs for name in run[key]})
        return [row(name, lambda run, name: _number(run[key].get(name, 0), ","), name) for name in names]

    def per_pair(run: _Run, kind: str) -> Cell:
        note = "estimated" if run["thinking_estimated"] and kind in ("thinking", "answers") else ""
        return _number(run["tokens"][kind] / shared, ",.1f", note) if run["tokens"]["completion"] else Cell()

    thinks = any(run["tokens"]["thinking"] for run in runs)
    sections = {
        "Rates (95% interval)": [
            row("pairs written", lambda run: _rate(run["pairs"]["written"], shared)),
            row("first tries well-formed", _of_first_tries, "well_formed_first_try"),
            row("first tries usable", _of_first_tries, "usable_first_try"),
            *([row("thinking hit its cap", _of_first_tries, "thinking_capped_first_try")] if thinks else []),
            row("inputs usable in the end", lambda run: _rate(run["inputs"]["usable"], run["inputs"]["total"])),
        ],
        "Recall@1 by BM25, a proxy (95% interval)": [
            row("all units", _recall, None),
            *(row(label, _recall, label) for label in labels),
            row("chance", lambda run: _number(run["recall"]["chance"], ".1%") if run["recall"] else Cell()),
        ],
        "Words, median (95th percentile)": [row(label, _words, label) for label in labels],
        "Cost of a pair": [
            row(
                "replies", lambda run: _number(run["requests"] / shared, ",.2f") if run["tokens"]["prompt"] else Cell()
            ),
            row("prompt tokens", per_pair, "prompt"),
            row("generated tokens", per_pair, "completion"),
            *(row(f"… {kind}", per_pair, kind) for kind in ("thinking", "answers", "repairs")[not thinks :]),
        ],
        "First tries refused": reasons("first_try_reasons"),
        "Pairs dropped": reasons("reasons"),
    }
    telling = {
        title: [named_row for named_row in rows if set(named_row[1]) != {Cell()}] for title, rows in sections.items()
    }
    return {title: rows for title, rows in telling.items() if rows}


def _number(value: float, form: str, note: str = "") -> Cell:
    return Cell(f"{value:{form}}", note, value=round(value, 6))


def _rate(hits: int | None, total: int) -> Cell:
    if hits is None or not total:
        return Cell()
    low, high = wilson(hits, total)
    return Cell(percent(hits, total), f"{100 * low:.1f}–{100 * high:.1f}", (hits, total))


def _of_first_tries(run: _Run, name: str) -> Cell:
    return _rate(run["inputs"][name], run["inputs"]["first_tries"])


def _recall(run: _Run, label: str | None) -> Cell:
    recall = run["recall"]
    found = recall and (recall["units"].get(label) if label else recall["overall"])
    return _rate(found["hits"], recall["queries"]) if found else Cell()


def _words(run: _Run, label: str) -> Cell:
    words = run["words"].get(label)
    return _number(words["median"], ",", f"{words['p95']:,}") if words and words["count"] else Cell()
