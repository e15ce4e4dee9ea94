"""What `validate` prints: one path in detail, or a row for each of several."""

from collections.abc import Iterator, Mapping

from distill.core.tables import NO_FIGURE, Table, counts, formatted, labelled, share
from distill.shards.text import input_lines
from distill.validation.audit import Audit
from distill.validation.rates import Validation


def validation_table(reports: Mapping[str, Validation]) -> Table:
    """By path. A column that none of them has a figure for is left out."""
    header = "Path", "Teacher's first tries well-formed", "Inputs usable after repair", "Stored targets well-formed"
    rows = []
    for name, report in reports.items():
        tries, audit, usable = report.teacher_first_tries, report.audit, share(report.usable, report.total)
        of_teacher = share(tries.well_formed, tries.total) if tries else NO_FIGURE
        of_targets = NO_FIGURE, share(report.well_formed, report.well_formed_of), usable
        own = (usable, NO_FIGURE, NO_FIGURE) if report.counted == "inputs" else of_targets
        rows.append((name, of_teacher, *own, ("passed" if audit.passed else "FAILED") if audit else NO_FIGURE))
    columns = zip((*header, "Stored targets usable", "Audit"), *rows, strict=True)
    return list(zip(*(column for column in columns if any(cell != NO_FIGURE for cell in column[1:])), strict=True))


def validation_text(report: Validation) -> str:
    groups = [("all", report), *report.sides.items(), *report.subsets.items()]
    of_form, of_use = ("first try", "after repair") if report.counted == "inputs" else ("as stored", "as stored")
    header = report.counted, f"well-formed, {of_form} (95% interval)", f"usable, {of_use} (95% interval)", "reasons"
    rows = [
        (name, share(rates.well_formed, rates.well_formed_of), share(rates.usable, rates.total), counts(rates.reasons))
        for name, rates in groups
    ]
    tries, overlap = report.teacher_first_tries, report.text_overlap
    lines = [
        ("teacher", tries and f"{share(tries.well_formed, tries.total)} first tries were well-formed"),
        *(input_lines(report.inputs) if report.inputs else ()),
        ("overlap", overlap is not None and f"text-only inputs hold {overlap:.0%} of their evidence's words"),
        *(_audit_lines(report.audit) if report.audit else ()),
    ]
    return f"{formatted([header, *rows])}\n\n{labelled(lines)}".rstrip()


def _audit_lines(audit: Audit) -> Iterator[tuple[str, str]]:
    failed = {name: count for name, count in audit.failures.items() if count}
    verdict = f"FAILED: {counts(failed)}" if failed else f"passed: {', '.join(audit.failures)}"
    yield "audit", f"{len(audit.variants)} variant(s) of {audit.rows:,} rows {verdict}"
    yield "", ", ".join(audit.against) and f"held against {', '.join(audit.against)}"
    yield from (("", example) for example in audit.examples)
    if (left := audit.thought_overlap) is not None:
        yield "", f"the chains of thought hold {left:.1%} of their evidence's runs of four words"
    for variant, p in audit.uniformity_p.items():
        yield "", f"{variant}: " + ("too few orders to test uniformity" if p is None else f"uniformity p = {p:.2g}")
    for variant, count in audit.not_reencoded.items():
        yield "", f"{variant}: {count:,} of {2 * audit.rows:,} texts do not encode back to their ids"
