"""The rows of a comparison, which the terminal and the page both show."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from distill.core.money import money
from distill.core.settings import FrozenModel
from distill.core.tables import NO_FIGURE, Figure, estimated, formatted, short_share
from distill.labels.figures import LabelFigures, label_rows
from distill.report.verdict import Verdict
from distill.shards.origin import setting_text

_Run = Mapping[str, Any]
_RATES, _COST = "Rates (95% interval)", "Cost of a pair"


class Comparison(FrozenModel):
    shared: int
    written_by_all: int
    runs: list[dict[str, Any]]
    differences: dict[str, list[Any]]
    page: str
    labels: list[LabelFigures]
    verdicts: list[Verdict]

    def as_dict(self) -> dict[str, Any]:
        return super().as_dict() | self.model_dump(mode="json", include={"labels", "verdicts"})


def paper_table(comparison: Comparison, format: str) -> str:
    """The few rows that a verdict rests on, with all that must be read beside them."""
    verdicts, sections = comparison.verdicts, comparison_rows(comparison)
    rows = {name: cells for title in (_RATES, _COST) for name, cells in sections.get(title, ())}
    said = [verdict.specific_words for verdict in verdicts]
    first_said = next((_number(each.first, ".1f") for each in said if each), NO_FIGURE)
    differences = (dict(verdict.false_share) if verdict.false_share else None for verdict in verdicts)
    figures: dict[str, Sequence[Figure]] = {
        "False units": [labels.figure() for labels in comparison.labels],
        "Less the first run's, in points": [
            NO_FIGURE,
            *(estimated(d, "+z.1f", 100, "difference") for d in differences),
        ],
        "Specific words for an input": [first_said, *(_number(d.other, ".1f") if d else NO_FIGURE for d in said)],
        "Pairs written": rows["pairs written"],
        "First tries well-formed": rows.get("first tries well-formed", ()),
        "First tries usable": rows.get("first tries usable", ()),
        "Generated tokens for a pair": rows.get("generated tokens", ()),
        "Cost of 1,000 pairs": rows.get("money, for 1,000 pairs", ()),
    }
    table: list[list[str | Figure]] = [["Measure", *(run["name"] for run in comparison.runs)]]
    table += [[name, *cells] for name, cells in figures.items() if any(cell.numbers for cell in cells)]
    table.append(["Verdict", "", *(verdict.short() for verdict in verdicts)])
    notes = [f"On {comparison.shared:,} shared pairs, with 95% intervals in brackets.", *label_notes(comparison)]
    if any(verdict.false_share for verdict in verdicts):
        notes.append("False units are the teachers' own. Their difference is paired, on the inputs drawn for both.")
    notes += [f"Verdict: {verdict.text}" for verdict in verdicts]
    if others := [name for name in comparison.differences if name != "teacher"]:
        notes.append(f"The runs differ in {', '.join(others)}.")
    return formatted(table, format, notes)


def label_notes(comparison: Comparison) -> list[str]:
    return [f"{labels.run}: {text}" for labels in comparison.labels if (text := " ".join(labels.notes()))]


def comparison_text(comparison: Comparison) -> str:
    names = [run["name"] for run in comparison.runs]
    differences = [(name, list(map(setting_text, values))) for name, values in comparison.differences.items()]
    sections = {"What differs": differences or [("nothing", [""] * len(names))]} | comparison_rows(comparison)
    table: list[list[str | Figure]] = [["", *names]]
    for title, rows in sections.items():
        table += [[title, *[""] * len(names)], *([f"  {name}", *cells] for name, cells in rows)]
    parts = [
        f"{comparison.shared:,} shared pairs; {comparison.written_by_all:,} are written by all, and give the recall."
    ]
    parts += [formatted(table), f"Evidence side by side: {comparison.page}"]
    parts += filter(None, ["\n".join(label_notes(comparison))])
    for verdict in comparison.verdicts:
        heading = "", verdict.first, verdict.other, f"{verdict.other} less {verdict.first} (95% interval)"
        parts.append(formatted([heading, *verdict.rows()], notes=[f"Verdict: {verdict.text}"]))
    return "\n\n".join(parts)


def comparison_rows(comparison: Comparison) -> dict[str, list[tuple[str, list[Figure]]]]:
    """By section: each row's name, and a figure for each run. Rows and sections with nothing to say are left out."""
    runs, shared = comparison.runs, comparison.shared
    labels = dict.fromkeys(label for run in runs for label in run["words"])

    def row(name: str, cell: Callable[..., Figure], *arguments: Any) -> tuple[str, list[Figure]]:
        return name, [cell(run, *arguments) for run in runs]

    def reasons(key: str) -> list[tuple[str, list[Figure]]]:
        names = sorted({name for run in runs for name in run[key]})
        return [row(name, lambda run, name: _number(run[key].get(name, 0), ","), name) for name in names]

    def per_pair(run: _Run, kind: str) -> Figure:
        note = "estimated" if run["thinking_estimated"] and kind in ("thinking", "answers") else ""
        return _number(run["tokens"][kind] / shared, ",.1f", note) if run["tokens"]["completion"] else NO_FIGURE

    thinks = any(run["tokens"]["thinking"] for run in runs)
    sections = {
        "False units (95% interval, labels)": label_rows(comparison.labels),
        _RATES: [
            row("pairs written", lambda run: short_share(run["pairs"]["written"], shared)),
            row("first tries well-formed", _of_first_tries, "well_formed_first_try"),
            row("first tries usable", _of_first_tries, "usable_first_try"),
            *([row("thinking hit its cap", _of_first_tries, "thinking_capped_first_try")] if thinks else []),
            row("inputs usable in the end", lambda run: short_share(run["inputs"]["usable"], run["inputs"]["total"])),
        ],
        "Recall@1 by BM25, a proxy (95% interval)": [
            row("all units", _recall, None),
            *(row(label, _recall, label) for label in labels),
            row("chance", lambda run: _number(run["recall"]["chance"], ".1%") if run["recall"] else NO_FIGURE),
        ],
        "Words, median (95th percentile)": [row(label, _words, label) for label in labels],
        _COST: [
            row(
                "replies",
                lambda run: _number(run["requests"] / shared, ",.2f") if run["tokens"]["prompt"] else NO_FIGURE,
            ),
            row("prompt tokens", per_pair, "prompt"),
            row("generated tokens", per_pair, "completion"),
            *(row(f"… {kind}", per_pair, kind) for kind in ("thinking", "answers", "repairs")[not thinks :]),
            row("money, for 1,000 pairs", _money, shared),
        ],
        "First tries refused": reasons("first_try_reasons"),
        "Pairs dropped": reasons("reasons"),
    }
    telling = {
        title: [named_row for named_row in rows if any(cell.numbers for cell in named_row[1])]
        for title, rows in sections.items()
    }
    return {title: rows for title, rows in telling.items() if rows}


def _number(value: float, form: str, note: str = "") -> Figure:
    return Figure(f"{value:{form}}", {"": round(value, 6)}, note)


def _money(run: _Run, pairs: int) -> Figure:
    """Of the replies alone: probes and a judge are no part of a teacher's price."""
    return NO_FIGURE if run["cost"] is None else Figure(money(each := 1000 * run["cost"] / pairs), {"": round(each, 6)})


def _of_first_tries(run: _Run, name: str) -> Figure:
    return short_share(run["inputs"][name], run["inputs"]["first_tries"])


def _recall(run: _Run, label: str | None) -> Figure:
    recall = run["recall"]
    found = recall and (recall["units"].get(label) if label else recall["overall"])
    return short_share(found["hits"], recall["queries"]) if found else NO_FIGURE


def _words(run: _Run, label: str) -> Figure:
    words = run["words"].get(label)
    return _number(words["median"], ",", f"{words['p95']:,}") if words and words["count"] else NO_FIGURE
