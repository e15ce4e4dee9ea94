"""A mean over queries, with its 95% interval and its spread over seeds.

Queries that share an image or a right answer succeed or fail together, so an interval counts groups of them.
"""

from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from distill.core.shares import wilson


class Queries(NamedTuple):
    groups: Sequence[int]
    """Of each query. Groups are independent of each other."""
    tasks: Sequence[int] | None = None
    """Of each query, from 0. All tasks weigh the same."""


def linked(things: Iterable[Iterable[Hashable]]) -> list[int]:
    """A group for each query, from the things that it involves. Sharing one, even by way of others, joins two."""
    from scipy.cluster.hierarchy import DisjointSet

    joined, first, count = DisjointSet(), dict[Hashable, int](), 0
    for count, own in enumerate(things, 1):
        joined.add(count)
        for thing in own:
            joined.merge(first.setdefault(thing, count), count)
    return [joined[number] for number in range(1, count + 1)]


def estimate(values: ArrayLike, queries: Queries, is_difference: bool = False) -> dict[str, Any]:
    """`values` has one for each query, from 0 to 1 unless they are differences. Or a row of those for each seed."""
    rows = np.atleast_2d(np.asarray(values, np.float64))
    tasks = np.zeros(rows.shape[1], np.int64) if queries.tasks is None else np.asarray(queries.tasks)
    sizes, groups = np.bincount(tasks), np.unique(queries.groups, return_inverse=True)[1]
    weights, each = 1 / (len(sizes) * sizes[tasks]), rows.mean(axis=0)
    by_seed = over_seeds([fmean(np.bincount(tasks, row) / sizes) for row in rows])
    errors = np.bincount(groups, weights * (each - (np.bincount(tasks, each) / sizes)[tasks]))
    shares = np.bincount(groups, weights)
    errors = errors / (1 - np.minimum(shares * len(sizes), 0.5))  # a large group pulls its task's mean its way
    interval = _interval(by_seed["value"], errors, shares, weights, is_difference)
    found = {"value": by_seed["value"], "interval": interval, "queries": len(each), "independent": len(errors)}
    return found | (by_seed if np.ndim(values) == 2 else {})


def over_seeds(values: list[float]) -> dict[str, Any]:
    return {"value": fmean(values), "by_seed": values, "seed_sd": stdev(values) if len(values) > 1 else None}


def _interval(
    mean: float, errors: NDArray[Any], shares: NDArray[Any], weights: NDArray[Any], is_difference: bool
) -> tuple[float, float] | None:
    """From each group's summed error and share of the mean, as survey statistics has it for a sample of clusters.

    The variance also counts one imagined group at each extreme. Or a sample in which all agree would seem certain.
    """
    from scipy.stats import t

    typical = float(shares @ shares)  # a typical group's share
    if is_difference and len(shares) < 2:
        return None
    extremes = (-1 - mean, 1 - mean) if is_difference else (-mean, 1 - mean)
    variance = errors @ errors + sum((typical * end) ** 2 for end in extremes)
    half = float(t.ppf(0.975, max(1, 1 / typical - 1)) * np.sqrt(variance))
    if is_difference:
        return mean - half, mean + half
    # Wilson's interval, for as many independent queries as would give that width (Korn and Graubard, 1998).
    centre = (mean + typical) / (1 + 2 * typical)
    worth = centre * (1 - centre) * (1.96 * (1 + 2 * typical) / half) ** 2
    size = round(float(np.clip(worth, 1 / typical, 1 / (weights @ weights))))
    return wilson(mean * size, size)  # type: ignore[arg-type]
