"""Which pairs a build writes. Reports and comparisons count by the same rule."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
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


@dataclass(frozen=True)
class Run:
    """A run folder, with all that decides the fate of its pairs."""

    folder: Path
    manifest: Manifest
    options: BuildOptions
    tokenizer: StudentTokenizer | None

    def pairs(self, only: Container[str] | None = None) -> Iterator[ResolvedPair]:
        pairs = resolve(self.folder, self.manifest, self.options.max_rung, only)
        if not (self.tokenizer and self.tokenizer.special_tokens):
            return pairs
        special = regex.compile("|".join(map(regex.escape, self.tokenizer.special_tokens)))
        return (_without_special(each, special) if each.written else each for each in pairs)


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
        listed = read_listing(run.folder, run.manifest.selection)
        shared = PairSet(pair.id for pair in listed if shared is None or pair.id in shared)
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
        shared = PairSet(each.pair.id for each in other.pairs(shared) if each.written)
    unmatched = None, Fault("unmatched", "a run given with --match has no usable evidence for this pair")
    return (replace(e, dropped=unmatched) if e.written and e.pair.id not in shared else e for e in run.pairs())


def _without_special(pair: ResolvedPair, special: regex.Pattern[str]) -> ResolvedPair:
    for each in pair.inputs:
        if found := special.search("\n".join(each.units)):
            fault = Fault("reserved_token", f"{found[0]} is a special token of the student's tokenizer")
            return replace(pair, dropped=(each.role, fault))
    return pair
