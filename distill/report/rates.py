"""Well-formed and usable rates, with their intervals."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from distill.evidence.reply import Fault

_Z = 1.959964  # 95%


@dataclass(slots=True)
class Item:
    """One target, judged."""

    index: int
    subset: str | None
    side: str | None
    well_formed: bool | None
    faults: Sequence[Fault]
    text_overlap: float | None = None


def wilson(hits: int, total: int) -> tuple[float, float]:
    if not total:
        return 0.0, 1.0
    centre = (hits + _Z**2 / 2) / (total + _Z**2)
    half = _Z * math.sqrt(hits * (total - hits) / total + _Z**2 / 4) / (total + _Z**2)
    return round(max(0.0, centre - half), 6), round(min(1.0, centre + half), 6)


def percent(hits: float | None, total: float = 1) -> str:
    """Never rounded to all or nothing, which would hide the one pair that was lost."""
    if hits is None or not total:
        return "–"
    share = hits / total
    return ">99.9%" if 0.9995 <= share < 1 else "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


class _Counts:
    def __init__(self) -> None:
        self.total = self.usable = self.with_form = self.well_formed = 0
        self.reasons: Counter[str] = Counter()

    def add(self, item: Item) -> None:
        self.total += 1
        self.usable += not item.faults
        self.with_form += item.well_formed is not None
        self.well_formed += bool(item.well_formed)
        for fault in item.faults:
            self.reasons[fault.reason] += 1

    def as_json(self) -> dict[str, Any]:
        return {
            "total": self.total,
            "well_formed": self.well_formed if self.with_form else None,
            "well_formed_of": self.with_form,
            "well_formed_interval": wilson(self.well_formed, self.with_form) if self.with_form else None,
            "usable": self.usable,
            "usable_interval": wilson(self.usable, self.total),
            "reasons": dict(self.reasons.most_common()),
        }


class Rates:
    def __init__(self) -> None:
        self._all = _Counts()
        self._subsets: defaultdict[str, _Counts] = defaultdict(_Counts)
        self._sides: defaultdict[str, _Counts] = defaultdict(_Counts)
        self._overlap, self._text_only = 0.0, 0

    def add(self, item: Item) -> None:
        self._all.add(item)
        if item.subset:
            self._subsets[item.subset].add(item)
        if item.side:
            self._sides[item.side].add(item)
        if item.text_overlap is not None:
            self._overlap += item.text_overlap
            self._text_only += 1

    def as_json(self) -> dict[str, Any]:
        return {
            **self._all.as_json(),
            "text_overlap": round(self._overlap / self._text_only, 4) if self._text_only else None,
            "subsets": {name: counts.as_json() for name, counts in self._subsets.items()},
            "sides": {name: counts.as_json() for name, counts in self._sides.items()},
        }
