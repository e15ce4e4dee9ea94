"""The figures of a report or a comparison, gathered in one pass and in constant memory."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

from distill.evidence.reply import Fault
from distill.report.summary import InputCounts
from distill.store.resolve import ResolvedInput, ResolvedPair

OUTCOMES = ("first try", "repaired", "dropped", "pending")

_NAMED_SUBSETS = 40
_EXAMPLES = 3


def outcome_of(each: ResolvedPair) -> str:
    if not each.written:
        return "dropped" if each.dropped else "pending"
    return "repaired" if any(side.outcome.rung for side in each.inputs) else "first try"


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


class Example(NamedTuple):
    subset: str
    row: int
    role: str | None
    text: str
    detail: str
    answer: str


class Refusals:
    def __init__(self) -> None:
        self.first_tries = self.pairs = 0
        self.examples: dict[tuple[str, int, str | None], Example] = {}


class Survey:
    def __init__(self, labels: tuple[str, ...], groups: Mapping[str, str]) -> None:
        self.groups = groups
        self.outcomes: Counter[str] = Counter()
        self.source_faults = 0
        self.inputs: defaultdict[tuple[str, str], InputCounts] = defaultdict(InputCounts)
        """By subset and side."""
        self.kinds: set[str] = set()
        self.refusals: defaultdict[str, Refusals] = defaultdict(Refusals)
        self.words = {label: Lengths() for label in labels}
        self.first_try_tokens = {"thinking": Lengths(), "answers": Lengths()}
        self.tokens = {"thinking": 0, "answers": 0, "repairs": 0}
        """The first two are of first tries."""
        self.thinking_estimated = False

    def add(self, each: ResolvedPair) -> None:
        self.outcomes[outcome_of(each)] += 1
        for side in each.inputs:
            if not side.repeated:
                self._add_input(each, side)
        if each.dropped:
            role, fault = each.dropped
            self.source_faults += not each.inputs
            self.refusals[fault.reason].pairs += 1
            at_fault = next((side for side in each.inputs if side.role == role), None)
            self._example(each, role, fault, [reply.answer for reply in at_fault.replies] if at_fault else [])

    def total(self, subset: str | None = None, role: str | None = None) -> InputCounts:
        total = InputCounts()
        for (own_subset, own_role), counts in self.inputs.items():
            if subset in (None, own_subset) and role in (None, own_role):
                total.update(counts)
        return total

    def _add_input(self, each: ResolvedPair, side: ResolvedInput) -> None:
        self.inputs[self.groups[each.pair.subset], side.role].add(side)
        self.kinds.add(side.side.kind)
        if side.outcome.status == "usable":
            for lengths, text in zip(self.words.values(), side.units, strict=True):
                lengths[text.count(" ") + 1 if text else 0] += 1
        first = [record for record in side.history.paid if record["rung"] == 0]
        if (verdict := side.outcome.first_try) and verdict.faults:
            self.refusals[verdict.faults[0].reason].first_tries += 1
            replies = sorted(first, key=lambda record: record["unit"] or 0)
            self._example(each, side.role, verdict.faults[0], [record["reply"]["answer"] for record in replies])
        thinking = sum(self._thinking_tokens(record["reply"]) for record in first)
        answer = sum(record["reply"]["completion_tokens"] for record in first) - thinking
        self.tokens["thinking"] += thinking
        self.tokens["answers"] += answer
        self.tokens["repairs"] += sum(r["reply"]["completion_tokens"] for r in side.history.paid if r["rung"])
        if thinking or answer:
            self.first_try_tokens["thinking"][thinking] += 1
            self.first_try_tokens["answers"][answer] += 1

    def _thinking_tokens(self, reply: dict[str, Any]) -> int:
        """Where the server did not count them, they are taken to be in proportion to the characters."""
        if reply["thinking_tokens"]:
            return int(min(reply["thinking_tokens"], reply["completion_tokens"]))
        thinking = len(reply["thinking"])
        if not thinking or not reply["completion_tokens"]:
            return 0
        self.thinking_estimated = True
        return round(int(reply["completion_tokens"]) * thinking / (thinking + len(reply["answer"])))

    def _example(self, each: ResolvedPair, role: str | None, fault: Fault, answers: list[str]) -> None:
        examples, pair = self.refusals[fault.reason].examples, each.pair
        if len(examples) < _EXAMPLES:
            side = pair.pos if role == "pos" else pair.qry
            text = " · ".join(filter(None, (side.text, side.image_path)))
            example = Example(pair.subset, pair.row, role, text, fault.detail, "\n".join(map(str.strip, answers)))
            examples.setdefault((pair.subset, pair.row, role), example)
