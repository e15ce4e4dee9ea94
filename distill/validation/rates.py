"""The result of `validate`: well-formed and usable rates, with their intervals."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from distill.core.records import Fault
from distill.core.settings import FrozenModel
from distill.core.shares import wilson
from distill.shards.summary import InputCounts
from distill.shards.variant_folder import FirstTries
from distill.validation.audit import Audit


@dataclass(slots=True)
class CheckedTarget:
    index: int
    subset: str | None
    side: str | None
    well_formed: bool | None
    faults: Sequence[Fault]
    text_overlap: float | None = None
    is_pending: bool = False
    """Its repair is unfinished, so only its first try counts. Leaving that out would flatter the teacher."""


class Rates(FrozenModel):
    total: int
    well_formed: int | None
    well_formed_of: int
    """The targets that have a form to check. One that was asked for unit by unit has none."""
    well_formed_interval: tuple[float, float] | None
    usable: int
    usable_interval: tuple[float, float]
    reasons: dict[str, int]


class Validation(Rates):
    counted: Literal["inputs", "targets"] = "targets"
    """A run's inputs, whose `well_formed` is the teacher's first try; or targets, as a file or a build holds them."""
    teacher_first_tries: FirstTries | None = None
    teacher_well_formed_rate: float | None = None
    text_overlap: float | None
    subsets: dict[str, Rates]
    sides: dict[str, Rates]
    inputs: InputCounts | None = None
    """Of a run."""
    audit: Audit | None = None
    """Of a run or of shards."""


class _Counters:
    def __init__(self) -> None:
        self.total = self.usable = self.with_form = self.well_formed = 0
        self.reasons: Counter[str] = Counter()

    def add(self, target: CheckedTarget) -> None:
        self.total += not target.is_pending
        self.usable += not (target.faults or target.is_pending)
        self.with_form += target.well_formed is not None
        self.well_formed += bool(target.well_formed)
        for fault in target.faults:
            self.reasons[fault.reason] += 1

    def rates(self) -> Rates:
        return Rates(
            total=self.total,
            well_formed=self.well_formed if self.with_form else None,
            well_formed_of=self.with_form,
            well_formed_interval=wilson(self.well_formed, self.with_form) if self.with_form else None,
            usable=self.usable,
            usable_interval=wilson(self.usable, self.total),
            reasons=dict(self.reasons.most_common()),
        )


def count_rates(targets: Iterable[CheckedTarget]) -> Validation:
    whole, subsets, sides = _Counters(), defaultdict[str, _Counters](_Counters), defaultdict[str, _Counters](_Counters)
    overlap, text_only = 0.0, 0
    for target in targets:
        whole.add(target)
        if target.subset:
            subsets[target.subset].add(target)
        if target.side:
            sides[target.side].add(target)
        if target.text_overlap is not None:
            overlap, text_only = overlap + target.text_overlap, text_only + 1
    return Validation(
        **dict(whole.rates()),
        text_overlap=round(overlap / text_only, 4) if text_only else None,
        subsets={name: counters.rates() for name, counters in subsets.items()},
        sides={name: counters.rates() for name, counters in sides.items()},
    )
