"""Recall@k among vectors, where a query may have several right answers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill.encoders.stored import unit
from distill.student.evaluation.scoring import bootstrap


def ranks(
    queries: NDArray[np.float32],
    candidates: NDArray[np.float32],
    is_right: NDArray[np.bool_],
    is_left_out: NDArray[np.bool_] | None = None,
) -> NDArray[np.int64]:
    """For each query, from 1, the rank of its best right answer. A wrong one that ties with it comes first."""
    scores = (unit(queries).astype(np.float64) @ unit(candidates).T.astype(np.float64)).round(9)
    if is_left_out is not None:
        scores[is_left_out] = -np.inf
    best = np.where(is_right, scores, -np.inf).max(axis=1, keepdims=True)
    found: NDArray[np.int64] = 1 + ((scores >= best) & ~is_right).sum(axis=1)
    return found


def estimate(hits: Sequence[float] | NDArray[Any]) -> dict[str, Any]:
    values = np.asarray(hits, np.float64)
    return {"value": float(values.mean()), "interval": bootstrap([values]), "queries": len(values)}
