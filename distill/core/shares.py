"""Showing figures: a share's 95% interval, percentages, and tables for a terminal."""

import math
from collections.abc import Sequence

_Z = 1.959964  # 95%


def wilson(hits: int, total: int) -> tuple[float, float]:
    if not total:
        return 0.0, 1.0
    centre = (hits + _Z**2 / 2) / (total + _Z**2)
    half = _Z * math.sqrt(hits * (total - hits) / total + _Z**2 / 4) / (total + _Z**2)
    return round(max(0.0, centre - half), 6), round(min(1.0, centre + half), 6)


def percent(hits: float | None, total: float = 1) -> str:
    """A share near 0% or 100% is not rounded to it, since that would hide the one pair that was lost."""
    if hits is None or not total:
        return "–"
    share = hits / total
    return ">99.9%" if 0.9995 <= share < 1 else "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a table for a terminal: names to the left, and figures to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, figures, widths)]).rstrip() for name, *figures in rows]
