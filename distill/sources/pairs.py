"""Pairs: a source's rows with their ids, all of them or a seeded sample."""

import heapq
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple, TypeVar

from distill.hashing import digest
from distill.scratch import Tally
from distill.sources.columns import Row
from distill.sources.source import Source

Group = TypeVar("Group", str, tuple[str, str, str])


class SourcePair(NamedTuple):
    id: str
    subset: str
    row: int
    """From 0, within the subset."""
    fields: Row


class Sample(NamedTuple):
    """Which of a source's pairs a run takes."""

    limit: int | None
    seed: int
    rows: Mapping[str, frozenset[int]] | None = None
    """For each subset, the very rows, where a preview has chosen them."""

    def sizes(self, source: Source) -> dict[str, int]:
        if self.rows is None:
            return quotas(source.sizes, self.limit)
        return {subset: len(own) for subset, own in self.rows.items()}

    def pairs(self, source: Source) -> Iterator[SourcePair]:
        if self.rows is None:
            return read_pairs(source, self.limit, self.seed)
        return (pair for pair in _all_pairs(source) if pair.row in self.rows.get(pair.subset, ()))

    def fingerprint(self, source: Source) -> str:
        rows = {subset: sorted(own) for subset, own in (self.rows or {}).items()}
        return digest("selection", source.fingerprint(), self.limit, self.seed, rows)[:12]


class PairIds:
    """Ids that are the same for every teacher, and differ between repeats of one row."""

    def __init__(self) -> None:
        self._seen = Tally()

    def next(self, subset: str, *texts_and_paths: str) -> str:
        first = digest("pair", subset, *texts_and_paths, 0)
        repeat = self._seen.add(first)
        return digest("pair", subset, *texts_and_paths, repeat) if repeat else first


def quotas(sizes: Mapping[Group, int], limit: int | None) -> dict[Group, int]:
    """How many rows each subset gives. Sainte-Laguë's method is in proportion, and no quota falls as `limit` grows."""
    if limit is None or limit >= sum(sizes.values()):
        return dict(sizes)

    def claims(subset: Group) -> Iterator[tuple[float, Group]]:
        return (((taken + 0.5) / sizes[subset], subset) for taken in range(sizes[subset]))

    won = Counter(subset for _, subset in islice(heapq.merge(*map(claims, sizes)), limit))
    return {subset: won[subset] for subset in sizes if won[subset]}


def draw(pair: SourcePair, seed: int) -> int:
    return int(digest("sample", seed, pair.id)[:16], 16)


def read_pairs(source: Source, limit: int | None, seed: int, with_negatives: bool = False) -> Iterator[SourcePair]:
    """In source order. Each subset gives its rows of lowest seeded hash, so a larger sample holds the smaller."""
    wanted = quotas(source.sizes, limit)
    if wanted == source.sizes:
        return _all_pairs(source, with_negatives)
    import numpy as np

    draws = {subset: array("Q") for subset in source.sizes}
    for pair in _all_pairs(source):
        draws[pair.subset].append(draw(pair, seed))
    chosen = {subset: np.zeros(len(draws[subset]), bool) for subset in draws}
    for subset, quota in wanted.items():
        chosen[subset][np.argsort(draws[subset], kind="stable")[:quota]] = True
    return (pair for pair in _all_pairs(source, with_negatives) if chosen[pair.subset][pair.row])


def _all_pairs(source: Source, with_negatives: bool = False) -> Iterator[SourcePair]:
    ids = PairIds()
    rows: Counter[str] = Counter()
    for subset, fields in source.rows(with_negatives):
        yield SourcePair(ids.next(subset, *fields[1:5]), subset, rows[subset], fields)
        rows[subset] += 1
