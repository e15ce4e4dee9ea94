"""A run folder read back: each listed pair, with what came of its two inputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from distill.evidence.reply import Fault
from distill.scratch import Tally
from distill.store.history import History, Outcome, outcome
from distill.store.listing import ROLES, Pair, Side, read_listing
from distill.store.manifest import Manifest
from distill.store.replies import ReplyIndex


@dataclass(frozen=True, slots=True)
class ResolvedInput:
    role: str
    side: Side
    history: History
    outcome: Outcome
    repeated: bool
    """An earlier pair had this input too."""

    @property
    def units(self) -> tuple[str, ...]:
        """Empty where no reply parses."""
        verdict = self.outcome.verdict
        return verdict.evidence.units if verdict and verdict.evidence else ()


@dataclass(frozen=True, slots=True)
class ResolvedPair:
    pair: Pair
    inputs: tuple[ResolvedInput, ...]
    """Both, or none where the source is at fault: the teacher is not paid for half a pair."""
    dropped: tuple[str, Fault] | None
    """The side at fault, and why. A dropped side outranks a pending one."""

    @property
    def pending(self) -> bool:
        return not self.dropped and any(each.outcome.status == "pending" for each in self.inputs)


def resolve(run: Path, manifest: Manifest, max_rung: int | None = None) -> Iterator[ResolvedPair]:
    judge = manifest.judge()
    seen = Tally()
    with ReplyIndex(run, [recipe.id for recipe in manifest.recipes.values()]) as index:
        for pair in read_listing(run, manifest.selection):
            inputs = []
            faults = [(role, side.fault) for role, side in zip(ROLES, pair.sides, strict=True) if side.fault]
            for role, side in () if faults else zip(ROLES, pair.sides, strict=True):
                assert side.id is not None
                history = index.history(index.entries(manifest.recipes[side.kind].id, side.id))
                # An imported target has no repair to wait for, so its first try is its last.
                result = outcome(history, judge, side.text, 0 if manifest.imported else max_rung)
                inputs.append(ResolvedInput(role, side, history, result, bool(seen.add(side.id))))
                if result.status == "dropped" and not (manifest.keep_unusable and _can_be_kept(inputs[-1])):
                    faults.append((role, result.faults[0]))
            yield ResolvedPair(pair, tuple(inputs), faults[0] if faults else None)


def _can_be_kept(unusable: ResolvedInput) -> bool:
    """A target that does not parse has no spans, and U+FFFD or a control token would corrupt a shard."""
    return bool(unusable.units) and all(fault.reason != "reserved_token" for fault in unusable.outcome.faults)
