"""A run folder read back. `Run.pairs` is the one place that decides which pairs are written."""

from collections import deque
from collections.abc import Callable, Container, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import regex

from distill.core.ids import input_id
from distill.core.records import ROLES, Fault, Input, Pair, Reply
from distill.evidence.checker import Verdict
from distill.evidence.checks import CheckSettings
from distill.evidence.think_tags import split_thinking
from distill.runtime.scratch import IdCounter
from distill.runtime.workers import MANY_PAIRS, batched, in_order, noting, worker_count
from distill.store.finished import Notes, Scoring
from distill.store.folder import PAIRS, REPLIES, file_sizes
from distill.store.history import History, Outcome, StoredLines, history_of, outcome
from distill.store.listing import read_listing
from distill.store.manifest import Manifest
from distill.store.replies import FIRST_REVISION, ReplyIndex
from distill.store.spec import Basis, Spec
from distill.store.vetoes import NO_RULING, Ruling, Vetoes
from distill.targets.options import BuildOptions
from distill.targets.tokenizer import StudentTokenizer

_BATCH_PAIRS = 100
_MOST_WORKERS = 2  # more would only wait for the process that reads the folder

# Both are None for a side that is not asked: its pair has a fault in the source, or it has no id yet.
_Stored = tuple[StoredLines, str, str] | None  # an input's records, its text and its kind
_Checked = tuple[History, Outcome] | None


@dataclass(frozen=True, slots=True)
class ResolvedInput:
    role: str
    input: Input
    history: History
    outcome: Outcome
    repeated: bool
    """An earlier pair had this input too."""
    ruling: Ruling = NO_RULING

    @property
    def units(self) -> tuple[str, ...]:
        """Empty where no reply parses."""
        return self.outcome.units

    @property
    def replies(self) -> list[Reply]:
        """The replies of the attempt that counts, or else of the last attempt."""
        attempt = self.outcome.replies
        return [attempt[None]] if None in attempt else [attempt[unit] for unit in range(len(attempt))]

    @property
    def thinking(self) -> str:
        """The thinking of those replies. An imported target has its thinking, if any, inside its answer."""
        return "\n\n".join(filter(None, (reply.thinking or split_thinking(reply.answer)[0] for reply in self.replies)))


@dataclass(frozen=True, slots=True)
class ResolvedPair:
    pair: Pair
    inputs: tuple[ResolvedInput, ...]
    """The sides that have been listed with an id. Empty if the source is at fault, since then neither is asked."""
    dropped: tuple[str | None, Fault] | None
    """The role at fault (None if it is neither side's fault), and why. It is set even if the other side is pending."""

    @property
    def pending(self) -> bool:
        waiting = (side.outcome.status == "pending" or side.ruling.awaits_score for side in self.inputs)
        return not self.dropped and (len(self.inputs) < len(ROLES) or any(waiting))

    @property
    def written(self) -> bool:
        return not self.dropped and not self.pending


@dataclass(frozen=True)
class Run:
    """A run folder, with all that decides what becomes of its pairs."""

    folder: Path
    manifest: Manifest
    spec: Spec
    last_spec: Spec
    """That of the shards in the folder."""
    notes: Notes
    shown: Scoring | None = None
    """In place of the latest. A build gives the figures of the judge that `--min-support` goes by."""
    tokenizer: StudentTokenizer | None = None
    new_tokens: tuple[str, ...] = ()
    """Tokens that `build --schema` adds. The parser has not kept those out of the evidence."""

    @property
    def options(self) -> BuildOptions:
        return self.spec.options

    @property
    def scoring(self) -> Scoring | None:
        """The one whose scores are shown."""
        return self.shown or next((note for note in reversed(self.notes.values()) if isinstance(note, Scoring)), None)

    @property
    def deciding(self) -> Scoring | None:
        """The attempt that it scores best counts."""
        if self.options.min_support:
            return self.spec.support
        return self.spec.revision if self.options.max_rung is None or self.options.max_rung >= FIRST_REVISION else None

    @property
    def image_root(self) -> Path | None:
        return Path(root) if (root := self.spec.images or self.manifest.image_root) else None

    @property
    def size(self) -> int:
        return sum(self.manifest.sizes.values())

    def with_spec(self, **changes: object) -> Self:
        return replace(self, spec=self.spec.model_copy(update=changes))

    def as_the_teacher_wrote(self) -> Self:
        """Without the build options, scores and edits, which may change or drop the teacher's evidence."""
        return replace(self, spec=Spec(checks=self.spec.checks, images=self.spec.images), notes={}, shown=None)

    def basis(self) -> Basis:
        manifest = self.manifest
        return Basis(
            selection=manifest.selection,
            recipes=manifest.recipes_id,
            replies=file_sizes(self.folder / REPLIES),
            pairs=file_sizes(self.folder / PAIRS),
            retry_round=manifest.retry_round - (not manifest.retry_asked),
        )

    def listed(self) -> Iterator[tuple[Pair, Pair]]:
        """Each pair twice: with the ids that its rows get, and with those that its replies are stored under."""
        query_ids = IdCounter()
        for stored in read_listing(self.folder, self.manifest.selection):
            yield _with_distinct_query_id(stored, query_ids), stored

    def pairs(self, only: Container[str] | None = None) -> Iterator[ResolvedPair]:
        """In source order. With `only`, the run is read as if it had no pairs but those with these ids."""
        manifest, checker = self.manifest, self.manifest.checker(self.spec.checks)
        max_rung = 0 if manifest.imported else self.options.max_rung  # an imported target cannot be repaired
        tokens = [*self.new_tokens, *(self.tokenizer.special_tokens if self.tokenizer else ())]
        reserved = regex.compile("|".join(map(regex.escape, tokens))) if tokens else None
        seen, vetoes = IdCounter(), Vetoes(self, checker, max_rung)
        for pair, checked in self._checked(only, max_rung):
            inputs = []
            faults = [(role, side.fault) for role, side in zip(ROLES, pair.sides, strict=True) if side.fault]
            for role, side, found in zip(ROLES, pair.sides, checked, strict=True):
                if found is None:
                    continue
                result, ruling = vetoes.on_input(side, *found)
                inputs.append(ResolvedInput(role, side, found[0], result, bool(seen.add(str(side.id))), ruling))
                if result.status == "dropped" and not (manifest.keep_unusable and can_be_kept(result.verdict)):
                    faults.append((role, result.faults[0]))
                elif ruling.veto:
                    faults.append((role, ruling.veto))
            excluded = vetoes.on_pair(pair.id)
            resolved = ResolvedPair(pair, tuple(inputs), (None, excluded) if excluded else next(iter(faults), None))
            yield _dropped_if_it_holds(reserved, resolved) if reserved and resolved.written else resolved

    def _checked(self, only: Container[str] | None, max_rung: int | None) -> Iterator[tuple[Pair, list[_Checked]]]:
        """Each pair, with the checker's outcome for each side. In a large run, workers do the checking."""
        recipes, revised = self.manifest.recipes, self.spec.revised_files

        def stored(pair: Pair) -> list[_Stored]:
            has_fault = pair.qry.fault or pair.pos.fault
            return [
                (index.lines(index.entries(recipes[side.kind].id, side.id)), side.text, side.kind)
                if side.id and not has_fault
                else None
                for side in pair.sides
            ]

        listed = (both for both in self.listed() if only is None or both[0].id in only)
        batches: deque[list[tuple[Pair, Pair]]] = deque()
        jobs = ([stored(pair) for _, pair in batch] for batch in noting(batched(listed, _BATCH_PAIRS), batches))
        workers = worker_count(self.size >= MANY_PAIRS, _MOST_WORKERS)
        with (
            ReplyIndex(self.folder, [recipe.id for recipe in recipes.values()], revised) as index,
            closing(in_order(partial(_checking, self.manifest, self.spec.checks, max_rung), jobs, workers)) as results,
        ):
            for checked in results:
                yield from zip((pair for pair, _ in batches.popleft()), checked, strict=True)


def _checking(
    manifest: Manifest, checks: CheckSettings, max_rung: int | None
) -> Callable[[list[list[_Stored]]], list[list[_Checked]]]:
    checker = manifest.checker(checks)

    def check(lines: StoredLines, text: str, kind: str) -> _Checked:
        history = history_of(lines)
        return history, outcome(history, checker, Input(text, kind), max_rung)

    return lambda pairs: [[side and check(*side) for side in sides] for sides in pairs]


def _with_distinct_query_id(pair: Pair, seen: IdCounter) -> Pair:
    """A subset's name can decide a query's kind, so one text and image can be two inputs with two targets.

    The first kind keeps the id that the replies are stored under, and a later one gets an id that includes its kind.
    """
    qry = pair.qry
    if not (qry.id and qry.image_digest and qry.text):
        return pair
    with_kind = input_id(ROLES[0], qry.text, qry.image_digest, qry.kind)
    if not seen.add(qry.id):
        seen.add(with_kind)
    return pair if with_kind in seen else replace(pair, qry=replace(qry, id=with_kind))


def _dropped_if_it_holds(reserved: regex.Pattern[str], pair: ResolvedPair) -> ResolvedPair:
    for side in pair.inputs:
        if found := reserved.search("\n".join(side.units)):
            fault = Fault("reserved_token", f"{found[0]} is a special token of the student's tokenizer")
            return replace(pair, dropped=(side.role, fault))
    return pair


def can_be_kept(unusable: Verdict | None) -> bool:
    """For --keep-unusable: the target must parse, and must not hold a token or character that corrupts a shard."""
    return bool(unusable and unusable.evidence and all(fault.reason != "reserved_token" for fault in unusable.faults))
