"""The pairs that several runs share, for `build --match` and `compare`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import ne

from distill.core.errors import UsageError, log
from distill.core.records import Fault
from distill.runtime.scratch import IdCounter
from distill.store.listing import read_listing
from distill.store.run import ResolvedPair, Run


def listed_by_all(runs: Sequence[Run]) -> IdCounter:
    shared: IdCounter | None = None
    for run in sorted(runs, key=lambda run: run.size):
        shared = IdCounter(_listed(run, shared))
    if not shared:
        raise UsageError(
            f"{' and '.join(str(run.folder) for run in runs)} share no pair. "
            "Run them on the same source, with the same --sample-seed."
        )
    return shared


def matched(run: Run, others: Sequence[Run]) -> Iterator[ResolvedPair]:
    """The run's pairs. A pair that one of the `others` would not write is marked as dropped."""
    shared = listed_by_all([run, *others])
    for other in others:
        if any(map(ne, _listed(run, shared), _listed(other, shared))):
            log.warning("%s has the pairs in another order, and each build keeps its own.", other.folder)
        shared, pending = _written(other, shared)
        if pending:
            log.warning("%s has yet to finish %d of the shared pairs, so they are left out.", other.folder, pending)
    unmatched = None, Fault("unmatched", "a run given with --match has no usable evidence for this pair")
    for resolved in run.pairs():
        yield replace(resolved, dropped=unmatched) if resolved.written and resolved.pair.id not in shared else resolved


def _listed(run: Run, among: IdCounter | None) -> Iterator[str]:
    return (pair.id for pair in read_listing(run.folder, run.manifest.selection) if among is None or pair.id in among)


def _written(run: Run, among: IdCounter) -> tuple[IdCounter, int]:
    """With the number that are pending."""
    written, pending = IdCounter(), 0
    for resolved in run.pairs(among):
        pending += resolved.pending
        if resolved.written:
            written.add(resolved.pair.id)
    return written, pending
