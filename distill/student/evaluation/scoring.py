"""Recall@1, the interaction, and their uncertainty. Pure."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from distill.student.evaluation.encodings import Encoding

Floats = npt.NDArray[np.floating[Any]]
Hits = npt.NDArray[np.bool_]

_RESAMPLES = 10_000
_QUERIES_AT_ONCE = 256


def vectors(encodings: Sequence[Encoding], tokens: Sequence[str]) -> Floats:
    """The mean of the tokens' states, then one L2 norm."""
    means = np.stack([np.mean([encoding.states[token] for token in tokens], axis=0) for encoding in encodings])
    unit: Floats = means / np.linalg.norm(means, axis=1, keepdims=True).clip(min=1e-12)
    return unit


def hits(
    queries: Floats,
    candidates: Floats,
    positives: Sequence[int],
    pools: Sequence[Any] | None,
    also_right: Sequence[Sequence[int]] = (),
) -> Hits:
    """Whether one of each query's positives scores above all else in its pool. A tie is a miss."""
    # A matrix product may round equal vectors differently, and so break their tie. Each is scored once.
    distinct, places = np.unique(candidates, axis=0, return_inverse=True)
    columns, places = distinct.astype(np.float64).T, places.ravel()
    found = np.zeros(len(queries), bool)
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        for number, scores in enumerate((queries[start : start + _QUERIES_AT_ONCE] @ columns)[:, places], start):
            pool = np.arange(len(scores)) if pools is None else pools[number]
            right = [positives[number], *(also_right[number] if also_right else ())]
            found[number] = np.all(scores[pool[~np.isin(pool, right)]] < scores[right].max())
    return found


def interaction(cells: Mapping[str, Any]) -> Any:
    """(semantic-boundary - mixed-boundary) - (semantic-distributed - mixed-distributed), of numbers or of arrays."""
    at_boundary = cells["semantic-boundary"] - cells["mixed-boundary"]
    return at_boundary - (cells["semantic-distributed"] - cells["mixed-distributed"])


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


def order_variety(texts: Iterable[str], labels: Sequence[str], tokens: Sequence[str]) -> dict[str, Any]:
    """How varied the orders of the labels are, over the texts that hold each label once."""
    orders: Counter[tuple[str, ...]] = Counter()
    marks = [f"[{label}]" for label in labels]
    for text in texts:
        for token in tokens:  # Distributed puts them anywhere, even inside a label
            text = text.replace(token, "")
        if all(text.count(mark) == 1 for mark in marks):
            orders[tuple(sorted(marks, key=text.index))] += 1
    total = orders.total()
    bits = sum(count / total * math.log2(total / count) for count in orders.values()) if total else None
    return {"texts": total, "distinct": len(orders), "entropy_bits": bits}
