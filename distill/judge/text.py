"""Support scores, for a person at a terminal."""

from distill.core.shares import percent
from distill.core.tables import estimated, formatted, labelled, rate_text
from distill.judge.claims import ClaimsReport
from distill.judge.figures import SupportReport

_NAMED_SUBSETS = 40


def support_text(report: SupportReport) -> str:
    groups = {"": {"inputs": report.inputs}, "unit ": report.units, "kind ": report.kinds, "subset ": report.subsets}
    rows = [
        (
            group + name,
            f"{rate.scored:,}",
            rate_text(rate.unsupported, rate.scored),
            estimated({"value": rate.mean_support}, ".2f"),
        )
        for group, rates in groups.items()
        for name, rate in list(rates.items())[:_NAMED_SUBSETS]
    ]
    lines = [
        ("judge", f"{report.judge}; {report.new_scores:,} new scores"),
        ("unscored", report.unscored_inputs and f"{report.unscored_inputs:,} inputs"),
    ]
    table = formatted([("", "scored", "unsupported (95% interval)", "mean support"), *rows])
    note = "A unit is unsupported under 0.5, and an input is as well supported as its weakest unit."
    return f"{labelled(lines)}\n\n{table}\n{note}"


def claims_text(report: ClaimsReport) -> str:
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
