"""Support summed up over inputs: by unit, by kind of input, and by subset."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from distill.core.judge_settings import THRESHOLD, JudgeRecord
from distill.core.settings import FrozenModel
from distill.core.shares import wilson
from distill.judge.checking import Measurement, measured, why_no_rates
from distill.labels.counting import Counted
from distill.store.run import ResolvedInput, Run


class SupportRate(FrozenModel):
    """The judge's opinion, and no rate of false units. All but the count are None where the report says `withheld`."""

    scored: int
    unsupported: int | None
    unsupported_rate: float | None
    interval: tuple[float, float] | None
    """Of that rate, at 95%."""
    mean_support: float | None


class SupportReport(FrozenModel):
    judge: str
    calibrated: bool
    judge_is_teacher: bool
    inputs: SupportRate
    """An input is as well supported as its weakest unit. `kinds` and `subsets` count inputs too."""
    unscored_inputs: int
    units: dict[str, SupportRate]
    """By label. Empty units are not scored."""
    kinds: dict[str, SupportRate]
    subsets: dict[str, SupportRate]
    withheld: str | None
    """Why the scores are not summed up."""
    on_labels: dict[str, Measurement]
    """How the judge does on the run's randomly drawn labels: under "all", and by kind."""
    new_scores: int | None = None
    """The claims that this command has paid for."""


@dataclass(slots=True)
class _Tally:
    scored: int = 0
    unsupported: int = 0
    total: float = 0

    def add(self, support: float) -> None:
        self.scored += 1
        self.unsupported += support < THRESHOLD
        self.total += support

    def rate(self, withheld: bool) -> SupportRate:
        scored = self.scored
        if withheld:
            return SupportRate(scored=scored, unsupported=None, unsupported_rate=None, interval=None, mean_support=None)
        return SupportRate(
            scored=scored,
            unsupported=self.unsupported,
            unsupported_rate=round(self.unsupported / scored, 6) if scored else None,
            interval=wilson(self.unsupported, scored),
            mean_support=round(self.total / scored, 4) if scored else None,
        )


class SupportFigures:
    def __init__(self, run: Run) -> None:
        self._run, self._inputs, self._unscored = run, _Tally(), 0
        self._units = {label: _Tally() for label in run.manifest.unit_schema.labels}
        self._kinds: defaultdict[str, _Tally] = defaultdict(_Tally)
        self._subsets: defaultdict[str, _Tally] = defaultdict(_Tally)

    def add(self, subset: str, side: ResolvedInput) -> None:
        """Give each distinct input once."""
        if not (support := side.ruling.support):
            self._unscored += side.outcome.status == "usable"
            return
        for tally in (self._inputs, self._kinds[side.input.kind], self._subsets[subset]):
            tally.add(support.weakest)
        for tally, of_unit in zip(self._units.values(), support.units, strict=True):
            if of_unit is not None:
                tally.add(of_unit)

    def report(self, judge: JudgeRecord, counted: Counted) -> SupportReport:
        withheld = why_no_rates(self._run, self._kinds)

        def rates(tallies: Mapping[str, _Tally]) -> dict[str, SupportRate]:
            return {name: tally.rate(bool(withheld)) for name, tally in tallies.items()}

        return SupportReport(
            judge=judge.name,
            calibrated=self._kinds.keys() <= judge.scales.keys(),
            judge_is_teacher=judge.is_model_of(self._run.manifest.teacher),
            inputs=self._inputs.rate(bool(withheld)),
            unscored_inputs=self._unscored,
            units=rates(self._units),
            kinds=rates(self._kinds),
            subsets=rates(self._subsets),
            withheld=withheld,
            on_labels=measured(self._run, counted),
        )
