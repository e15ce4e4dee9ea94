"""Support summed up over inputs: by unit, by kind of input, and by subset."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from distill.core.judge_settings import THRESHOLD, JudgeRecord
from distill.core.settings import FrozenModel
from distill.core.shares import wilson
from distill.core.teacher_settings import TeacherConfig
from distill.store.run import ResolvedInput


class SupportRate(FrozenModel):
    scored: int
    unsupported: int
    unsupported_rate: float | None
    interval: tuple[float, float]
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

    def rate(self) -> SupportRate:
        scored = self.scored
        return SupportRate(
            scored=scored,
            unsupported=self.unsupported,
            unsupported_rate=round(self.unsupported / scored, 6) if scored else None,
            interval=wilson(self.unsupported, scored),
            mean_support=round(self.total / scored, 4) if scored else None,
        )


class SupportFigures:
    def __init__(self, labels: Sequence[str]) -> None:
        self._inputs, self._unscored = _Tally(), 0
        self._units = {label: _Tally() for label in labels}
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

    def report(self, judge: JudgeRecord, teacher: TeacherConfig | None) -> SupportReport:
        return SupportReport(
            judge=judge.name,
            calibrated=self._kinds.keys() <= judge.scales.keys(),
            judge_is_teacher=judge.is_model_of(teacher),
            inputs=self._inputs.rate(),
            unscored_inputs=self._unscored,
            units=_rates(self._units),
            kinds=_rates(self._kinds),
            subsets=_rates(self._subsets),
        )


def _rates(tallies: Mapping[str, _Tally]) -> dict[str, SupportRate]:
    return {name: tally.rate() for name, tally in tallies.items()}
