"""The figures of a report or a comparison, gathered in one pass and in constant memory."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

from distill.core.records import Fault, Reply
from distill.shards.summary import Counters, SubsetSummary
from distill.store.run import ResolvedInput, ResolvedPair

OUTCOMES = ("first try", "repaired", "dropped", "pending")

_NAMED_SUBSETS = 40
_EXAMPLES = 3


def outcome_of(resolved: ResolvedPair) -> str:
    if not resolved.written:
        return "dropped" if resolved.dropped else "pending"
    return "repaired" if any(side.outcome.rung for side in resolved.inputs) else "first try"


def subset_groups(sizes: Mapping[str, int]) -> dict[str, str]:
    """The name under which each subset is shown. A table may have thousands, so the smallest share one."""
    named = set(sorted(sizes, key=lambda name: -sizes[name])[:_NAMED_SUBSETS])
    return {name: name if name in named else f"({len(sizes) - len(named):,} more)" for name in sizes}


class Lengths(Counter[int]):
    """How often each length occurs."""

    def quantile(self, share: float) -> int:
        lengths = sorted(self)
        return (
            lengths[bisect_left(list(accumulate(map(self.__getitem__, lengths))), share * self.total())] if self else 0
        )

    def bins(self, width: int, count: int) -> list[int]:
        """The last takes all that is longer."""
        bins = [0] * count
        for length, times in self.items():
            bins[min(length // width, count - 1)] += times
        return bins

    def as_json(self) -> dict[str, Any]:
        return {"count": self.total(), "median": self.quantile(0.5), "p95": self.quantile(0.95), "empty": self[0]}


def axis_end(distributions: Iterable[Lengths]) -> int:
    """Where the shared axis of some histograms ends. An outlier must not squeeze the rest into one bar."""
    return max([10, *(lengths.quantile(0.99) for lengths in distributions)])


class Refused(NamedTuple):
    subset: str
    row: int
    role: str | None
    text: str
    detail: str
    answer: str


class FaultCount:
    def __init__(self) -> None:
        self.first_tries = self.pairs = 0
        self.examples: dict[tuple[str, int, str | None], Refused] = {}


class Figures:
    def __init__(self, labels: tuple[str, ...], groups: Mapping[str, str]) -> None:
        self.groups = groups
        self.outcomes: Counter[str] = Counter()
        self.source_faults = 0
        self.inputs: defaultdict[tuple[str, str], Counters] = defaultdict(Counters)
        """By subset and side."""
        self.kinds: set[str] = set()
        self.refusals: defaultdict[str, FaultCount] = defaultdict(FaultCount)
        self.words = {label: Lengths() for label in labels}
        self.first_try_tokens = {"thinking": Lengths(), "answers": Lengths()}
        self.tokens = {"thinking": 0, "answers": 0, "repairs": 0}
        """The first two are of first tries."""
        self.thinking_estimated = False

    def add(self, resolved: ResolvedPair) -> None:
        self.outcomes[outcome_of(resolved)] += 1
        for side in resolved.inputs:
            if not side.repeated:
                self._add_input(resolved, side)
        if resolved.dropped:
            role, fault = resolved.dropped
            self.source_faults += not resolved.inputs
            self.refusals[fault.reason].pairs += 1
            at_fault = next((side for side in resolved.inputs if side.role == role), None)
            self._example(resolved, role, fault, [reply.answer for reply in at_fault.replies] if at_fault else [])

    def total(self, subset: str | None = None, role: str | None = None) -> SubsetSummary:
        """The counts of inputs and their cost. None stands for all subsets, or for both sides."""
        chosen = (key for key in self.inputs if subset in (None, key[0]) and role in (None, key[1]))
        return Counters(map(self.inputs.__getitem__, chosen)).summary()

    def _add_input(self, resolved: ResolvedPair, side: ResolvedInput) -> None:
        self.inputs[self.groups[resolved.pair.subset], side.role].add_input(side)
        self.kinds.add(side.input.kind)
        if side.outcome.status == "usable":
            for lengths, text in zip(self.words.values(), side.units, strict=True):
                lengths[text.count(" ") + 1 if text else 0] += 1
        first = [stored for stored in side.history.paid if stored.rung == 0]
        if (verdict := side.outcome.first_try) and verdict.faults:
            self.refusals[verdict.faults[0].reason].first_tries += 1
            replies = sorted(first, key=lambda stored: stored.unit or 0)
            self._example(resolved, side.role, verdict.faults[0], [stored.reply.answer for stored in replies])
        thinking = sum(self._thinking_tokens(stored.reply) for stored in first)
        answer = sum(stored.reply.completion_tokens for stored in first) - thinking
        self.tokens["thinking"] += thinking
        self.tokens["answers"] += answer
        self.tokens["repairs"] += sum(stored.reply.completion_tokens for stored in side.history.paid if stored.rung)
        if thinking or answer:
            self.first_try_tokens["thinking"][thinking] += 1
            self.first_try_tokens["answers"][answer] += 1

    def _thinking_tokens(self, reply: Reply) -> int:
        """Where the server did not count them, they are taken to be in proportion to the characters."""
        if reply.thinking_tokens:
            return min(reply.thinking_tokens, reply.completion_tokens)
        thinking = len(reply.thinking)
        if not thinking or not reply.completion_tokens:
            return 0
        self.thinking_estimated = True
        return round(reply.completion_tokens * thinking / (thinking + len(reply.answer)))

    def _example(self, resolved: ResolvedPair, role: str | None, fault: Fault, answers: list[str]) -> None:
        examples, pair = self.refusals[fault.reason].examples, resolved.pair
        if len(examples) < _EXAMPLES:
            side = pair.pos if role == "pos" else pair.qry
            text = " · ".join(filter(None, (side.text, *side.image_paths)))
            example = Refused(pair.subset, pair.row, role, text, fault.detail, "\n".join(map(str.strip, answers)))
            examples.setdefault((pair.subset, pair.row, role), example)
