"""The rows of a comparison, which the terminal and the page both show."""

from collections.abc import Callable, Mapping
from typing import Any

from distill.core.settings import FrozenModel
from distill.core.tables import NO_FIGURE, Figure, Table, estimated, formatted, short_share
from distill.report.verdict import Verdict
from distill.shards.origin import setting_text

_Run = Mapping[str, Any]


class Comparison(FrozenModel):
    shared: int
    written_by_all: int
    runs: list[dict[str, Any]]
    differences: dict[str, list[Any]]
    page: str
    verdicts: list[Verdict]

    def as_dict(self) -> dict[str, Any]:
        return super().as_dict() | self.model_dump(mode="json", include={"verdicts"})


def comparison_table(comparison: Comparison) -> Table:
    table: list[list[str | Figure]] = [["Measure", *(run["name"] for run in comparison.runs)]]
    for title, rows in comparison_rows(comparison).items():
        table += [[f"{title.removesuffix(' (95% interval)')}: {name}", *cells] for name, cells in rows]
    for measures in zip(*(verdict.measures() for verdict in comparison.verdicts), strict=True):
        differences = [estimated(found and dict(found), f"+{form}", key="difference") for _, found, form in measures]
        if any(figure != NO_FIGURE for figure in differences):
            table.append([f"Difference from the first run: {measures[0][0]}", NO_FIGURE, *differences])
    if any(verdict.inputs for verdict in comparison.verdicts):
        table.append(["Verdict", NO_FIGURE, *(verdict.short() for verdict in comparison.verdicts)])
    return table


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
    for verdict in comparison.verdicts:
        heading = f"{verdict.other} less {verdict.first}, on {verdict.inputs:,} inputs", verdict.first, verdict.other
        lines = [formatted([(*heading, "difference (95% interval)"), *verdict.rows()])] if verdict.rows() else []
        parts.append("\n".join([*lines, *verdict.notes, f"Verdict: {verdict.text}"]))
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
        "Rates (95% interval)": [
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
        "Cost of a pair": [
            row(
                "replies",
                lambda run: _number(run["requests"] / shared, ",.2f") if run["tokens"]["prompt"] else NO_FIGURE,
            ),
            row("prompt tokens", per_pair, "prompt"),
            row("generated tokens", per_pair, "completion"),
            *(row(f"… {kind}", per_pair, kind) for kind in ("thinking", "answers", "repairs")[not thinks :]),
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


def _of_first_tries(run: _Run, name: str) -> Figure:
    return short_share(run["inputs"][name], run["inputs"]["first_tries"])


def _recall(run: _Run, label: str | None) -> Figure:
    recall = run["recall"]
    found = recall and (recall["units"].get(label) if label else recall["overall"])
    return short_share(found["hits"], recall["queries"]) if found else NO_FIGURE


def _words(run: _Run, label: str) -> Figure:
    words = run["words"].get(label)
    return _number(words["median"], ",", f"{words['p95']:,}") if words and words["count"] else NO_FIGURE
