"""Recall@k among vectors, where a query may have several right answers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill.encoders.stored import unit
from distill.student.evaluation.scoring import bootstrap

_AT_ONCE = 256


def ranks(
    queries: NDArray[np.float32],
    candidates: NDArray[np.float32],
    right: Sequence[list[int]],
    left_out: Sequence[int] = (),
) -> NDArray[np.int64]:
    """For each query, from 1, the rank of its best right answer. A wrong one that ties with it comes first.

    `right` has the numbers of each query's right answers, and `left_out` that of one candidate which it does not rank.
    """
    columns, found = unit(candidates).T.astype(np.float64), np.ones(len(queries), np.int64)
    for start in range(0, len(queries), _AT_ONCE):
        for number, scores in enumerate((unit(queries[start : start + _AT_ONCE]) @ columns).round(9), start):
            best = scores[right[number]].max()
            scores[[*right[number], *(left_out[number : number + 1])]] = -np.inf
            found[number] += (scores >= best).sum()
    return found


def members(groups: Sequence[Any]) -> list[list[int]]:
    """For each place, all the places of its group."""
    places = defaultdict(list)
    for place, group in enumerate(groups):
        places[group].append(place)
    return [places[group] for group in groups]


def estimate(hits: Sequence[float] | NDArray[Any]) -> dict[str, Any]:
    values = np.asarray(hits, np.float64)
    return {"value": float(values.mean()), "interval": bootstrap([values]), "queries": len(values)}
