"""An evaluation and a study, as tables."""

from collections.abc import Callable, Mapping
from typing import Any

from distill.core.tables import NO_FIGURE, Figure, Table, estimated, formatted, labelled
from distill.metrics.recall import MEASURES
from distill.targets.variants import ORGANIZATIONS, READOUTS


def evaluation_text(report: Mapping[str, Any]) -> str:
    def row(name: str, figures: Mapping[str, Any]) -> tuple[str, ...]:
        first, *others = (_share(figures[name]) for name in (*MEASURES, "well_formed_rate", "fallback_rate"))
        chance = _share(figures["chance"]) if "chance" in figures else ""
        return name, f"{figures['queries']:,}", chance, first, " to ".join(map(_share, figures["interval"])), *others

    header = "", "queries", "chance", "Recall@1", "95% interval", "@5", "@10", "nDCG@5", "well-formed", "fallback"
    rows = [header, *(row(name, task) for name, task in report["tasks"].items())]
    for name in ("in_domain", "out_of_domain"):
        if report[name] is not None:
            rows.append((name.replace("_", "-"), "", "", _share(report[name]), *[""] * 6))
    rows.append(row("overall", report))
    by_token = [(token, *map(_share, recalls.values())) for token, recalls in report.get("ablation", {}).items()]
    lines = [
        *_about_the_queries(report),
        ("read", f"{' '.join(report['readouts'])} of {report['variant']}"),
        ("time", f"{1000 * report['seconds_per_batch']:,.0f} ms for a batch of {report['batch_size']}"),
    ]
    ablation = [formatted([("", "alone", "left out"), *by_token])] if by_token else []
    return "\n\n".join([formatted(rows), *ablation, labelled(lines)])


def study_text(report: Mapping[str, Any], format: str) -> str:
    effect, orders = report["interaction"], report["order_seeds"]
    by_seed = ", ".join(
        f"{seed}: {100 * value:+z.2f}" for seed, value in zip(report["seeds"], effect["by_seed"], strict=True)
    )
    shuffles = ", ".join(f"{seed}: {own}" for seed, own in zip(report["seeds"], orders, strict=True))
    lines = [
        ("not valid", effect["why_not_valid"]),
        ("by seed", f"the interaction is {by_seed}"),
        ("intervals", "95%, over the queries and paired; ± is the standard deviation over the seeds"),
        ("orders", f"the seed of the Mixed orders is {shuffles}"),
        *_about_the_queries(report),
        ("budget", f"{report['steps']:,} steps a cell, with {report['contrastive_pool']} pairs in each pool"),
    ]
    if format == "text":
        return f"{formatted(_study_table(report))}\n\n{labelled(lines)}"
    return formatted(_study_table(report), format, [f"{label.capitalize()}: {text}." for label, text in lines if text])


def _study_table(report: Mapping[str, Any]) -> Table:
    """In percent, as the paper has it. CSV has shares."""

    def rate(name: str) -> Callable[[Mapping[str, Any]], Figure]:
        return lambda cell: estimated({"value": cell[name], "seed_sd": cell[f"{name}_seed_sd"]}, ".2f", 100)

    measures: dict[str, Callable[[Mapping[str, Any]], Figure]] = {
        "Recall@1": lambda cell: estimated(cell, ".2f", 100, "recall_at_1"),
        "well-formed": rate("well_formed_rate"),
        "fallback": rate("fallback_rate"),
        "orders": lambda cell: estimated({"value": cell["distinct_orders"]}, ".3g")._replace(note=_bits(cell)),
    }
    rows: Table = [
        [f"{kind.capitalize()}, {name}", *(figure(report["cells"][f"{kind}-{readout}"]) for readout in READOUTS)]
        for name, figure in measures.items()
        for kind in reversed(ORGANIZATIONS)
    ]
    header = [f"{report['queries']:,} queries, {len(report['seeds'])} seed(s)", *map(str.capitalize, READOUTS)]
    name = "Interaction" if report["interaction"]["valid"] else "Interaction (not valid)"
    return [header, *rows, [name, NO_FIGURE, NO_FIGURE, estimated(report["interaction"], "+z.2f", 100)]]


def _about_the_queries(report: Mapping[str, Any]) -> list[tuple[str, str | None]]:
    seen, count = report["trained_on"], report["queries"]
    told = [f"{count:,}, in {report['independent']:,} independent groups"]
    told += [f"{report['unreadable']:,} cannot be read, and are misses"] * bool(report["unreadable"])
    told += [f"{report['without_rival']:,} more have no wrong candidate, and are left out"] * bool(
        report["without_rival"]
    )
    trained = seen and f"{seen['queries']:,} of the queries, and {seen['candidates']:,} of the candidates"
    return [
        ("split", report["split"] or "none is named"),
        ("queries", "; ".join(told)),
        ("trained on", trained or "unknown, since the student has no record of its inputs"),
    ]


def _bits(cell: Mapping[str, Any]) -> str:
    return "" if cell["order_entropy_bits"] is None else f"{cell['order_entropy_bits']:.1f} bits"


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.2%}"
