"""An evaluation and a study, for a person at a terminal."""

from collections.abc import Mapping
from typing import Any

from distill.core.shares import aligned
from distill.targets.variants import ORGANIZATIONS, READOUTS


def evaluation_text(report: Mapping[str, Any]) -> str:
    rows = [("", "queries", "chance", "Recall@1", "95% interval", "well-formed", "fallback")]
    for name, task in report["tasks"].items():
        recall = _share(task["chance"]), _share(task["recall_at_1"]), " to ".join(map(_share, task["interval"]))
        rows.append((name, f"{task['queries']:,}", *recall, *_rates(task)))
    for name in ("in_domain", "out_of_domain"):
        if report[name] is not None:
            rows.append((name.replace("_", "-"), "", "", _share(report[name]), "", "", ""))
    rows.append(("overall", f"{report['queries']:,}", "", _share(report["recall_at_1"]), "", *_rates(report)))
    lines = [*aligned(rows), ""]
    if ablation := report.get("ablation"):
        by_token = [
            (token, _share(recalls["alone"]), _share(recalls["left_out"])) for token, recalls in ablation.items()
        ]
        lines += [*aligned([("", "alone", "left out"), *by_token]), ""]
    lines.append(f"read       {' '.join(report['readouts'])} of {report['variant']}")
    lines.append(f"time       {1000 * report['seconds_per_batch']:,.0f} ms for a batch of {report['batch_size']}")
    return "\n".join(lines)


def study_text(report: Mapping[str, Any]) -> str:
    rows = [("", *(readout.capitalize() for readout in READOUTS))]
    for organization in reversed(ORGANIZATIONS):
        cells = [_cell(report["cells"][f"{organization}-{readout}"]) for readout in READOUTS]
        names = (f"{organization.capitalize()}, Recall@1", "  95% interval", "  well-formed", "  fallback", "  orders")
        rows += zip(names, *cells, strict=True)
    effect = report["interaction"]
    interval = " to ".join(map(_points, effect["interval"] or ())) or "unknown, as no query differs"
    by_seed = zip(report["seeds"], effect["by_seed"], strict=True)
    spread = "one seed shows no spread" if effect["seed_sd"] is None else f"SD {100 * effect['seed_sd']:.2f}"
    return "\n".join(
        [
            *aligned(rows),
            "",
            f"interaction  {_points(effect['value'])} points; 95% interval {interval} "
            f"(paired bootstrap over {report['queries']:,} queries)",
            f"by seed      {', '.join(f'{seed}: {_points(value)}' for seed, value in by_seed)}; {spread}",
            f"budget       {report['steps']:,} steps a cell, with {report['contrastive_pool']} pairs in each pool",
        ]
    )


def _cell(cell: Mapping[str, Any]) -> tuple[str, ...]:
    spread = "" if cell["seed_sd"] is None else f" ± {100 * cell['seed_sd']:.2f}"
    bits = cell["order_entropy_bits"]
    return (
        f"{100 * cell['recall_at_1']:.2f}{spread}",
        " to ".join(f"{100 * end:.2f}" for end in cell["interval"] or ()) or "-",
        *_rates(cell),
        "-" if bits is None else f"{round(cell['distinct_orders'], 1):g} ({bits:.1f} bits)",
    )


def _rates(figures: Mapping[str, Any]) -> tuple[str, str]:
    return _share(figures["well_formed_rate"]), _share(figures["fallback_rate"])


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.2%}"


def _points(value: float) -> str:
    return f"{100 * value:+z.2f}"
