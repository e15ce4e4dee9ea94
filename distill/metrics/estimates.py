"""A mean over queries, with its interval and its spread over seeds."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from distill.metrics.recall import Floats

_RESAMPLES = 10_000


def estimate(*tasks: ArrayLike) -> dict[str, Any]:
    """Each task has a value for each query, or a row of those for each seed. All tasks weigh the same."""
    rows = [np.atleast_2d(np.asarray(task, np.float64)) for task in tasks]
    by_seed = over_seeds(np.mean([task.mean(axis=1) for task in rows], axis=0).tolist())
    found = {"value": by_seed["value"], "interval": bootstrap([task.mean(axis=0) for task in rows])}
    return found | {"queries": sum(task.shape[1] for task in rows)} | (by_seed if np.ndim(tasks[0]) == 2 else {})


def over_seeds(values: list[float]) -> dict[str, Any]:
    return {"value": fmean(values), "by_seed": values, "seed_sd": stdev(values) if len(values) > 1 else None}


def bootstrap(tasks: Sequence[Floats]) -> tuple[float, float] | None:
    """The 95% interval of the mean over tasks of each task's mean, from drawing its queries anew.

    None where all draws agree, which shows too few queries rather than certainty.
    """
    random = np.random.RandomState(0)
    means = []
    for task in tasks:
        values, counts = np.unique(task, return_counts=True)
        means.append(random.multinomial(len(task), counts / len(task), _RESAMPLES) @ values / len(task))
    low, high = np.quantile(np.mean(means, axis=0), (0.025, 0.975))
    return (float(low), float(high)) if low < high else None
