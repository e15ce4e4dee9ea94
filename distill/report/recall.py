"""A proxy for the quality of evidence: how often a query's evidence finds its own candidate's, by BM25."""

import logging
import sys
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple

from distill.core.records import Input
from distill.core.shares import wilson
from distill.judge.alarm import words
from distill.metrics.recall import rank
from distill.report.samples import LowestIds
from distill.store.run import ResolvedPair

SAMPLE_PAIRS = 2000


_Units = tuple[str, ...]


class _Pool(NamedTuple):
    """The sampled pairs of one subset, which is one retrieval task."""

    queries: list[tuple[_Units, list[int]]]
    """Each with the places of its own candidates."""
    candidates: list[_Units]


class Recall:
    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._sample: LowestIds[tuple[str, Hashable, _Units, Hashable, _Units]] = LowestIds(SAMPLE_PAIRS)

    def add(self, resolved: ResolvedPair) -> None:
        qry, pos = resolved.inputs
        self._sample.offer(
            resolved.pair.id, (resolved.pair.subset, _content(qry.input), qry.units, _content(pos.input), pos.units)
        )

    def as_json(self) -> dict[str, Any] | None:
        """None where no query has a wrong candidate to be told from."""
        pools = [pool for pool in self._pools() if pool.queries]
        total = sum(len(pool.queries) for pool in pools)
        if not total:
            return None

        def rate(units: slice) -> dict[str, Any]:
            hits = sum(_hits(pool, units) for pool in pools)
            return {"hits": hits, "rate": round(hits / total, 6), "interval": wilson(hits, total)}

        chance = sum(len(positives) / len(pool.candidates) for pool in pools for _, positives in pool.queries) / total
        return {
            "queries": total,
            "candidates": sum(len(pool.candidates) for pool in pools),
            "chance": round(chance, 6),
            "overall": rate(slice(None)),
            "units": {label: rate(slice(at, at + 1)) for at, label in enumerate(self._labels)},
        }

    def _pools(self) -> list[_Pool]:
        queries: defaultdict[str, dict[Hashable, tuple[_Units, list[int]]]] = defaultdict(dict)
        candidates: defaultdict[str, dict[Hashable, tuple[int, _Units]]] = defaultdict(dict)
        for subset, qry, qry_units, pos, pos_units in self._sample:
            place, _ = candidates[subset].setdefault(pos, (len(candidates[subset]), pos_units))
            _, places = queries[subset].setdefault(qry, (qry_units, []))
            if place not in places:
                places.append(place)
        return [
            _Pool(
                [query for query in queries[name].values() if len(query[1]) < len(places)],
                [u for _, u in places.values()],
            )
            for name, places in candidates.items()
        ]


def _content(side: Input) -> Hashable:
    """What makes two inputs equal. An imported input's id would not do, since it hashes the target too."""
    return side.text, side.image_digest or side.image_path


def _hits(pool: _Pool, units: slice) -> int:
    corpus = [words(candidate[units]) for candidate in pool.candidates]
    if not any(corpus):
        return 0
    index = _bm25s().BM25(dtype="float64")
    index.index(corpus, show_progress=False)
    asked = ((words(query[units]), positives) for query, positives in pool.queries)
    return sum(rank(index.get_scores(terms), positives) == 1 for terms, positives in asked if terms)


@cache
def _bm25s() -> Any:
    """Import bm25s with JAX hidden. If it finds JAX, it runs an operation there, which takes most of a GPU's memory."""
    modules: dict[str, Any] = sys.modules
    before: dict[str, Any] = {name: modules[name] for name in ("jax", "jax.lax") if name in modules}
    modules.update({"jax": None, "jax.lax": None})
    try:
        import bm25s
    finally:
        del modules["jax"], modules["jax.lax"]
        modules.update(before)
    logging.getLogger("bm25s").setLevel(logging.NOTSET)  # it sets itself to DEBUG, and would fill a notebook's log
    return bm25s
