"""Support scores, for a person at a terminal."""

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
    if report.withheld:
        lines.append(("scored", f"{report.inputs.scored:,} inputs. The scores order the review, and give no rate."))
        opinion = report.withheld
    else:
        notes = ["A unit is unsupported under 0.5, and an input is as well supported as its weakest unit."]
        notes += ["This is the judge's opinion, and no rate of false units."]
        opinion = formatted([("", "scored", "unsupported (95% interval)", "mean support"), *rows], notes=notes)
    checked = labelled((name, found.text()) for name, found in report.on_labels.items())
    checked = checked and f"The judge, on the units of this run that have labels:\n{checked}"
    unchecked = "No labels have checked this judge on this run. `distill label` draws a sample to label."
    return "\n\n".join([labelled(lines), opinion, checked or unchecked])


def claims_text(report: ClaimsReport) -> str:
    unscored = f", {report.unscored:,} without a score" if report.unscored else ""
    lines = [
        f"judge      {report.judge}; {report.new_scores:,} new scores",
        f"claims     {report.claims:,}, of which {report.unsupported:,} unsupported{unscored}",
    ]
    return "\n".join([*lines, *(f"{kind:10} {found.text()}" for kind, found in report.kinds.items())])
