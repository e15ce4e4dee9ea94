"""Sampling a stream of pairs. A pair's id is a hash, so taking the lowest ids is a random draw that never changes."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Generic, TypeVar

T = TypeVar("T")


class LowestIds(Generic[T]):
    def __init__(self, size: int) -> None:
        self._size = size
        self._heap: list[tuple[int, T]] = []

    def offer(self, pair_id: str, item: T) -> None:
        push = heapq.heappush if len(self._heap) < self._size else heapq.heappushpop
        push(self._heap, (-int(pair_id, 16), item))

    def __iter__(self) -> Iterator[T]:
        return (item for _, item in sorted(self._heap, reverse=True))


class StratifiedSample(Generic[T]):
    """A sample of each subset and outcome, so that a rare outcome is seen too."""

    def __init__(self, stratum_size: int, outcomes: Sequence[str]) -> None:
        self._outcomes = outcomes
        self._samples: defaultdict[tuple[str, str], LowestIds[T]] = defaultdict(lambda: LowestIds(stratum_size))

    def offer(self, subset: str, outcome: str, pair_id: str, item: T) -> None:
        self._samples[subset, outcome].offer(pair_id, item)

    def __iter__(self) -> Iterator[T]:
        """One item from each subset and outcome in turn, so that even the first few are varied."""
        strata = sorted(self._samples, key=lambda stratum: self._outcomes.index(stratum[1]))
        return (
            item for turn in zip_longest(*map(self._samples.__getitem__, strata)) for item in turn if item is not None
        )
