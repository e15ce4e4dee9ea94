"""Pairs: a source's rows with their ids, all of them or a seeded sample."""

import heapq
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple, TypeVar

from distill.core.ids import digest
from distill.runtime.scratch import IdCounter
from distill.sources.source import Source
from distill.sources.tables.rows import Row

Group = TypeVar("Group", str, tuple[str, str, str])

RowStates = dict[str, bytearray]  # for each subset, a byte for each row
LEFT_OUT, TAKEN = 0, 1  # any other mark is of a row that is taken too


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
    """For each subset, the exact rows to take, if a preview has chosen them."""

    def sizes(self, source: Source) -> dict[str, int]:
        if self.rows is None:
            return quotas(source.sizes, self.limit)
        return {subset: len(chosen) for subset, chosen in self.rows.items()}

    def row_states(self, source: Source) -> RowStates:
        """Mark the rows to take: in each subset, those of lowest seeded hash. A larger sample holds a smaller one."""
        if self.rows is not None:
            return {
                subset: bytearray(TAKEN if row in self.rows.get(subset, ()) else LEFT_OUT for row in range(size))
                for subset, size in source.sizes.items()
            }
        wanted = quotas(source.sizes, self.limit)
        if wanted == source.sizes:
            return {subset: bytearray([TAKEN]) * size for subset, size in wanted.items()}
        import numpy as np

        draws = {subset: array("Q") for subset in source.sizes}
        for pair in read_pairs(source, None, self.seed):
            draws[pair.subset].append(draw(pair, self.seed))
        row_states = {subset: bytearray(size) for subset, size in source.sizes.items()}
        for subset, quota in wanted.items():
            np.frombuffer(row_states[subset], np.uint8)[np.argsort(draws[subset], kind="stable")[:quota]] = TAKEN
        return row_states

    def pairs(self, source: Source, with_negatives: bool = False) -> Iterator[SourcePair]:
        """In source order."""
        return (pair for _, pair in pairs_in_state(source, self.row_states(source), TAKEN, with_negatives) if pair)

    def fingerprint(self, source: Source) -> str:
        rows = {subset: sorted(chosen) for subset, chosen in (self.rows or {}).items()}
        return digest("selection", source.fingerprint(), self.limit, self.seed, rows)[:12]


class PairIds:
    """Ids that are the same for every teacher, and differ between repeats of one row."""

    def __init__(self) -> None:
        self._seen = IdCounter()

    def next(self, subset: str, *texts_and_paths: str) -> str:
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


def pairs_in_state(
    source: Source, row_states: RowStates, state: int, with_negatives: bool = False
) -> Iterator[tuple[int, SourcePair | None]]:
    """For each row, its position in the run, and its pair if the row is in `state`. Subsets with none stay unread."""
    ids, position = PairIds(), 0
    rows: Counter[str] = Counter()
    to_come = {subset: count for subset, subset_states in row_states.items() if (count := subset_states.count(state))}
    for folder in dict.fromkeys(subset for _, subset in source.files):
        if not to_come:
            return
        if folder and folder not in to_come:
            subset_states = row_states.get(folder, bytearray())
            position += len(subset_states) - subset_states.count(LEFT_OUT)
            continue
        for subset, fields in source.rows(folder, with_negatives):
            subset_states, row = row_states[subset], rows[subset]
            rows[subset] += 1
            found = (
                subset_states[row] if row < len(subset_states) else LEFT_OUT
            )  # it was added after the rows were counted
            # An id tells which repeat its row is, so the rows before it must be counted too.
            pair_id = ids.next(subset, *fields[1:5]) if subset in to_come else ""
            yield position, SourcePair(pair_id, subset, row, fields) if found == state else None
            position += found != LEFT_OUT
            if found == state:
                to_come[subset] -= 1
                if not to_come[subset]:
                    del to_come[subset]
                if not to_come:
                    return
