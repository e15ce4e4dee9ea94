"""A source as retrieval tasks: queries, their distinct candidates, and which of those each query ranks."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import repeat
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distill.core.errors import log
from distill.sources.inputs import sides_of
from distill.sources.pairs import read_pairs
from distill.sources.source import Source
from distill.sources.texts import without_placeholder


class Item(NamedTuple):
    text: str
    """As in a shard."""
    image_path: str | None


class Task(NamedTuple):
    name: str
    queries: list[Item]
    candidates: list[Item]
    """Distinct."""
    pools: list[NDArray[np.int32]] | None
    """For each query, distinct indices into the candidates. None where every query ranks them all."""
    positives: list[int]
    """For each query, an index into the candidates."""

    def also_right(self) -> list[list[int]]:
        """For each query, the positives of its other rows. Empty if no query has any, or each has its own list."""
        by_query = defaultdict[Item, set[int]](set)
        for query, positive in zip(self.queries, self.positives, strict=True):
            by_query[query].add(positive)
        others = [sorted(by_query[query] - {own}) for query, own in zip(self.queries, self.positives, strict=True)]
        return others if any(others) and not self.pools else []

    def right(self) -> list[list[int]]:
        """For each query, all its right candidates."""
        return [[own, *others] for own, others in zip(self.positives, self.also_right() or repeat([]), strict=False)]

    def chance(self) -> float:
        if self.pools:
            return fmean(1 / len(pool) for pool in self.pools)
        return fmean(map(len, self.right())) / len(self.candidates)


class _Gathering:
    def __init__(self) -> None:
        self.queries: list[Item] = []
        self.pools: list[NDArray[np.int32]] = []
        self.candidates: dict[Item, int] = {}
        self.has_lists = False
        self.left_out: list[str] = []
        self._by_raw: dict[tuple[str, str], int] = {}  # a million slots hold a few thousand candidates

    def index(self, raw: tuple[str, str]) -> int:
        if raw not in self._by_raw:
            item = Item(without_placeholder(raw[0], bool(raw[1])), raw[1] or None)
            self._by_raw[raw] = self.candidates.setdefault(item, len(self.candidates))
        return self._by_raw[raw]


def read_tasks(source: Source, limit: int | None, seed: int) -> Iterator[Task]:
    """One for each subset. MMEB-eval's rows bring their own lists; other pairs share their positives as one pool."""
    tasks = {name: _Gathering() for name in source.sizes}
    for pair in read_pairs(source, limit, seed, with_negatives=True):
        task, row, (query, positive) = tasks[pair.subset], pair.fields, sides_of(pair)
        if fault := query.fault or positive.fault:
            task.left_out.append(f"row {pair.row}, {fault.reason}: {fault.detail}")
            continue
        listed = [(row.pos_text, row.pos_image_path), *(row.negatives or ())]
        task.queries.append(Item(query.text, query.image_path))
        task.pools.append(np.fromiter(dict.fromkeys(map(task.index, listed)), np.int32))
        task.has_lists |= row.negatives is not None
    for name, task in tasks.items():
        if task.left_out:
            log.warning("%s: %d row(s) are left out, the first being %s.", name, len(task.left_out), task.left_out[0])
        if task.queries:
            positives = [int(pool[0]) for pool in task.pools]
            yield Task(name, task.queries, list(task.candidates), task.pools if task.has_lists else None, positives)
