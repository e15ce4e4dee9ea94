"""One pass over a source, to count its inputs by subset, side and kind, and to draw a sample that has each group."""

import heapq
from collections import Counter, defaultdict
from typing import NamedTuple

from tqdm import tqdm

from distill.core.ids import digest
from distill.runtime.scratch import IdCounter
from distill.sources.inputs import sides_of
from distill.sources.pairs import Sample, draw, quotas
from distill.sources.source import Source

Stratum = tuple[str, str, str]  # subset, role, kind


class Survey(NamedTuple):
    pairs: int
    inputs: Counter[Stratum]
    """Distinct by text and image path."""
    sample: Sample


def survey(source: Source, whole: Sample, size: int, visible: bool) -> Survey:
    """Pairs are grouped by subset and kinds. Each group gives one pair, and the rest of the sample is in proportion."""
    inputs: Counter[Stratum] = Counter()
    sizes: Counter[Stratum] = Counter()
    lowest: defaultdict[Stratum, list[tuple[int, int]]] = defaultdict(list)
    seen, total = IdCounter(), sum(whole.sizes(source).values())
    for pair in tqdm(whole.pairs(source), "reading", total, unit="pair", delay=2, disable=None if visible else True):
        qry, pos = sides = sides_of(pair)
        if qry.fault or pos.fault:  # it costs nothing, and shows nothing of the teacher
            continue
        inputs.update(
            (pair.subset, side.role, side.kind)
            for side in sides
            if not seen.add(digest("kind", side.address, side.kind))
        )
        group = (pair.subset, qry.kind, pos.kind)
        sizes[group] += 1
        keep = heapq.heappush if len(lowest[group]) < size else heapq.heappushpop
        keep(lowest[group], (-draw(pair, whole.seed), pair.row))
    shares = Counter(group for group, _ in sizes.most_common(size))
    shares.update(quotas({group: count - 1 for group, count in sizes.items()}, size - len(shares)))
    rows: defaultdict[str, frozenset[int]] = defaultdict(frozenset)
    for group in filter(shares.__contains__, sizes):
        rows[group[0]] |= {row for _, row in heapq.nlargest(shares[group], lowest[group])}
    return Survey(total, inputs, whole._replace(rows=dict(rows)))
