"""The search: for each query, the nearest candidates that are clearly less near than its positives.

The margin is NV-Retriever's (arXiv 2407.15831): a candidate that scores like a positive is often an unlabelled one.
"""

from collections.abc import Callable, Collection, Sequence
from math import isqrt

import faiss
import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]

_EXACT_UP_TO = 50_000  # candidates
_DEPTHS = (32, 512, 4096)  # how far past the wanted number a search goes, and then again for the queries that lack some
_AT_ONCE = 4096
_PROBED_LISTS = 16
_TRAINING_PER_LIST = 40


class CandidateIndex:
    def __init__(self, count: int, vectors: Callable[[Sequence[int]], Vectors]) -> None:
        """`vectors` gives the unit vectors of the candidates with these numbers."""
        self._count, width = count, vectors([0]).shape[1]
        if count <= _EXACT_UP_TO:
            self._index = faiss.IndexFlatIP(width)
        else:
            lists = 2 * isqrt(count)
            self._index = faiss.index_factory(width, f"IVF{lists},SQfp16", faiss.METRIC_INNER_PRODUCT)
            sample = np.random.RandomState(0).choice(count, _TRAINING_PER_LIST * lists, replace=False)
            self._index.train(vectors(sorted(sample.tolist())))
            self._index.nprobe = _PROBED_LISTS
        for start in range(0, count, _AT_ONCE):
            self._index.add(vectors(range(start, min(count, start + _AT_ONCE))))

    def nearest_under(
        self, queries: Vectors, ceilings: Sequence[float], barred: Sequence[Collection[int]], wanted: int
    ) -> list[list[tuple[int, float]]]:
        """For each query, (number, score) of its nearest candidates that score under its ceiling and are not barred."""
        found: list[list[tuple[int, float]]] = [[] for _ in queries]
        lacking = list(range(len(queries)))
        for depth in sorted({min(self._count, wanted + more) for more in _DEPTHS}):
            for query, scores, numbers in zip(lacking, *self._index.search(queries[lacking], depth), strict=True):
                under = np.flatnonzero((scores < ceilings[query]) & (numbers >= 0))[: wanted + len(barred[query])]
                near = zip(numbers[under].tolist(), scores[under].tolist(), strict=True)
                found[query] = [(number, score) for number, score in near if number not in barred[query]][:wanted]
            if not (lacking := [query for query in lacking if len(found[query]) < wanted]):
                break
        return found


def ceiling(positive_scores: Sequence[float], margin: float) -> float:
    """By the weakest positive. A cosine can be negative, and the ceiling is then further under 0."""
    weakest = min(positive_scores)
    return weakest - margin * abs(weakest)
