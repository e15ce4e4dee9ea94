"""The summary of a build. It accounts for every pair and every input, overall and by subset."""

from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Any

from distill.core.files import public_name
from distill.core.judge_settings import THRESHOLD
from distill.core.money import Cost, Price, Usage
from distill.core.settings import FORMAT_VERSION, FrozenModel
from distill.evidence.checks import word_overlap
from distill.evidence.think_tags import without_thinking
from distill.judge.checking import why_no_rates
from distill.store.history import PaidReply
from distill.store.run import ResolvedInput, ResolvedPair, Run
from distill.store.spec import Edits
from distill.store.spending import read_cost
from distill.store.vetoes import EXCLUDED

_public = cache(public_name)  # a server may name its model by a path


class PairCounts(FrozenModel):
    read: int
    written: int
    dropped: int
    pending: int


class InputCounts(FrozenModel):
    """Each distinct input counts once."""

    total: int = 0
    usable: int = 0
    dropped: int = 0
    pending: int = 0
    first_tries: int = 0
    usable_first_try: int = 0
    well_formed_first_try: int | None = None
    """None if the teacher was asked unit by unit."""
    thinking_capped_first_try: int = 0
    usable_by_rung: dict[str, int]
    text_overlap: float | None


class TokenCounts(FrozenModel):
    prompt: int
    completion: int


class ThoughtCounts(FrozenModel):
    inputs: int
    empty: int


class SupportCounts(FrozenModel):
    judge: str
    scored_inputs: int
    unsupported_inputs: int | None
    """Those with a unit under 0.5, written or not. None where the judge's scores must not be summed up."""
    unscored_pairs: int
    """Those that `--min-support` leaves pending."""


class EditCounts(FrozenModel):
    inputs: int
    units: int
    excluded_pairs: int


class NegativeCounts(FrozenModel):
    encoder: str
    negatives: int
    """Wanted for each query."""
    queries: int
    too_few: int
    """The queries that have fewer."""


class SubsetSummary(FrozenModel):
    pairs: PairCounts
    inputs: InputCounts
    reasons: dict[str, int]
    requests: int
    tokens: TokenCounts


class _Versioned(FrozenModel):
    format_version: int = FORMAT_VERSION


class Summary(SubsetSummary, _Versioned):  # in this order, the version is the first field
    variants: list[str]
    subsets: dict[str, SubsetSummary]
    cost: Cost | None = None
    model_versions: dict[str, int] | None = None
    """The replies by the version that they name."""
    not_sent: list[str] | None = None
    """The sampling settings that the server did not take with a first try."""
    chains_of_thought: ThoughtCounts | None = None
    support: SupportCounts | None = None
    edits: EditCounts | None = None
    edits_not_applied: dict[str, list[str]] | None = None
    """By input id, the labels of the units whose edits were made for other text than the run has now."""
    negatives: NegativeCounts | None = None


class Counters:
    """The running counts behind a `SubsetSummary`. Given other counters, it starts as their sum."""

    def __init__(self, parts: Iterable["Counters"] = ()) -> None:
        self._counts: Counter[str] = Counter()  # most keys are fields of `InputCounts`
        self._rungs: Counter[int] = Counter()
        self._reasons: Counter[str] = Counter()
        self._overlap = 0.0
        self._edited: dict[str | None, tuple[int, ...]] = {}
        self.kinds: set[str] = set()
        self.samplings: set[tuple[float | None, ...]] = set()
        """Of first tries, as they were sent."""
        self.has_thinking = self.has_several_images = False
        self.versions: Counter[str] = Counter()
        self.not_sent: set[str] = set()
        self._paid = 0.0
        for part in parts:
            self._edited |= part._edited
            self.kinds |= part.kinds
            self.samplings |= part.samplings
            self.has_thinking |= part.has_thinking
            self.has_several_images |= part.has_several_images
            self.versions.update(part.versions)
            self.not_sent |= part.not_sent
            self._paid += part._paid
            self._counts.update(part._counts)
            self._rungs.update(part._rungs)
            self._reasons.update(part._reasons)
            self._overlap += part._overlap

    def add_pair(self, pair: ResolvedPair) -> None:
        self._counts["written"] += pair.written
        if pair.dropped:
            self._reasons[pair.dropped[1].reason] += 1
        elif any(side.ruling.awaits_score for side in pair.inputs):
            self._counts["unscored_pairs"] += 1
        for side in pair.inputs:
            if not side.repeated:
                self.add_input(side)

    def add_input(self, side: ResolvedInput) -> None:
        counts, outcome, paid = self._counts, side.outcome, side.history.paid
        self.kinds.add(side.input.kind)
        self.has_several_images |= isinstance(side.input.image_path, tuple)
        counts["total"] += 1
        counts[outcome.status] += 1
        if outcome.status == "usable":
            self._rungs[outcome.rung] += 1
            if not side.input.image_path:
                counts["text_only"] += 1
                self._overlap += word_overlap(side.units, side.input.text)
        if support := side.ruling.support:
            counts["scored_inputs"] += 1
            counts["unsupported_inputs"] += support.weakest < THRESHOLD
        if side.ruling.edited:
            self._edited[side.input.id] = side.ruling.edited
        if first := outcome.first_try:
            counts["first_tries"] += 1
            counts["usable_first_try"] += first.usable
            counts["thinking_capped_first_try"] += any(not stored.rung and _hit_the_cap(stored) for stored in paid)
            if first.well_formed is not None:
                counts["well_formed_first_try"] += first.well_formed
        for stored in paid:
            counts["requests"] += 1
            counts["prompt"] += stored.reply.prompt_tokens
            counts["completion"] += stored.reply.completion_tokens
            if stored.reply.cost is not None:
                self._paid += stored.reply.cost
                counts["priced_prompt"] += stored.reply.prompt_tokens
                counts["priced_completion"] += stored.reply.completion_tokens
            if stored.reply.model:
                self.versions[_public(stored.reply.model)] += 1
            if not stored.rung:
                self.not_sent.update(stored.not_sent)
                self.samplings.add(stored.sampling)
                self.has_thinking |= bool(stored.reply.thinking or stored.reply.thinking_tokens)

    def summary(self, pairs_read: int = 0) -> SubsetSummary:
        counts, dropped = self._counts, self._reasons.total()
        pending = pairs_read - counts["written"] - dropped  # this includes pairs that a stopped run has not listed
        return SubsetSummary(
            pairs=PairCounts(read=pairs_read, written=counts["written"], dropped=dropped, pending=pending),
            inputs=InputCounts(
                **{name: count for name, count in counts.items() if name in InputCounts.model_fields},
                usable_by_rung={str(rung): count for rung, count in sorted(self._rungs.items())},
                text_overlap=round(self._overlap / counts["text_only"], 4) if counts["text_only"] else None,
            ),
            reasons=dict(self._reasons.most_common()),
            requests=counts["requests"],
            tokens=TokenCounts(prompt=counts["prompt"], completion=counts["completion"]),
        )

    def cost_of_replies(self, price: Price | None) -> float | None:
        """The `price` is for those that were stored without a cost."""
        unpriced = Usage(*(self._counts[name] - self._counts[f"priced_{name}"] for name in ("prompt", "completion")))
        return self._paid + price.of(unpriced) if price else self._paid or None

    def rulings(self, run: Run) -> dict[str, Any]:
        """The summary's `support` and `edits`, where the run has any."""
        counts, found, labels = self._counts, dict[str, Any](), run.manifest.unit_schema.labels
        if run.scoring:
            figures = {name: counts[name] for name in ("scored_inputs", "unsupported_inputs", "unscored_pairs")}
            withheld = {"unsupported_inputs": None} if why_no_rates(run, self.kinds) else {}
            found["support"] = SupportCounts(judge=run.scoring.judge.name, **figures | withheld)
        if run.spec.edits != Edits():
            units, excluded = sum(map(len, self._edited.values())), self._reasons[EXCLUDED]
            found["edits"] = EditCounts(inputs=len(self._edited), units=units, excluded_pairs=excluded)
        for name, by_label in run.spec.edits.units.items():
            applied = [labels[at] for at in self._edited.get(name, ())]
            if others := [label for label in by_label if label not in applied]:
                found.setdefault("edits_not_applied", {})[name] = others
        return found


class Books:
    """The counters of every subset of a run."""

    def __init__(self, run: Run, pairs: Iterable[ResolvedPair] = ()) -> None:
        self._run, self._subsets = run, {subset: Counters() for subset in run.manifest.sizes}
        for resolved in pairs:
            self.add(resolved)

    def add(self, resolved: ResolvedPair) -> None:
        self._subsets[resolved.pair.subset].add_pair(resolved)

    def total(self) -> Counters:
        return Counters(self._subsets.values())

    def summary(self, variants: list[str]) -> Summary:
        total, sizes = self.total(), self._run.manifest.sizes
        by_subset = {name: counters.summary(sizes[name]) for name, counters in self._subsets.items()}
        whole = dict(total.summary(self._run.size))
        versions = dict(sorted(total.versions.items()))
        asked = {"cost": read_cost(self._run.folder), "model_versions": versions, "not_sent": sorted(total.not_sent)}
        whole |= {name: value for name, value in asked.items() if value}
        return Summary(**whole, variants=variants, subsets=by_subset, **total.rulings(self._run))


def _hit_the_cap(stored: PaidReply) -> bool:
    """Whether the budget ended the thinking, or the tokens ran out during it."""
    reply, budget = stored.reply, stored.sampling[-1]
    if not reply.thinking:
        return False
    if reply.finish_reason == "length" and not without_thinking(reply.answer).strip():
        return True
    # vLLM reports up to a few tokens fewer than the budget that ended the thinking.
    return bool(budget and reply.thinking_tokens and reply.thinking_tokens >= budget - min(8, budget // 4))
