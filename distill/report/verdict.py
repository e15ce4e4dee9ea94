"""The verdict of a comparison: which of two runs has the better evidence, input by input."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from distill.core.judge_settings import THRESHOLD
from distill.core.settings import FrozenModel
from distill.core.shares import mean_interval
from distill.judge.alarm import words
from distill.judge.stage import sample_order
from distill.report.samples import LowestIds
from distill.store.run import ResolvedPair, Run
from distill.store.scores import subject_of

_SAMPLE_INPUTS = 20_000
_LEAST_INPUTS = 5
_SAYS_LESS = 0.9  # of the other run's specific words


class _Scored(NamedTuple):
    key: str
    support: float
    tokens: int
    units: Sequence[str]
    supported_units: Sequence[str]


class _Measures(NamedTuple):
    support: float
    specific_words: float
    tokens: float


class ScoredInputs:
    """A sample of one run's scored inputs. Every run takes the same ones, where it has scored them."""

    def __init__(self) -> None:
        self._sample: LowestIds[_Scored] = LowestIds(_SAMPLE_INPUTS)

    def add(self, resolved: ResolvedPair) -> None:
        for side in resolved.inputs:
            if (support := side.ruling.support) and not side.repeated:
                subject, scored = subject_of(side.input), zip(side.units, support.units, strict=True)
                supported = [text for text, of_unit in scored if of_unit is None or of_unit >= THRESHOLD]
                tokens = sum(paid.reply.completion_tokens for paid in side.history.paid)
                found = _Scored(f"{subject} {side.role}", support.weakest, tokens, side.units, tuple(supported))
                self._sample.offer(sample_order(subject), found)

    def measures(self) -> dict[str, _Measures]:
        """A specific word is one in a supported unit that at most half of the run's targets have."""
        sample = list(self._sample)
        targets_with = Counter(word for scored in sample for word in set(words(scored.units)))

        def specific_words(scored: _Scored) -> int:
            return sum(2 * targets_with[word] <= len(sample) for word in set(words(scored.supported_units)))

        return {scored.key: _Measures(scored.support, specific_words(scored), scored.tokens) for scored in sample}


class Difference(FrozenModel):
    """The mean for an input in each run, and the mean of the other run less the first."""

    first: float
    other: float
    difference: float
    interval: tuple[float, float]

    @property
    def sign(self) -> int:
        """0 unless the interval leaves out 0."""
        return (self.interval[0] > 0) - (self.interval[1] < 0)

    def text(self, form: str, sign: int = 1) -> str:
        low, high = sorted(sign * end + 0.0 for end in self.interval)
        return f"{sign * self.difference:+{form}} ({low:+{form}} to {high:+{form}})"


class Verdict(FrozenModel):
    first: str
    other: str
    text: str
    better: str | None = None
    inputs: int = 0
    support: Difference | None = None
    specific_words: Difference | None = None
    tokens: Difference | None = None
    notes: list[str] = []

    def short(self) -> str:
        """Of the other run, against the first."""
        if self.better:
            return "better" if self.better == self.other else "worse"
        return "none" if not self.support else "no winner" if self.support.sign else "no clear difference"

    def measures(self) -> tuple[tuple[str, Difference | None, str], ...]:
        """Each with its name and its number format."""
        return (
            ("support of the weakest unit", self.support, ".3f"),
            ("specific words, supported", self.specific_words, ".1f"),
            ("generated tokens", self.tokens, ",.1f"),
        )

    def rows(self) -> list[tuple[str, str, str, str]]:
        return [(name, f"{d.first:{f}}", f"{d.other:{f}}", d.text(f)) for name, d, f in self.measures() if d]


def verdict(names: Sequence[str], runs: Sequence[Run], inputs: Sequence[ScoredInputs]) -> Verdict:
    """Each argument has two items: the first run's, and the other's."""
    first, other = (scored.measures() for scored in inputs)
    shared = sorted(first.keys() & other.keys())
    if why_not := _why_no_verdict(dict(zip(names, runs, strict=True)), len(shared)):
        return Verdict(first=names[0], other=names[1], text=f"none yet. {why_not}")
    support, specific, tokens = (
        _difference([first[key][at] for key in shared], [other[key][at] for key in shared])
        for at in range(len(_Measures._fields))
    )
    better, text = _in_words(names, support, specific, tokens)
    return Verdict(
        first=names[0],
        other=names[1],
        text=text,
        better=better,
        inputs=len(shared),
        support=support,
        specific_words=specific,
        tokens=tokens if tokens.first and tokens.other else None,  # imported targets have no cost
        notes=[note for name, run in zip(names, runs, strict=True) for note in _biases(name, run)],
    )


def _why_no_verdict(runs: Mapping[str, Run], shared_inputs: int) -> str | None:
    if unscored := [name for name, run in runs.items() if not run.scoring]:
        return f"Form cannot tell which evidence is truer. Run `distill verify` on {' and on '.join(unscored)}."
    one, another = (run.scoring and run.scoring.judge for run in runs.values())
    if one != another:
        return "The runs have different judges or calibrations. Run `distill verify` on both with the same one."
    if shared_inputs < _LEAST_INPUTS:
        return f"It takes {_LEAST_INPUTS} inputs that have scores in both runs, and there are {shared_inputs}."
    return None


def _difference(first: Sequence[float], other: Sequence[float]) -> Difference:
    paired = [theirs - ours for ours, theirs in zip(first, other, strict=True)]
    figures = (fmean(first), fmean(other), fmean(paired), *mean_interval(paired))
    of_first, of_other, mean, low, high = (round(figure, 4) for figure in figures)
    return Difference(first=of_first, other=of_other, difference=mean, interval=(low, high))


def _in_words(
    names: Sequence[str], support: Difference, specific: Difference, tokens: Difference
) -> tuple[str | None, str]:
    if not (sign := support.sign):
        return None, f"no clear difference in support between {names[0]} and {names[1]}: {support.text('.3f')}."
    ahead, behind = names[::-sign]
    ours, theirs = (specific.first, specific.other)[::-sign]
    gain = f"its support differs by {support.text('.3f', sign)}"
    if specific.sign == -sign and ours < _SAYS_LESS * theirs:
        less = f"{ours:.1f} specific words for an input, against {theirs:.1f}"
        return None, f"no winner. {ahead} is safer than {behind}, as {gain}; but it says less, with {less}."
    cost = f", and its tokens for an input by {tokens.text(',.1f', sign)}" if tokens.first and tokens.other else ""
    return ahead, f"{ahead} is better than {behind}: {gain}{cost}."


def _biases(name: str, run: Run) -> list[str]:
    if not run.scoring:
        return []
    judge, revision = run.scoring.judge, run.spec.revision
    biases = {
        f"The judge is the model that wrote {name}, and may favour it.": judge.is_model_of(run.manifest.teacher),
        f"This judge also chose among the attempts of {name}, which favours it.": (
            revision and revision.judge.id == judge.id
        ),
    }
    return [note for note, holds in biases.items() if holds]
