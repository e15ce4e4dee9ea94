"""A run folder read back: each listed pair, with what came of its two inputs."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from distill.evidence.judge import Verdict
from distill.evidence.reply import Fault, Reply, split_thinking
from distill.hashing import input_id
from distill.scratch import Tally, scratch_table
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

    @property
    def replies(self) -> list[Reply]:
        """Of the attempt that counts, or else of the last one: one reply, or one for each unit."""
        attempt = self.history.attempts[self.outcome.attempt] if self.outcome.attempt else {}
        return [attempt[None]] if None in attempt else [attempt[unit] for unit in range(len(attempt))]

    @property
    def thinking(self) -> str:
        """Of those replies. An imported target has its thinking, if any, inside its answer."""
        return "\n\n".join(filter(None, (reply.thinking or split_thinking(reply.answer)[0] for reply in self.replies)))


@dataclass(frozen=True, slots=True)
class ResolvedPair:
    pair: Pair
    inputs: tuple[ResolvedInput, ...]
    """None where the source is at fault: the teacher is not paid for half a pair. Otherwise those that have an id,
    which a side lacks until its partition has reached it."""
    dropped: tuple[str | None, Fault] | None
    """The side at fault, if it is one side's, and why. A dropped side outranks a pending one."""

    @property
    def pending(self) -> bool:
        waiting = len(self.inputs) < len(ROLES) or any(each.outcome.status == "pending" for each in self.inputs)
        return waiting and not self.dropped

    @property
    def written(self) -> bool:
        return not self.dropped and not self.pending


class _QueryIds:
    """A subset's name can decide a query's kind, so one text and image may be two inputs, with two targets."""

    def __init__(self) -> None:
        self._kinds = scratch_table("kinds (id TEXT PRIMARY KEY, kind TEXT) WITHOUT ROWID")

    def made_distinct(self, pair: Pair) -> Pair:
        """The first kind keeps the id that the replies are stored under."""
        qry, execute = pair.qry, self._kinds.execute
        if not (qry.id and qry.image_digest and qry.text):
            return pair
        is_new = execute("INSERT OR IGNORE INTO kinds VALUES (?, ?)", (qry.id, qry.kind)).rowcount
        if is_new or execute("SELECT kind FROM kinds WHERE id = ?", (qry.id,)).fetchone()[0] == qry.kind:
            return pair
        return replace(pair, qry=replace(qry, id=input_id(ROLES[0], qry.text, qry.image_digest, qry.kind)))


def resolve(
    run: Path, manifest: Manifest, max_rung: int | None = None, only: Container[str] | None = None
) -> Iterator[ResolvedPair]:
    """With `only`, as if the run had no pairs but those of these ids."""
    judge = manifest.judge()
    seen, ids = Tally(), _QueryIds()
    with ReplyIndex(run, [recipe.id for recipe in manifest.recipes.values()]) as index:
        for listed in read_listing(run, manifest.selection):
            pair = listed if manifest.imported else ids.made_distinct(listed)
            if only is not None and pair.id not in only:
                continue
            inputs = []
            faults = [(role, side.fault) for role, side in zip(ROLES, pair.sides, strict=True) if side.fault]
            for role, side, stored in () if faults else zip(ROLES, pair.sides, listed.sides, strict=True):
                if side.id is None or stored.id is None:
                    continue
                history = index.history(index.entries(manifest.recipes[side.kind].id, stored.id))
                # An imported target has no repair to wait for, so its first try is its last.
                result = outcome(history, judge, side.text, 0 if manifest.imported else max_rung)
                inputs.append(ResolvedInput(role, side, history, result, bool(seen.add(side.id))))
                if result.status == "dropped" and not (manifest.keep_unusable and can_be_kept(result.verdict)):
                    faults.append((role, result.faults[0]))
            yield ResolvedPair(pair, tuple(inputs), faults[0] if faults else None)


def can_be_kept(unusable: Verdict | None) -> bool:
    """A target that does not parse has no spans, and U+FFFD or a control token would corrupt a shard."""
    return bool(unusable and unusable.evidence and all(fault.reason != "reserved_token" for fault in unusable.faults))
