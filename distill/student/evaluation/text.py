"""An evaluation and a study, for a person at a terminal."""

from collections.abc import Callable, Mapping
from typing import Any

from distill.core.tables import NO_FIGURE, Figure, Table, estimated, formatted, labelled
from distill.targets.variants import ORGANIZATIONS, READOUTS


def evaluation_text(report: Mapping[str, Any]) -> str:
    def rates(figures: Mapping[str, Any]) -> tuple[str, str]:
        return _share(figures["well_formed_rate"]), _share(figures["fallback_rate"])

    rows = [("", "queries", "chance", "Recall@1", "95% interval", "well-formed", "fallback")]
    for name, task in report["tasks"].items():
        recall = _share(task["chance"]), _share(task["recall_at_1"]), " to ".join(map(_share, task["interval"]))
        rows.append((name, f"{task['queries']:,}", *recall, *rates(task)))
    for name in ("in_domain", "out_of_domain"):
        if report[name] is not None:
            rows.append((name.replace("_", "-"), "", "", _share(report[name]), "", "", ""))
    rows.append(("overall", f"{report['queries']:,}", "", _share(report["recall_at_1"]), "", *rates(report)))
    by_token = [(token, *map(_share, recalls.values())) for token, recalls in report.get("ablation", {}).items()]
    lines = [
        ("read", f"{' '.join(report['readouts'])} of {report['variant']}"),
        ("time", f"{1000 * report['seconds_per_batch']:,.0f} ms for a batch of {report['batch_size']}"),
    ]
    ablation = [formatted([("", "alone", "left out"), *by_token])] if by_token else []
    return "\n\n".join([formatted(rows), *ablation, labelled(lines)])


def study_table(report: Mapping[str, Any]) -> Table:
    """In percent, as the paper has it. CSV has shares."""
    measures: dict[str, Callable[[Mapping[str, Any]], Figure]] = {
        "Recall@1": lambda cell: estimated(cell, ".2f", 100, "recall_at_1"),
        "well-formed": lambda cell: estimated({"value": cell["well_formed_rate"]}, ".2f", 100),
        "fallback": lambda cell: estimated({"value": cell["fallback_rate"]}, ".2f", 100),
        "orders": lambda cell: estimated({"value": cell["distinct_orders"]}, ".3g")._replace(note=_bits(cell)),
    }
    rows: Table = [
        [f"{kind.capitalize()}, {name}", *(figure(report["cells"][f"{kind}-{readout}"]) for readout in READOUTS)]
        for name, figure in measures.items()
        for kind in reversed(ORGANIZATIONS)
    ]
    header = [f"{report['queries']:,} queries, {len(report['seeds'])} seed(s)", *map(str.capitalize, READOUTS)]
    return [header, *rows, ["Interaction", NO_FIGURE, NO_FIGURE, estimated(report["interaction"], "+z.2f", 100)]]


def study_text(report: Mapping[str, Any]) -> str:
    by_seed = zip(report["seeds"], report["interaction"]["by_seed"], strict=True)
    lines = [
        ("by seed", "the interaction is " + ", ".join(f"{seed}: {100 * value:+z.2f}" for seed, value in by_seed)),
        ("intervals", f"95%, by a paired bootstrap over {report['queries']:,} queries; ± is the SD over the seeds"),
        ("budget", f"{report['steps']:,} steps a cell, with {report['contrastive_pool']} pairs in each pool"),
    ]
    return f"{formatted(study_table(report))}\n\n{labelled(lines)}"


def _bits(cell: Mapping[str, Any]) -> str:
    return "" if cell["order_entropy_bits"] is None else f"{cell['order_entropy_bits']:.1f} bits"


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.2%}"
