"""`mine`: encode a run's queries and candidates, search each subset, and record the negatives for the next build."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

import numpy as np
from tqdm import tqdm

from distill.core.errors import UsageError, log
from distill.core.files import public_name
from distill.core.settings import FrozenModel
from distill.encoders.frozen import Vectors, load_encoder
from distill.encoders.stored import Content, Picture, StoredVectors
from distill.images.folder import ImageFolder
from distill.metrics.recall import unit
from distill.negatives.search import CandidateIndex, ceiling
from distill.runtime.workers import batched
from distill.sources.texts import shown_text
from distill.store.finished import Mining, write_note
from distill.store.lock import locked
from distill.store.negatives import Positives, write_negatives
from distill.store.run import ResolvedInput, Run

_QUERIES_AT_ONCE = 1024


class MiningReport(FrozenModel):
    encoder: str
    negatives: int
    queries: int
    too_few: int
    new_vectors: int
    cosines: dict[str, float | None]
    """The mean cosine of a query with its `positive`s, its `mined` negatives, and a `random` other candidate."""


@dataclass
class _Subset:
    """By input id, what the encoder is shown of each."""

    queries: dict[str, tuple[Content, ...]] = field(default_factory=dict)
    candidates: dict[str, tuple[Content, ...]] = field(default_factory=dict)


def mine_run(run: Run, name: str, wanted: int, margin: float, images: Path | None, visible: bool) -> MiningReport:
    with locked(run.folder, "mine"):
        encoder, root = load_encoder(name), images or run.image_root
        subsets, positives = _read(run, encoder.sees_images, visible)
        with StoredVectors(run.folder, encoder, ImageFolder(root) if root else None) as stored:
            groups = (group for subset in subsets.values() for group in (subset.queries, subset.candidates))
            new = stored.make((part for group in groups for parts in group.values() for part in parts), visible)
            miner = _Miner(stored, positives, wanted, margin)
            found = ((title, *each) for title, subset in subsets.items() for each in miner.mine(subset))
            queries = sum(len(subset.queries) for subset in subsets.values())
            bar = tqdm(found, "searching", queries, unit="query", delay=2, disable=None if visible else True)
            mining = Mining(encoder=public_name(name), negatives=wanted, file=write_negatives(run.folder, bar))
        write_note(run.folder, mining)
    cosines = {kind: fmean(values) if values else None for kind, values in miner.cosines.items()}
    counts = {"queries": queries, "too_few": miner.too_few, "new_vectors": new}
    return MiningReport(encoder=mining.encoder, negatives=wanted, cosines=cosines, **counts)


def _read(run: Run, sees_images: bool, visible: bool) -> tuple[dict[str, _Subset], Positives]:
    subsets, positives, has_images = defaultdict[str, _Subset](_Subset), Positives(), False
    for resolved in tqdm(run.pairs(), "reading", run.size, unit="pair", delay=2, disable=None if visible else True):
        positives.add(resolved.pair)
        if resolved.written:
            subset = subsets[resolved.pair.subset]
            for side, group in zip(resolved.inputs, (subset.queries, subset.candidates), strict=True):
                group[str(side.input.id)] = _parts(side, sees_images)
                has_images |= bool(side.input.image_path)
    if not subsets:
        raise UsageError(f"{run.folder} has no pair with evidence yet.")
    if has_images and (not sees_images or run.manifest.imported):
        cause = "An imported run has no images" if sees_images else "This encoder reads only text"
        log.info("%s, so each image's evidence is encoded in its place.", cause)
    return subsets, positives


def _parts(side: ResolvedInput, sees_images: bool) -> tuple[Content, ...]:
    given = side.input
    text = [shown] if (shown := shown_text(given.text, given.kind)) else []
    if given.image_path and given.image_digest and sees_images:
        return *text, *(Picture(path, str(digest)) for path, digest in given.images)
    return (*text, "; ".join(filter(None, side.units))) if given.image_path or not text else tuple(text)


class _Miner:
    def __init__(self, stored: StoredVectors, positives: Positives, wanted: int, margin: float) -> None:
        self._stored, self._positives, self._wanted, self._margin = stored, positives, wanted, margin
        self._chance = random.Random(0)
        self.cosines: dict[str, list[float]] = {"positive": [], "mined": [], "random": []}
        self.too_few = 0

    def mine(self, subset: _Subset) -> Iterator[tuple[str, list[str]]]:
        ids, candidates = list(subset.candidates), list(subset.candidates.values())
        numbers = {candidate: number for number, candidate in enumerate(ids)}

        def vectors(chosen: Sequence[int]) -> Vectors:
            return self._vectors([candidates[number] for number in chosen])

        index = CandidateIndex(len(ids), vectors)
        for batch in batched(subset.queries, _QUERIES_AT_ONCE):
            queries = self._vectors([subset.queries[query] for query in batch])
            barred = [{numbers[each] for each in self._positives.of(query) if each in numbers} for query in batch]
            own = [(vectors(sorted(right)) @ query).tolist() for right, query in zip(barred, queries, strict=True)]
            found = index.nearest_under(
                queries, [ceiling(scores, self._margin) for scores in own], barred, self._wanted
            )
            for query, vector, right, scores, near in zip(batch, queries, barred, own, found, strict=True):
                self.too_few += len(near) < self._wanted
                if near:  # all three means are over the same queries
                    while (other := self._chance.randrange(len(ids))) in right:
                        pass
                    self.cosines["positive"].append(fmean(scores))
                    self.cosines["mined"].append(fmean(score for _, score in near))
                    self.cosines["random"].append(float(vectors([other])[0] @ vector))
                yield query, [ids[number] for number, _ in near]

    def _vectors(self, inputs: Sequence[tuple[Content, ...]]) -> Vectors:
        """An input of several parts gets the mean of their directions."""
        parts = unit(self._stored.read([part for each in inputs for part in each]))
        return unit(np.add.reduceat(parts, np.cumsum([0, *map(len, inputs[:-1])])))
