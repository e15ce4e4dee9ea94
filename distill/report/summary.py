"""The account of a build: every pair and every input, overall and by subset."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from distill.evidence.checks import word_overlap
from distill.evidence.reply import without_thinking
from distill.settings import FORMAT_VERSION
from distill.store.resolve import ResolvedInput, ResolvedPair


class InputCounts:
    """Over distinct inputs."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._rungs: Counter[int] = Counter()
        self._overlap = 0.0

    def add(self, each: ResolvedInput) -> None:
        counts, outcome = self._counts, each.outcome
        counts[outcome.status] += 1
        if outcome.status == "usable":
            self._rungs[outcome.rung] += 1
            if each.side.kind == "text":
                counts["text_only"] += 1
                self._overlap += word_overlap(each.units, each.side.text)
        if first := outcome.first_try:
            counts["first_tries"] += 1
            counts["usable_first_try"] += first.usable
            counts["with_form"] += first.well_formed is not None
            counts["well_formed"] += bool(first.well_formed)
            counts["capped"] += any(record["rung"] == 0 and _thinking_capped(record) for record in each.history.paid)
        for record in each.history.paid:
            counts["requests"] += 1
            counts["prompt"] += record["reply"]["prompt_tokens"]
            counts["completion"] += record["reply"]["completion_tokens"]

    def update(self, other: "InputCounts") -> None:
        self._counts.update(other._counts)
        self._rungs.update(other._rungs)
        self._overlap += other._overlap

    def inputs(self) -> dict[str, Any]:
        counts = self._counts
        return {
            "total": counts["usable"] + counts["dropped"] + counts["pending"],
            "usable": counts["usable"],
            "dropped": counts["dropped"],
            "pending": counts["pending"],
            "first_tries": counts["first_tries"],
            "usable_first_try": counts["usable_first_try"],
            "well_formed_first_try": counts["well_formed"] if counts["with_form"] else None,
            "thinking_capped_first_try": counts["capped"],
            "usable_by_rung": {str(rung): count for rung, count in sorted(self._rungs.items())},
            "text_overlap": round(self._overlap / counts["text_only"], 4) if counts["text_only"] else None,
        }

    def cost(self) -> dict[str, Any]:
        tokens = {"prompt": self._counts["prompt"], "completion": self._counts["completion"]}
        return {"requests": self._counts["requests"], "tokens": tokens}


class _Subset:
    def __init__(self, read: int) -> None:
        self.read = read
        self.written = 0
        self.reasons: Counter[str] = Counter()
        self.inputs = InputCounts()

    def as_json(self) -> dict[str, Any]:
        dropped = self.reasons.total()
        pending = self.read - self.written - dropped  # with the pairs that a stopped run has yet to list
        return {
            "pairs": {"read": self.read, "written": self.written, "dropped": dropped, "pending": pending},
            "inputs": self.inputs.inputs(),
            "reasons": dict(self.reasons.most_common()),
            **self.inputs.cost(),
        }


class Summary:
    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._subsets = {name: _Subset(size) for name, size in sizes.items()}

    def add(self, pair: ResolvedPair) -> None:
        subset = self._subsets[pair.pair.subset]
        if pair.dropped:
            subset.reasons[pair.dropped[1].reason] += 1
        elif not pair.pending:
            subset.written += 1
        for each in pair.inputs:
            if not each.repeated:
                subset.inputs.add(each)

    def as_json(self, variants: list[str]) -> dict[str, Any]:
        whole = _Subset(0)
        for subset in self._subsets.values():
            whole.read += subset.read
            whole.written += subset.written
            whole.reasons += subset.reasons
            whole.inputs.update(subset.inputs)
        subsets = {name: subset.as_json() for name, subset in self._subsets.items()}
        return {"format_version": FORMAT_VERSION, **whole.as_json(), "variants": variants, "subsets": subsets}


def _thinking_capped(record: dict[str, Any]) -> bool:
    """The budget ended the thinking, or the tokens ran out during it."""
    reply, budget = record["reply"], record["sent"].get("thinking_token_budget")
    if not reply["thinking"]:
        return False
    if reply["finish_reason"] == "length" and not without_thinking(reply["answer"]).strip():
        return True
    # vLLM reports up to a few tokens fewer than the budget that ended the thinking.
    return bool(budget and reply["thinking_tokens"] and reply["thinking_tokens"] >= budget - min(8, budget // 4))
