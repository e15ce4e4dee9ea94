"""A student's vectors, the interaction of a study, and the variety of its orders."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from distill.metrics.recall import Floats, unit
from distill.student.generations import Generation


def vectors(generations: Iterable[Generation], tokens: Sequence[str]) -> Floats:
    """The mean of the tokens' states, then one L2 norm."""
    return unit(np.stack([np.mean([each.states[token] for token in tokens], axis=0) for each in generations]))


def interaction(cells: Mapping[str, Any]) -> Any:
    """(semantic-boundary - mixed-boundary) - (semantic-distributed - mixed-distributed), of numbers or of arrays."""
    at_boundary = cells["semantic-boundary"] - cells["mixed-boundary"]
    return at_boundary - (cells["semantic-distributed"] - cells["mixed-distributed"])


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
