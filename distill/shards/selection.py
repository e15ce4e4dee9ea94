"""Which pairs a build writes. Reports and comparisons count by the same rule."""

import logging
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import ne
from pathlib import Path

import regex

from distill.errors import UsageError
from distill.evidence.reply import Fault
from distill.scratch import scratch_table
from distill.shards.options import BuildOptions
from distill.store.listing import read_listing
from distill.store.manifest import Manifest
from distill.store.resolve import ResolvedPair, resolve
from distill.targets.tokenizer import StudentTokenizer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A run folder, with all that decides the fate of its pairs."""

    folder: Path
    manifest: Manifest
    options: BuildOptions
    tokenizer: StudentTokenizer | None
    new_tokens: tuple[str, ...] = ()
    """Those of a projected schema that the run's own lacks. The parser has not kept them out of the evidence."""

    def pairs(self, only: Container[str] | None = None) -> Iterator[ResolvedPair]:
        pairs = resolve(self.folder, self.manifest, self.options.max_rung, only)
        tokens = [*self.new_tokens, *(self.tokenizer.special_tokens if self.tokenizer else ())]
        if not tokens:
            return pairs
        reserved = regex.compile("|".join(map(regex.escape, tokens)))
        return (_without_reserved(each, reserved) if each.written else each for each in pairs)


class PairSet:
    """Pair ids, in constant memory."""

    def __init__(self, ids: Iterable[str] = ()) -> None:
        self._table = scratch_table("pairs (id TEXT PRIMARY KEY) WITHOUT ROWID")
        self._count = 0
        for pair_id in ids:
            self.add(pair_id)

    def add(self, pair_id: str) -> None:
        self._count += self._table.execute("INSERT OR IGNORE INTO pairs VALUES (?)", (pair_id,)).rowcount

    def __contains__(self, pair_id: object) -> bool:
        return self._table.execute("SELECT 1 FROM pairs WHERE id = ?", (pair_id,)).fetchone() is not None

    def __len__(self) -> int:
        return self._count


def listed_by_all(runs: Sequence[Run]) -> PairSet:
    shared: PairSet | None = None
    for run in sorted(runs, key=lambda run: sum(run.manifest.sizes.values())):
        shared = PairSet(_listed(run, shared))
    if not shared:
        raise UsageError(
            f"{' and '.join(str(run.folder) for run in runs)} share no pair. "
            "Run them on the same source, with the same --sample-seed."
        )
    return shared


def matched(run: Run, others: Sequence[Run]) -> Iterator[ResolvedPair]:
    """The run's pairs, of which those that another run would not write are dropped."""
    shared = listed_by_all([run, *others])
    for other in others:
        if any(map(ne, _listed(run, shared), _listed(other, shared))):
            log.warning("%s has the pairs in another order, and each build keeps its own.", other.folder)
        shared, pending = _written(other, shared)
        if pending:
            log.warning("%s has yet to finish %d of the shared pairs, so they are left out.", other.folder, pending)
    unmatched = None, Fault("unmatched", "a run given with --match has no usable evidence for this pair")
    for each in run.pairs():
        yield replace(each, dropped=unmatched) if each.written and each.pair.id not in shared else each


def _listed(run: Run, among: PairSet | None) -> Iterator[str]:
    return (pair.id for pair in read_listing(run.folder, run.manifest.selection) if among is None or pair.id in among)


def _written(run: Run, among: PairSet) -> tuple[PairSet, int]:
    """With the number that are pending."""
    written, pending = PairSet(), 0
    for each in run.pairs(among):
        pending += each.pending
        if each.written:
            written.add(each.pair.id)
    return written, pending


def _without_reserved(pair: ResolvedPair, reserved: regex.Pattern[str]) -> ResolvedPair:
    for each in pair.inputs:
        if found := reserved.search("\n".join(each.units)):
            fault = Fault("reserved_token", f"{found[0]} is a special token of the student's tokenizer")
            return replace(pair, dropped=(each.role, fault))
    return pair
