"""Support scores, for a person at a terminal."""

from collections.abc import Mapping
from typing import Any

from distill.core.shares import aligned, percent
from distill.support.claims import ClaimsReport
from distill.support.figures import SupportRate, SupportReport

_NAMED_SUBSETS = 40


def support_text(result: Mapping[str, Any]) -> str:
    report = SupportReport(**result)
    groups = {"": {"inputs": report.inputs}, "unit ": report.units, "kind ": report.kinds, "subset ": report.subsets}
    table = [("", "scored", "unsupported (95% interval)", "mean support")] + [
        _row(group + name, rate)
        for group, rates in groups.items()
        for name, rate in list(rates.items())[:_NAMED_SUBSETS]
    ]
    lines = [f"judge      {report.judge}; {report.new_scores:,} new scores"]
    if report.unscored_inputs:
        lines.append(f"unscored   {report.unscored_inputs:,} inputs")
    note = "A unit is unsupported under 0.5, and an input is as well supported as its weakest unit."
    return "\n".join([*lines, "", *aligned(table), note])


def claims_text(result: Mapping[str, Any]) -> str:
    report = ClaimsReport(**result)
    unscored = f", {report.unscored:,} without a score" if report.unscored else ""
    lines = [
        f"judge      {report.judge}; {report.new_scores:,} new scores",
        f"claims     {report.claims:,}, of which {report.unsupported:,} unsupported{unscored}",
    ]
    for kind, found in report.kinds.items():
        lines.append(
            f"{kind:10} AUC {found.auc:.3f}; 0.5 flags {percent(found.true_flagged)} of {found.true_claims:,} true "
            f"claims and {percent(found.false_flagged)} of {found.false_claims:,} false ones"
        )
    return "\n".join(lines)


def _row(name: str, rate: SupportRate) -> tuple[str, str, str, str]:
    if not rate.scored:
        return name, "0", "–", "–"
    low, high = rate.interval
    share = f"{percent(rate.unsupported_rate)} ({low:.1%} to {high:.1%})"
    return name, f"{rate.scored:,}", share, f"{rate.mean_support:.2f}"
