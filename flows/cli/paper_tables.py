"""The tables of `validate`, `compare` and `study`, as a paper would print them."""

import re
from collections.abc import Mapping
from typing import Any

from distill.report.comparison_table import Cell, comparison_rows
from distill.report.verdict import Verdict
from distill.targets.variants import ORGANIZATIONS, READOUTS
from distill.validation.rates import Validation

from .tables import NO_FIGURE, Figure, Table, share


def validation_table(reports: Mapping[str, Validation]) -> Table:
    """By path. A column that none of them has a figure for is left out."""
    header = (
        "Path",
        "Teacher's first tries well-formed",
        "Inputs usable after repair",
        "Stored targets well-formed",
        "Stored targets usable",
        "Audit",
    )
    rows = []
    for name, report in reports.items():
        tries, audit, usable = report.teacher_first_tries, report.audit, share(report.usable, report.total)
        of_teacher = share(tries.well_formed, tries.total) if tries else NO_FIGURE
        of_targets = NO_FIGURE, share(report.well_formed, report.well_formed_of), usable
        own = (usable, NO_FIGURE, NO_FIGURE) if report.counted == "inputs" else of_targets
        rows.append((name, of_teacher, *own, ("passed" if audit.passed else "FAILED") if audit else NO_FIGURE))
    columns = zip(header, *rows, strict=True)
    return list(zip(*(column for column in columns if any(cell != NO_FIGURE for cell in column[1:])), strict=True))


def comparison_table(comparison: Mapping[str, Any]) -> Table:
    names = [run["name"] for run in comparison["runs"]]
    table: list[list[str | Figure]] = [["Measure", *names]]
    for title, rows in comparison_rows(comparison).items():
        table += [[f"{title.removesuffix(' (95% interval)')}: {name}", *map(_figure, cells)] for name, cells in rows]
    verdicts = list(map(Verdict.model_validate, comparison["verdicts"]))
    for measures in zip(*(verdict.measures() for verdict in verdicts), strict=True):
        differences = [_estimate(d.difference, d.interval, d.text(form)) if d else NO_FIGURE for _, d, form in measures]
        if any(figure != NO_FIGURE for figure in differences):
            table.append([f"Difference from the first run: {measures[0][0]}", NO_FIGURE, *differences])
    if any(verdict.inputs for verdict in verdicts):
        table.append(["Verdict", NO_FIGURE, *(verdict.short() for verdict in verdicts)])
    return table


def study_table(report: Mapping[str, Any]) -> Table:
    """In percent, as the paper has it. CSV has shares."""

    def points(value: float, interval: tuple[float, float] | None, form: str = ".2f") -> Figure:
        between = f" ({100 * interval[0]:{form}} to {100 * interval[1]:{form}})" if interval else ""
        return _estimate(value, interval, f"{100 * value:{form}}{between}")

    def row(organization: str, name: str, key: str) -> list[str | Figure]:
        cells = (report["cells"][f"{organization}-{readout}"] for readout in READOUTS)
        figures = (points(cell[key], cell["interval"] if key == "recall_at_1" else None) for cell in cells)
        return [f"{organization.capitalize()}, {name}", *figures]

    measures = {"Recall@1": "recall_at_1", "well-formed": "well_formed_rate", "fallback": "fallback_rate"}
    effect = report["interaction"]
    return [
        [f"{report['queries']:,} queries, {len(report['seeds'])} seed(s)", *map(str.capitalize, READOUTS)],
        *(row(organization, *measure) for measure in measures.items() for organization in reversed(ORGANIZATIONS)),
        ["Interaction", NO_FIGURE, NO_FIGURE, points(effect["value"], effect["interval"], "+z.2f")],
    ]


def models_table(models: Mapping[str, Mapping[str, Any]]) -> Table:
    """Of DALR's and DASD's evaluations: a column for each model."""
    measures = dict.fromkeys(name for figures in models.values() for name in figures)
    titles = {name: re.sub(r"^(to|from)_", r"\1 them: ", name).replace("recall_at_", "Recall@") for name in measures}
    rows: Table = [[titles[name], *(_measured(each[name]) for each in models.values())] for name in measures]
    return [["", *models], *rows]


def arms_table(report: Mapping[str, Any]) -> Table:
    """Of their studies: a row for each arm."""
    more = list(dict.fromkeys(name for arm in report["arms"].values() for name in arm["figures"]))
    rows: Table = [
        [name, *map(_measured, (arm["recall_at_1"], arm["less_full"], *map(arm["figures"].get, more)))]
        for name, arm in report["arms"].items()
    ]
    return [["Arm", "Recall@1", "Less the full method's", *more], *rows]


def _measured(figure: Mapping[str, Any] | None) -> Figure:
    """With its spread over the seeds and its interval over the queries, where it has them."""
    if figure is None:
        return NO_FIGURE
    value, interval, spread = figure["value"], figure.get("interval"), figure.get("seed_sd")
    text = f"{value:z.3f}" + ("" if spread is None else f" ± {spread:.3f}")
    text += " ({:z.3f} to {:z.3f})".format(*interval) if interval else ""
    low, high = interval or (None, None)
    return Figure(text, {"": round(value, 6), "seed_sd": spread, "low": low, "high": high})


def _figure(cell: Cell) -> Figure:
    if cell.rate:
        return share(*cell.rate)
    return Figure(f"{cell.text} ({cell.note})" if cell.note else cell.text, {"": cell.value})


def _estimate(value: float, interval: tuple[float, float] | None, text: str) -> Figure:
    return Figure(text, {"": value} | (dict(zip(("low", "high"), interval, strict=True)) if interval else {}))
