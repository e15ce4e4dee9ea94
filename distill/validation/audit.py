"""The audit of the controls, from the stored rows alone: each variant by itself, and all against each other."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from pathlib import Path

import pyarrow as pa

from distill.core.settings import FrozenModel
from distill.runtime.scratch import IdCounter
from distill.runtime.workers import in_order, worker_count
from distill.shards.arrow import data_files, read_batches
from distill.shards.variant_folder import read_card
from distill.targets.drafts import overlap
from distill.targets.organization import Order
from distill.validation.uniformity import uniformity_p
from distill.validation.variant_audit import Content, Findings, VariantAudit

CONTROLS = ("same_pairs", "same_spans", "token_order", "readout_positions", "permutations")
_IMPLAUSIBLE_P = 1e-6
_EXAMPLES = 3  # of each control
_MANY_BYTES = 10 << 20
_MOST_WORKERS = 3  # each holds the tokenizers

_Batches = tuple[int, list[pa.RecordBatch | None]]  # the first row's number, and those rows of each variant


class Audit(FrozenModel):
    passed: bool
    variants: list[str]
    against: list[str] = []
    """The variants of its replicates, or of a replicate's build, which must have the same pairs and evidence."""
    rows: int
    failures: dict[str, int]
    """For each control."""
    examples: list[str]
    uniformity_p: dict[str, float | None]
    not_reencoded: dict[str, int]
    """For each Distributed variant, the targets whose text does not encode back to their ids."""
    thought_overlap: float | None = None
    """With a chain of thought: the mean share of the evidence's runs of four words that it has too."""


def audit(own: Sequence[Path], siblings: Mapping[str, Path] = {}) -> Audit:
    cards = list(map(read_card, folders := [*own, *siblings.values()]))
    names = [*(card.variant for card in cards[: len(own)]), *siblings]
    counts, examples, rows = dict.fromkeys(CONTROLS, 0), list[str](), 0
    not_reencoded = Counter({name: 0 for name in names if name.endswith("distributed")})
    overlaps = [0.0, 0]
    drawn = [(IdCounter(), Counter[Order]()) for _ in cards]

    def fail(control: str, where: str) -> None:
        counts[control] += 1
        if counts[control] <= _EXAMPLES:
            examples.append(f"{control}: {where}")

    size = sum(path.stat().st_size for folder in folders for path in data_files(folder))
    workers = worker_count(size >= _MANY_BYTES, _MOST_WORKERS)
    for checked, findings in in_order(partial(_auditing, folders, names), _side_by_side(folders), workers):
        rows += checked
        overlaps = [overlaps[0] + sum(findings.overlaps), overlaps[1] + len(findings.overlaps)]
        not_reencoded.update(findings.not_reencoded)
        for failure in findings.failures:
            fail(*failure)
        for number, draws in findings.draws.items():
            seen, orders = drawn[number]
            orders.update(order for key, order in draws.items() if not seen.add(key))  # a repeat is no new draw
    p_values = {}
    for name, card, (_, orders) in zip(names, cards, drawn, strict=True):
        if orders:
            p = p_values[name] = uniformity_p(orders, len(card.unit_schema.units), bool(card.allow_identity))
            if p is not None and p < _IMPLAUSIBLE_P:
                fail("permutations", f"{name} is not uniform (p = {p:.1g})")
    return Audit(
        passed=not any(counts.values()),
        variants=names[: len(own)],
        against=list(siblings),
        rows=rows,
        failures=counts,
        examples=examples,
        uniformity_p=p_values,
        not_reencoded=dict(not_reencoded),
        **({"thought_overlap": round(overlaps[0] / overlaps[1], 4)} if overlaps[1] else {}),
    )


def _side_by_side(folders: Sequence[Path]) -> Iterator[_Batches]:
    """The same rows of every variant, wherever each has cut its batches. None for a variant that has ended."""
    streams = [(batch for batch in read_batches(folder) if batch.num_rows) for folder in folders]
    heads, first_row = [next(stream, None) for stream in streams], 0
    while size := min((head.num_rows for head in heads if head), default=0):
        yield first_row, [head and head.slice(0, size) for head in heads]
        heads = [(head and head.slice(size)) or next(stream, None) for head, stream in zip(heads, streams, strict=True)]
        first_row += size


def _auditing(folders: Sequence[Path], names: Sequence[str]) -> Callable[[_Batches], tuple[int, Findings]]:
    """The work of a worker: from batches to their number of rows, and what is wrong with them."""
    variants = [VariantAudit(number, names[number], folder) for number, folder in enumerate(folders)]

    def check(job: _Batches) -> tuple[int, Findings]:
        (first_row, batches), findings = job, Findings()
        by_variant = (
            variant.contents(batch, first_row, findings) if batch else ()
            for variant, batch in zip(variants, batches, strict=True)
        )
        rows = list(zip_longest(*by_variant))
        for row, contents in enumerate(rows, first_row):
            for control, one, other in _disagreements(contents):
                where = f"{names[one]} and {names[other]}, row {row}"
                findings.failures.append((control, where))
            findings.overlaps += _overlaps(contents)
        return len(rows), findings

    return check


def _disagreements(contents: Sequence[Content | None]) -> Iterator[tuple[str, int, int]]:
    """(control, variant, variant): each is held against the first that has the same part."""
    first = contents[0]
    holders: dict[str, tuple[int, object]] = {}
    for number, content in enumerate(contents):
        if first is None or content is None or content.pair != first.pair:
            if content is not first:
                yield "same_pairs", number, 0
            continue
        for name, part in (("spans", content.spans), ("thoughts", content.thoughts)):
            if part is not None:
                holder, expected = holders.setdefault(name, (number, part))
                if part != expected:
                    yield "same_spans", number, holder


def _overlaps(contents: Sequence[Content | None]) -> list[float]:
    """For each side of a row. The thought and the evidence may come from two variants."""
    thoughts = next((content.thoughts for content in contents if content and content.thoughts), ())
    spans = next((content.spans for content in contents if content and content.spans), ()) if thoughts else ()
    found = (
        overlap(thought, [span.partition("] ")[2] for span in its_spans])
        for thought, its_spans in zip(thoughts, spans, strict=False)
    )
    return [share for share in found if share is not None]
