"""Pairs: a source's rows with their ids, all of them or a seeded sample."""

import heapq
from array import array
from collections import Counter
from collections.abc import Collection, Container, Iterator, Mapping
from itertools import islice
from typing import NamedTuple, TypeVar

from distill.core.ids import digest
from distill.core.records import PerImage
from distill.runtime.scratch import IdCounter
from distill.sources.source import Source
from distill.sources.tables.rows import Row

Group = TypeVar("Group", str, tuple[str, str, str])


class SourcePair(NamedTuple):
    id: str
    subset: str
    row: int
    """From 0, within the subset."""
    fields: Row
    by_task: bool = True
    """False in a subset that keeps the kinds of retrieval."""


class Sample(NamedTuple):
    """Which of a source's pairs a run takes."""

    limit: int | None
    seed: int
    rows: Mapping[str, frozenset[int]] | None = None
    """For each subset, the exact rows to take, if a preview has chosen them."""

    def sizes(self, source: Source) -> dict[str, int]:
        if self.rows is None:
            return quotas(source.sizes, self.limit)
        return {subset: len(chosen) for subset, chosen in self.rows.items()}

    def pairs(self, source: Source, with_negatives: bool = False) -> Iterator[SourcePair]:
        return pairs_in(source, self.rows_of(source), with_negatives)

    def rows_of(self, source: Source) -> Mapping[str, Collection[int]]:
        """In each subset, the rows of lowest seeded hash. A larger sample holds a smaller one."""
        if self.rows is not None:
            return self.rows
        if (wanted := self.sizes(source)) == source.sizes:
            return {subset: range(size) for subset, size in wanted.items()}
        import numpy as np

        draws = {subset: array("Q") for subset in source.sizes}
        for pair in islice(_all_pairs(source, source.sizes, False), sum(source.sizes.values())):
            draws[pair.subset].append(draw(pair, self.seed))
        return {name: set(np.argsort(draws[name], kind="stable")[:quota].tolist()) for name, quota in wanted.items()}

    def fingerprint(self, source: Source) -> str:
        rows = {subset: sorted(chosen) for subset, chosen in (self.rows or {}).items()}
        return digest("selection", source.fingerprint(), self.limit, self.seed, rows)[:12]


class PairIds:
    """Ids that are the same for every teacher, and differ between repeats of one row."""

    def __init__(self) -> None:
        self._seen = IdCounter()

    def next(self, subset: str, *texts_and_paths: PerImage) -> str:
        first = digest("pair", subset, *texts_and_paths, 0)
        repeat = self._seen.add(first)
        return digest("pair", subset, *texts_and_paths, repeat) if repeat else first


def quotas(sizes: Mapping[Group, int], limit: int | None) -> dict[Group, int]:
    """How many rows each subset gives, in proportion. With Sainte-Laguë's method, no quota falls as `limit` grows."""
    if limit is None or limit >= sum(sizes.values()):
        return dict(sizes)

    def claims(subset: Group) -> Iterator[tuple[float, Group]]:
        return (((taken + 0.5) / sizes[subset], subset) for taken in range(sizes[subset]))

    won = Counter(subset for _, subset in islice(heapq.merge(*map(claims, sizes)), limit))
    return {subset: won[subset] for subset in sizes if won[subset]}


def draw(pair: SourcePair, seed: int) -> int:
    return int(digest("sample", seed, pair.id)[:16], 16)


def read_pairs(source: Source, limit: int | None, seed: int, with_negatives: bool = False) -> Iterator[SourcePair]:
    return Sample(limit, seed).pairs(source, with_negatives)


def pairs_in(source: Source, rows: Mapping[str, Collection[int]], with_negatives: bool = False) -> Iterator[SourcePair]:
    """Those rows of each subset, in source order. A row that was added after the rows were counted is left out."""
    pairs = _all_pairs(source, {subset for subset in rows if rows[subset]}, with_negatives)
    chosen, find = (pair for pair in pairs if pair.row in rows.get(pair.subset, ())), source.finding_images()
    for pair in islice(chosen, sum(map(len, rows.values()))):
        yield pair if (found := find(pair.fields)) is pair.fields else pair._replace(fields=found)


def corpus_pairs(source: Source) -> Iterator[SourcePair]:
    """Each candidate of the corpus, as the positive of a pair without a query."""
    return (SourcePair("", source.name, number, row) for number, row in enumerate(source.corpus_rows()))


def _all_pairs(source: Source, subsets: Container[str], with_negatives: bool) -> Iterator[SourcePair]:
    """The folders of other subsets stay unread."""
    ids, rows = PairIds(), Counter[str]()
    for folder in dict.fromkeys(subset for _, subset in source.files if not subset or subset in subsets):
        for subset, fields in source.rows(folder, with_negatives):
            yield SourcePair(
                ids.next(subset, *fields[1:5]), subset, rows[subset], fields, subset not in source.taskless_subsets
            )
            rows[subset] += 1
