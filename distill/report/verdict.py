"""The verdict of a comparison: which of two teachers writes the truer evidence. Only labels can decide that."""

import math
import shlex
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from distill.core.settings import FrozenModel
from distill.core.shares import mean_interval, percent
from distill.judge.alarm import words
from distill.labels.counting import counted_labels, observed
from distill.labels.figures import label_figures
from distill.labels.intervals import Observed, difference_interval, false_share
from distill.labels.population import Population, input_key
from distill.report.samples import LowestIds
from distill.runtime.scratch import IdCounter
from distill.store.run import ResolvedPair, Run

_SAMPLE_INPUTS = 20_000
_FIRST_SHEET = 100
_SAYS_LESS = 0.8  # of the other's specific words
_WRITES_FEWER = 0.9  # of the other's pairs
_WORTH_FINDING = 0.05  # a difference in the share of false units
_FOR_POWER = (1.96 + 0.84) / 1.96  # to find a difference four times in five, its interval must be so much narrower


class Contender:
    """One teacher's own evidence on the shared pairs: without edits, and without `--min-support`."""

    def __init__(self, name: str, run: Run) -> None:
        self.name, self.run, self.written = name, run, 0
        self._population, self._seen = Population.of(run), IdCounter()
        self._sample: LowestIds[tuple[str, Sequence[str], int]] = LowestIds(_SAMPLE_INPUTS)
        self.counted = counted_labels(self._population)
        self.labels = label_figures(self._population, self.counted, name)

    def add(self, resolved: ResolvedPair) -> None:
        self.written += resolved.written
        for side in resolved.inputs:
            if (claims := self._population.claims(side)) and not self._seen.add(key := input_key(side.input)):
                tokens = sum(paid.reply.completion_tokens for paid in side.history.paid)
                self._sample.offer(key, (key, tuple(claims.values()), tokens))

    def measures(self) -> dict[str, "_Measures"]:
        """By input. A specific word is one that at most half of the run's targets have."""
        sample = [(key, set(words(claims)), len(claims), tokens) for key, claims, tokens in self._sample]
        targets_with = Counter(word for _, own, _, _ in sample for word in own)
        return {
            key: _Measures(sum(2 * targets_with[word] <= len(sample) for word in own), tokens, units)
            for key, own, units, tokens in sample
        }


class _Measures(NamedTuple):
    specific_words: int
    tokens: int
    units: int


class Difference(FrozenModel):
    """A figure of each run, and that of the other run less that of the first."""

    first: float
    other: float
    difference: float
    interval: tuple[float, float]

    @property
    def sign(self) -> int:
        """0 unless the interval leaves out 0."""
        return (self.interval[0] > 0) - (self.interval[1] < 0)

    def text(self, form: str) -> str:
        return "{} ({} to {})".format(*(f"{value:+z{form}}" for value in (self.difference, *self.interval)))


class Verdict(FrozenModel):
    first: str
    other: str
    text: str = ""
    better: str | None = None
    labels: tuple[int, int] = (0, 0)
    """Of each run, on the inputs that were drawn for both."""
    false_share: Difference | None = None
    pairs_written: tuple[int, int]
    """By each teacher, of the shared pairs."""
    inputs: int = 0
    """That both have evidence for. The next two are means over these."""
    specific_words: Difference | None = None
    tokens: Difference | None = None
    more_labels: int | None = None
    """For each run: about how many more it would take to decide."""

    def short(self) -> str:
        """Of the other run, against the first."""
        if self.better:
            return "better" if self.better == self.other else "worse"
        return "no labels" if not self.false_share else "no winner" if self.false_share.sign else "no clear difference"

    def rows(self) -> list[tuple[str, str, str, str]]:
        def row(name: str, found: Difference | None, form: str) -> list[tuple[str, str, str, str]]:
            return [(name, f"{found.first:{form}}", f"{found.other:{form}}", found.text(form))] if found else []

        def counts(name: str, both: tuple[int, int]) -> list[tuple[str, str, str, str]]:
            return [(name, f"{both[0]:,}", f"{both[1]:,}", "")] if any(both) else []

        return [
            *row("false units", self.false_share, ".1%"),
            *counts("labels", self.labels),
            *row("specific words for an input", self.specific_words, ".1f"),
            *counts("pairs written", self.pairs_written),
            *row("generated tokens for an input", self.tokens, ",.1f"),
        ]


def verdict(first: Contender, other: Contender) -> Verdict:
    both = first, other
    ours, theirs = (each.measures() for each in both)
    shared = [(ours[key], theirs[key]) for key in sorted(ours.keys() & theirs.keys())]
    drawn_for_both = first.counted.inputs & other.counted.inputs
    told = [
        observed(unit for unit in (*each.counted.units, *each.counted.others) if unit.drawn.input in drawn_for_both)
        for each in both
    ]
    tokens = _mean_difference([(one.tokens, two.tokens) for one, two in shared])
    found = Verdict(
        first=first.name,
        other=other.name,
        labels=(len(told[0]), len(told[1])),
        false_share=_false_difference(*told) if all(told) else None,
        pairs_written=(first.written, other.written),
        inputs=len(shared),
        specific_words=_mean_difference([(one.specific_words, two.specific_words) for one, two in shared]),
        tokens=tokens if tokens and tokens.first and tokens.other else None,  # imported targets have no cost
    )
    if not (false := found.false_share):
        lacking = "none without labels, since neither form nor a judge can tell which evidence is truer."
        return found.model_copy(update={"text": f"{lacking} To decide: {_command(both, _FIRST_SHEET)}"})
    if not false.sign:
        units = math.inf if len(ours) >= _SAMPLE_INPUTS else sum(min(one.units, two.units) for one, two in shared)
        return _undecided(found, false, both, units)
    return _decided(found, false, both)


def _false_difference(first: Sequence[Observed], other: Sequence[Observed]) -> Difference:
    ours, theirs = false_share(first), false_share(other)
    figures = {"first": ours, "other": theirs, "difference": theirs - ours}
    return Difference(**{name: round(x, 6) for name, x in figures.items()}, interval=difference_interval(first, other))


def _mean_difference(paired: Sequence[tuple[int, int]]) -> Difference | None:
    if len(paired) < 2:
        return None
    differences = [theirs - ours for ours, theirs in paired]
    figures = (*map(fmean, zip(*paired, strict=True)), fmean(differences), *mean_interval(differences))
    of_first, of_other, mean, low, high = (round(figure, 4) for figure in figures)
    return Difference(first=of_first, other=of_other, difference=mean, interval=(low, high))


def _undecided(found: Verdict, false: Difference, both: Sequence[Contender], units: float) -> Verdict:
    half, labels = (false.interval[1] - false.interval[0]) / 2, min(found.labels)
    sought = max(abs(false.difference), min(_WORTH_FINDING, half / 2))
    # A few clusters give a far wider interval than their number explains. So it is capped at twice the textbook's size.
    variance = sum(max(share, sought / 2) * (1 - share) for share in (false.first, false.other))
    needed = min(labels * (_FOR_POWER * half / sought) ** 2, 2 * variance * (1.96 * _FOR_POWER / sought) ** 2)
    more = 10 * math.ceil(max(needed, 1.5 * labels) / 10) - labels
    then = (
        f"Run both on more pairs, since they share only {units:,} units. Then"
        if labels + more > units
        else "To draw them"
    )
    text = (
        f"no clear difference: {percent(false.first)} of the units of {found.first} are false, and "
        f"{percent(false.other)} of those of {found.other}. About {more:,} more labels for each would show a "
        f"difference of {100 * sought:.1f} points. {then}: {_command(both, labels + more)}"
    )
    return found.model_copy(update={"text": text, "more_labels": more})


def _decided(found: Verdict, false: Difference, both: Sequence[Contender]) -> Verdict:
    """Evidence that says little, or only where that is easy, is seldom false. So that does not win."""
    ahead, behind = both[:: false.sign]
    ours, theirs = (false.first, false.other)[:: false.sign]
    truer = f"{percent(ours)} of its units are false, against {percent(theirs)}"
    said = (found.specific_words.first, found.specific_words.other)[:: false.sign] if found.specific_words else (0, 0)
    units = [len(each.run.manifest.unit_schema.labels) for each in (ahead, behind)]
    objections = {
        f"it wrote {ahead.written:,} pairs, against {behind.written:,}": ahead.written < _WRITES_FEWER * behind.written,
        f"it has {units[0]} unit(s), against {units[1]}": units[0] < units[1],
        f"it says less, with {said[0]:.1f} specific words for an input, against {said[1]:.1f}": (
            said[0] * (1 - ours) < _SAYS_LESS * said[1] * (1 - theirs)  # only what is true counts
        ),
    }
    if against := [text for text, holds in objections.items() if holds]:
        text = f"no winner. {ahead.name} errs less than {behind.name}: {truer}. But {', and '.join(against)}."
        return found.model_copy(update={"text": text})
    return found.model_copy(
        update={"better": ahead.name, "text": f"{ahead.name} is better than {behind.name}: {truer}."}
    )


def _command(both: Sequence[Contender], size: int) -> str:
    folders = (str(each.run.folder) for each in both)
    return shlex.join(["distill", "label", *folders, "--sample", str(size), "--to", "sheet.jsonl"])
