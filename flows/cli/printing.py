"""Summaries and reports, for a person at a terminal."""

from collections.abc import Mapping
from typing import Any

from distill.core.shares import aligned, wilson
from distill.report.comparison_table import comparison_rows
from distill.report.verdict import Verdict
from distill.shards.origin import setting_text
from distill.shards.summary import InputCounts, Summary
from distill.validation.audit import Audit
from distill.validation.rates import Validation


def summary_text(summary: Summary) -> str:
    pairs = ", ".join(f"{count:,} {name}" for name, count in summary.pairs)
    tokens = summary.tokens
    lines = [f"pairs      {pairs}", *_input_lines(summary.inputs)]
    if summary.reasons:
        lines.append(f"dropped    {_counts(summary.reasons)} (see rejects.jsonl)")
    if (support := summary.support) and support.scored_inputs:
        unsupported = _share(support.unsupported_inputs, support.scored_inputs)
        lines.append(f"support    {unsupported} of {support.scored_inputs:,} scored inputs have an unsupported unit")
    if edits := summary.edits:
        excluded = f"{edits.excluded_pairs:,} pair(s) excluded"
        lines.append(f"edits      {edits.units:,} unit(s) of {edits.inputs:,} input(s) changed, {excluded}")
    if mined := summary.negatives:
        lines.append(f"negatives  {mined.negatives} a query; {mined.too_few:,} of {mined.queries:,} queries have fewer")
    if tokens.completion:
        lines.append(f"cost       {summary.requests:,} replies, {tokens.completion:,} generated tokens")
    if thoughts := summary.chains_of_thought:
        lines.append(f"thinking   {thoughts.empty:,} of {thoughts.inputs:,} inputs have an empty chain of thought")
    return "\n".join([*lines, f"variants   {', '.join(summary.variants)}"])


def report_text(report: Validation) -> str:
    groups = [("all", report), *report.sides.items(), *report.subsets.items()]
    of_form, of_use = ("first try", "after repair") if report.counted == "inputs" else ("as stored", "as stored")
    table = [("", report.counted, f"well-formed, {of_form} (95% interval)", f"usable, {of_use} (95% interval)")] + [
        (name, f"{rates.total:,}", _rate(rates.well_formed, rates.well_formed_of), _rate(rates.usable, rates.total))
        for name, rates in groups
    ]
    reasons = ["reasons", *(_counts(rates.reasons) for _, rates in groups)]
    lines = [f"{line}  {why}".rstrip() for line, why in zip(aligned(table), reasons, strict=True)] + [""]
    if tries := report.teacher_first_tries:
        lines.append(
            f"teacher    {_rate(tries.well_formed, tries.total)} of {tries.total:,} first tries were well-formed"
        )
    if report.inputs:
        lines += _input_lines(report.inputs)
    if report.text_overlap is not None:
        lines.append(f"overlap    text-only inputs hold {report.text_overlap:.0%} of their evidence's words")
    if report.audit:
        lines += _audit_lines(report.audit)
    return "\n".join(lines).rstrip()


def comparison_text(comparison: Mapping[str, Any]) -> str:
    sections = {
        title: [(name, [f"{text} ({note})" if note else text for text, note, *_ in cells]) for name, cells in rows]
        for title, rows in comparison_rows(comparison).items()
    }
    differences = [(name, list(map(setting_text, values))) for name, values in comparison["differences"].items()]
    names = [run["name"] for run in comparison["runs"]]
    table = [("", names), *differences, *(row for rows in sections.values() for row in rows)]
    # A long setting runs on past its column, rather than push all the figures apart.
    widths = [min(max(map(len, column)), 40) for column in zip(*((name, *cells) for name, cells in table), strict=True)]

    def line(name: str, cells: list[str]) -> str:
        return "  " + "   ".join(map(str.ljust, (name, *cells), widths)).rstrip()

    shared, by_all = comparison["shared"], comparison["written_by_all"]
    lines = [f"{shared:,} shared pairs; {by_all:,} are written by all, and give the recall.", "", line("", names)]
    for title, rows in ({"What differs": differences or [("nothing", [])]} | sections).items():
        lines += [title, *(line(*row) for row in rows)]
    return "\n".join(lines)


def verdicts_text(comparison: Mapping[str, Any]) -> str:
    lines = []
    for verdict in map(Verdict.model_validate, comparison["verdicts"]):
        rows = verdict.rows()
        heading = [f"{verdict.other} less {verdict.first}, on {verdict.inputs:,} inputs", verdict.first, verdict.other]
        lines += aligned([(*heading, "difference (95% interval)"), *rows]) if rows else []
        lines += [*verdict.notes, f"Verdict: {verdict.text}", ""]
    return "\n".join(lines).rstrip()


def _input_lines(inputs: InputCounts) -> list[str]:
    settled, tried = inputs.total - inputs.pending, inputs.first_tries
    first = [f"{_share(inputs.usable_first_try, tried)} usable"]
    if inputs.well_formed_first_try is not None:
        first.append(f"{_share(inputs.well_formed_first_try, tried)} well-formed")
    if inputs.thinking_capped_first_try:
        first.append(f"{_share(inputs.thinking_capped_first_try, tried)} hit the thinking cap")
    pending = f", {inputs.pending:,} pending" if inputs.pending else ""
    return [
        f"inputs     {inputs.total:,} distinct, {_share(inputs.usable, settled)} usable in the end{pending}",
        f"first try  {', '.join(first)}",
    ]


def _audit_lines(audit: Audit) -> list[str]:
    failed = {name: count for name, count in audit.failures.items() if count}
    verdict = f"FAILED: {_counts(failed)}" if failed else f"passed: {', '.join(audit.failures)}"
    notes = list(audit.examples)
    for variant, p in audit.uniformity_p.items():
        notes.append(f"{variant}: " + ("too few orders to test uniformity" if p is None else f"uniformity p = {p:.2g}"))
    for variant, count in audit.not_reencoded.items():
        notes.append(f"{variant}: {count:,} of {2 * audit.rows:,} texts do not encode back to their ids")
    head = f"audit      {len(audit.variants)} variant(s) of {audit.rows:,} rows {verdict}"
    return [head, *(f"           {note}" for note in notes)]


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def _share(hits: int, total: int) -> str:
    return f"{hits:,} ({hits / total:.1%})" if total else "0"


def _rate(hits: int | None, total: int) -> str:
    if hits is None or not total:
        return "-"
    low, high = wilson(hits, total)
    return f"{hits / total:.2%} ({low:.2%} to {high:.2%})"
