"""Where a query's right answers rank. Recall@k is the share of queries that have one among their first k."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill.core.errors import UsageError

Floats = NDArray[np.floating[Any]]

RECALLS = {f"recall_at_{k}": k for k in (1, 5, 10)}
MEASURES = (*RECALLS, "ndcg_at_5")

_DISCOUNTS = 1 / np.log2(np.arange(5) + 2)  # of a right answer at each of the first ranks
_AT_ONCE = 256  # queries
_ROUNDING = 1e-9  # equal scores that were summed in another order are still a tie


def rank(scores: Floats, right: Sequence[int], pool: Any = slice(None)) -> int:
    """From 1, that of the best `right` candidate among those of the `pool`. A wrong one that ties comes first."""
    return int(_best_ranks(scores, right, pool)[0])


def measures(
    queries: Floats,
    candidates: Floats,
    right: Sequence[Sequence[int]],
    pools: Sequence[Any] | None = None,
    but: Sequence[int] = (),
    gains: Sequence[Sequence[float]] | None = None,
) -> dict[str, Floats]:
    """The recalls and nDCG of each query, by cosine. `but` has for each one candidate that it does not rank: itself.

    `gains` has the worth of each right candidate, which counts linearly.
    """
    first, ndcg = np.empty(len(queries)), np.empty(len(queries))
    for number, scores in enumerate(_cosines(queries, candidates)):
        scores[list(but[number : number + 1])] = -np.inf
        found = _best_ranks(scores, right[number], slice(None) if pools is None else pools[number])
        first[number] = found[0]
        worth = np.asarray(gains[number], float) if gains else np.ones(len(found))
        ranked = worth[np.lexsort((worth, -scores[list(right[number])]))][: len(found)] if gains else worth
        counts, ideal = found <= len(_DISCOUNTS), np.sort(worth)[::-1][: len(found)]
        ndcg[number] = ranked[counts] @ _DISCOUNTS[found[counts] - 1] / (ideal @ _DISCOUNTS[: len(found)])
    return {name: 1.0 * (first <= k) for name, k in RECALLS.items()} | {"ndcg_at_5": ndcg}


def _cosines(queries: Floats, candidates: Floats) -> Iterator[Floats]:
    require_finite(queries)
    require_finite(candidates)
    columns = unit(candidates.astype(np.float64)).T
    for start in range(0, len(queries), _AT_ONCE):
        yield from unit(queries[start : start + _AT_ONCE].astype(np.float64)) @ columns


def _best_ranks(scores: Floats, right: Sequence[int], pool: Any) -> NDArray[np.int64]:
    """Of the right candidates that can count for nDCG."""
    own, wrong = sorted(set(right)), scores.copy()
    best, wrong[own] = np.sort(scores[own])[::-1][: len(_DISCOUNTS)], -np.inf
    found: NDArray[np.int64] = (wrong[pool] >= best[:, None] - _ROUNDING).sum(axis=1) + np.arange(1, len(best) + 1)
    return found


def require_finite(vectors: NDArray[Any], what: str = "The model's vectors", advice: str = "") -> None:
    if not np.isfinite(vectors).all():
        raise UsageError(f"{what} are not finite. {advice}".strip())


def unit(vectors: NDArray[Any]) -> NDArray[Any]:
    scaled: NDArray[Any] = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)
    return scaled
