"""Fixed samples from a stream of pairs. A pair's id is a hash, so those of lowest id are a draw that never changes."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Generic, TypeVar

T = TypeVar("T")


class Sample(Generic[T]):
    def __init__(self, size: int) -> None:
        self._size = size
        self._heap: list[tuple[int, T]] = []

    def offer(self, pair_id: str, item: T) -> None:
        push = heapq.heappush if len(self._heap) < self._size else heapq.heappushpop
        push(self._heap, (-int(pair_id, 16), item))

    def __iter__(self) -> Iterator[T]:
        return (item for _, item in sorted(self._heap, reverse=True))


class Strata(Generic[T]):
    """A sample of each subset and outcome, so that a rare outcome is seen too."""

    def __init__(self, each: int, outcomes: Sequence[str]) -> None:
        self._outcomes = outcomes
        self._samples: defaultdict[tuple[str, str], Sample[T]] = defaultdict(lambda: Sample(each))

    def offer(self, subset: str, outcome: str, pair_id: str, item: T) -> None:
        self._samples[subset, outcome].offer(pair_id, item)

    def __iter__(self) -> Iterator[T]:
        """The strata take turns, so any beginning of this is as varied as it can be."""
        strata = sorted(self._samples, key=lambda stratum: self._outcomes.index(stratum[1]))
        return (
            item for turn in zip_longest(*map(self._samples.__getitem__, strata)) for item in turn if item is not None
        )
