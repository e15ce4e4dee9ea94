"""Whether a sample of permutations is uniform."""

import math
from collections import Counter
from collections.abc import Mapping
from statistics import NormalDist

_PER_CELL = 5  # the fewest expected counts for which the chi-squared test holds


def uniformity_p(orders: Mapping[tuple[int, ...], int], k: int, allow_identity: bool) -> float | None:
    """The p-value of a chi-squared test over whole orders, or, with too few for that, over their first spans.

    None where there are too few even for that.
    """
    total, possible = sum(orders.values()), math.factorial(k) - (not allow_identity)
    if possible < 2:
        return None
    if total >= _PER_CELL * possible:
        statistic = sum(count**2 for count in orders.values()) * possible / total - total
        return _tail(statistic, possible - 1)
    if total < _PER_CELL * k:
        return None
    firsts: Counter[int] = Counter()
    for order, count in orders.items():
        firsts[order[0]] += count
    ways = [math.factorial(k - 1) - (first == 0 and not allow_identity) for first in range(k)]
    expected = [total * way / possible for way in ways]
    return _tail(sum((firsts[first] - mean) ** 2 / mean for first, mean in enumerate(expected)), k - 1)


def _tail(statistic: float, freedom: int) -> float:
    """Wilson and Hilferty's approximation: the cube root of a chi-squared variable is nearly normal."""
    variance = 2 / (9 * freedom)
    return 1 - NormalDist(1 - variance, math.sqrt(variance)).cdf(math.cbrt(max(statistic, 0) / freedom))
