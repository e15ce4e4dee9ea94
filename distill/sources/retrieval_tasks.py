"""A source as retrieval tasks: its distinct queries and candidates, and which of those each query ranks."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distill.core.errors import log
from distill.core.records import PerImage, each_image
from distill.sources.inputs import sides_of
from distill.sources.marks import without_marks
from distill.sources.pairs import SourcePair, corpus_pairs, read_pairs
from distill.sources.source import Source


class Item(NamedTuple):
    text: str
    """As in a shard."""
    image_path: PerImage | None


class Task(NamedTuple):
    name: str
    queries: list[Item]
    """Distinct, unless one comes with several lists."""
    candidates: list[Item]
    """Distinct."""
    pools: list[NDArray[np.int32]] | None
    """For each query, distinct indices into the candidates. None where every query ranks them all."""
    right: list[list[int]]
    """For each query, indices into the candidates."""
    unreadable: int = 0
    """Further queries, which are misses: their row has a fault. VLM2Vec keeps those in the denominator too."""
    without_rival: int = 0
    """Queries that are left out, since they could not miss."""
    gains: list[list[float]] | None = None
    """For each query, the score of each right candidate. None where all are equal."""

    @property
    def size(self) -> int:
        return len(self.queries) + self.unreadable

    def chance(self) -> float:
        sizes = map(len, self.pools) if self.pools else [len(self.candidates)] * len(self.queries)
        return fmean(
            [*(len(right) / size for right, size in zip(self.right, sizes, strict=True)), *[0] * self.unreadable]
        )


def read_tasks(source: Source, limit: int | None, seed: int, identity: Callable[[Item], Hashable]) -> Iterator[Task]:
    """One for each subset. MMEB-eval's rows bring their own lists; other rows share one pool, with any corpus.

    Inputs with the same `identity` are one.
    """
    tasks = defaultdict[str, _Gathering](lambda: _Gathering(identity))
    sampled = {_query_of(pair) for pair in read_pairs(source, limit, seed)} if limit and source.corpus else None
    # A query ranks the whole corpus, so it needs all its rows: a right answer that is left out would count as wrong.
    for pair in read_pairs(source, None if source.corpus else limit, seed, with_negatives=True):
        if sampled is None or _query_of(pair) in sampled:
            tasks[pair.subset].add(pair)
    left_out = []
    for pair in corpus_pairs(source):
        if not (fault := sides_of(pair)[1].fault):
            for task in tasks.values():
                task.index((pair.fields.pos_text, pair.fields.pos_image_path))
        else:
            left_out.append(f"row {pair.row}, {fault.reason}: {fault.detail}")
    if left_out:
        log.warning(
            "%d row(s) of the corpus cannot be read, and are not ranked. The first is %s.", len(left_out), left_out[0]
        )
    return (task.finished(name) for name, task in tasks.items())


def _query_of(pair: SourcePair) -> Hashable:
    return pair.subset, pair.fields.qry, pair.fields.qry_image_path


class _Gathering:
    def __init__(self, identity: Callable[[Item], Hashable]) -> None:
        self._identity, self._has_lists = identity, False
        self._items: dict[Hashable, Item] = {}
        self._rows: list[tuple[Item, NDArray[np.int32], float]] = []
        self._candidates: dict[Item, int] = {}
        self._by_raw: dict[tuple[str, PerImage], int] = {}  # a million slots hold a few thousand candidates
        self._faults: dict[Item | int, str] = {}  # by query, or by row where that has none

    def add(self, pair: SourcePair) -> None:
        row, (query, positive) = pair.fields, sides_of(pair)
        listed = () if positive.fault else [(row.pos_text, row.pos_image_path), *(row.negatives or ())]
        pool = np.fromiter(dict.fromkeys(map(self.index, listed)), np.int32)
        asked = None if query.fault else self._first(Item(query.text, query.image_path))
        self._has_lists |= row.negatives is not None
        if query.fault and query.fault.reason == "empty_side" and not row.negatives:
            return  # a candidate for the other queries, as ViDoRe's pages without a question are
        if fault := query.fault or positive.fault:
            self._faults[asked or pair.row] = f"row {pair.row}, {fault.reason}: {fault.detail}"
        elif asked:
            self._rows.append((asked, pool, row.gain))

    def finished(self, name: str) -> Task:
        asked = {query for query, _, _ in self._rows}
        if faults := [why for query, why in self._faults.items() if query not in asked]:
            log.warning(
                "%s: %d row(s) cannot be read, and count as misses. The first is %s.", name, len(faults), faults[0]
            )
        # Rows that agree in these are one query.
        found: dict[Hashable, tuple[Item, NDArray[np.int32], dict[int, float]]] = {}
        for query, pool, gain in self._rows:
            key = (query, int(pool[0]), np.sort(pool).tobytes()) if self._has_lists else query
            found.setdefault(key, (query, pool, {}))[2][int(pool[0])] = gain
        kept = [
            (query, pool, right)
            for query, pool, right in found.values()
            if len(right) < len(pool if self._has_lists else self._candidates)
        ]
        if left_out := len(found) - len(kept):
            log.warning("%s: %d queries have no wrong candidate to rank, and are left out.", name, left_out)
        queries, answers = [query for query, _, _ in kept], [list(right) for _, _, right in kept]
        pools = [pool for _, pool, _ in kept] if self._has_lists else None
        gains = [list(right.values()) for _, _, right in kept]
        graded = gains if any(len(set(own)) > 1 for own in gains) else None
        return Task(name, queries, list(self._candidates), pools, answers, len(faults), left_out, graded)

    def _first(self, item: Item) -> Item:
        return self._items.setdefault(self._identity(item), item)

    def index(self, raw: tuple[str, PerImage]) -> int:
        if raw not in self._by_raw:
            item = self._first(Item(without_marks(raw[0], len(each_image(raw[1]))), raw[1] or None))
            self._by_raw[raw] = self._candidates.setdefault(item, len(self._candidates))
        return self._by_raw[raw]
