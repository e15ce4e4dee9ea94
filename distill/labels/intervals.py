"""95% intervals for a share of false units, and for the difference of two. Errors about one image go together.

Each estimate of variance includes two imagined clusters, one all false and one all true. Without them, a sample that
happens to hold no false unit would claim to be certain.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple


class Observed(NamedTuple):
    cluster: str
    weight: float
    false: float
    """The share of its labellers that call it false."""


def false_share(units: Sequence[Observed]) -> float:
    return sum(unit.weight * unit.false for unit in units) / sum(unit.weight for unit in units)


def share_interval(units: Sequence[Observed]) -> tuple[float, float]:
    """Clopper and Pearson's, for as many independent labels as these are worth (Korn and Graubard, 1998)."""
    from scipy.special import betaincinv

    share, errors = _errors(units)
    real = len(errors) - 2
    worth = min(len(units), share * (1 - share) / sum(error**2 for error in errors.values()) * real / len(errors))
    false = worth * false_share(units)
    low = betaincinv(false, worth - false + 1, 0.025) if false > 0 else 0
    high = betaincinv(false + 1, worth - false, 0.975) if false < worth else 1
    return round(float(low), 6), round(float(high), 6)


def difference_interval(first: Sequence[Observed], other: Sequence[Observed]) -> tuple[float, float]:
    """Of the other's share less the first's, paired by cluster. It is Bonett and Price's (2012), with Student's t.

    A sample with few false units understates its own variance, and so tends to end too near 0. So the end that is far
    from 0 gets half a cluster more, and the near end needs only small imagined clusters.
    """
    from scipy.special import stdtrit

    clusters = sorted({unit.cluster for unit in (*first, *other)})
    t, seen = float(stdtrit(max(1, len(clusters) - 1), 0.975)), false_share(other) - false_share(first)

    def end(side: int) -> float:
        is_far = side * seen >= 0
        size = 1 if is_far else min(1, math.sqrt(2 * len(clusters) / (len(first) + len(other))))
        (ours, our_errors), (theirs, their_errors) = _errors(first, "+-", size), _errors(other, "-+", size)
        variance = sum((their_errors[name] - our_errors[name]) ** 2 for name in (*clusters, "+", "-"))
        reach = side * (theirs - ours) + t * math.sqrt(variance) + is_far * 0.5 / len(clusters)
        return round(side * min(1, max(reach, side * seen)), 6)

    return end(-1), end(1)


def _errors(units: Sequence[Observed], imagined: str = "+-", size: float = 1) -> tuple[float, defaultdict[str, float]]:
    """The share, and each cluster's part in its error. Of the imagined clusters, the first is false."""
    weight = size * sum(unit.weight for unit in units) / len({unit.cluster for unit in units})
    units = [*units, Observed(imagined[0], weight, 1), Observed(imagined[1], weight, 0)]
    share, total = false_share(units), sum(unit.weight for unit in units)
    errors: defaultdict[str, float] = defaultdict(float)
    for unit in units:
        errors[unit.cluster] += unit.weight * (unit.false - share) / total
    return share, errors
