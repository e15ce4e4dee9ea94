"""Where a query's right answer ranks. Recall@k is the share of queries whose rank is at most k."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill.core.errors import UsageError

Floats = NDArray[np.floating[Any]]

_AT_ONCE = 256  # queries
_ROUNDING = 1e-9  # equal scores that were summed in another order are still a tie


def rank(scores: Floats, right: Sequence[int], pool: Any = slice(None)) -> int:
    """From 1, that of the best `right` candidate among those of the `pool`. A wrong one that ties comes first."""
    ahead = scores >= scores[list(right)].max() - _ROUNDING
    ahead[list(right)] = False
    return 1 + int(ahead[pool].sum())


def ranks(
    queries: Floats,
    candidates: Floats,
    right: Sequence[Sequence[int]],
    pools: Sequence[Any] | None = None,
    but: Sequence[int] = (),
) -> NDArray[np.int64]:
    """For each query, by cosine. `but` has for each one candidate that it does not rank: itself."""
    if not (np.isfinite(queries).all() and np.isfinite(candidates).all()):
        raise UsageError("The model gives vectors that are not finite, so it has no recall.")
    columns, found = unit(candidates.astype(np.float64)).T, np.ones(len(queries), np.int64)
    for start in range(0, len(queries), _AT_ONCE):
        for number, scores in enumerate(unit(queries[start : start + _AT_ONCE].astype(np.float64)) @ columns, start):
            scores[list(but[number : number + 1])] = -np.inf
            found[number] = rank(scores, right[number], slice(None) if pools is None else pools[number])
    return found


def unit(vectors: NDArray[Any]) -> NDArray[Any]:
    scaled: NDArray[Any] = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)
    return scaled


def members(groups: Sequence[Hashable]) -> list[list[int]]:
    """For each place, all the places of its group."""
    places = defaultdict(list)
    for place, group in enumerate(groups):
        places[group].append(place)
    return [places[group] for group in groups]
