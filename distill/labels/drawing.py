"""Drawing a seeded random sample of units, from the same inputs in every run.

The inputs stand in a random order, and so do each input's units. The sample takes the first unit of each input in turn,
then the second, and so on. So it is spread over as many inputs as it can be, and a larger sample extends a smaller one.
"""

import heapq
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import zip_longest

from distill.core.errors import UsageError
from distill.core.ids import digest
from distill.core.records import Input
from distill.labels.population import Population, input_key
from distill.labels.store import Drawn, Sample
from distill.runtime.scratch import IdCounter
from distill.store.run import ResolvedInput
from distill.store.scores import subject_of


def draw(populations: Sequence[Population], size: int, seed: int) -> list[tuple[Sample, dict[str, Input]]]:
    """For each run its sample, and the inputs in it by subject."""
    shared: IdCounter | None = None
    counted = [Counter[str]() for _ in populations]
    for population, counts in zip(populations, counted, strict=True):
        before, shared = shared, IdCounter()
        keys = (key for key, _ in _inputs(population, None, counts) if before is None or key in before)
        new = (key for key in keys if not shared.add(key))
        chosen = heapq.nsmallest(size, new, key=lambda key: digest("input order", seed, key))
        if not counts["inputs"]:
            raise UsageError(f"{population.run.folder} has no evidence yet. Resume the run first.")
    if not shared:
        folders = " and ".join(str(population.run.folder) for population in populations)
        raise UsageError(f"{folders} have evidence for no input in common. Run them on the same source and sample.")
    samples = []
    for population, counts in zip(populations, counted, strict=True):
        sides = dict(_inputs(population, set(chosen), Counter()))
        drawn = _drawn(population, {key: sides[key] for key in chosen if key in sides}, size, seed)
        sample = Sample(
            recipes=population.run.manifest.recipes_id,
            seed=seed,
            units=tuple(population.units),
            pairs=counts["pairs"] * len(shared) / counts["inputs"],
            drawn=tuple(sorted(drawn, key=lambda unit: unit.item)),
        )
        samples.append((sample, {subject_of(side.input): side.input for side in sides.values()}))
    return samples


def _inputs(
    population: Population, keys: Container[str] | None, counts: Counter[str]
) -> Iterator[tuple[str, ResolvedInput]]:
    """Each distinct input that has evidence. One that is both a query and a candidate counts once."""
    seen = IdCounter()
    for resolved in population.resolved(None if keys is None else lambda side: input_key(side) in keys):
        counts["pairs"] += not resolved.pending
        for side in filter(population.claims, resolved.inputs):
            key = input_key(side.input)
            if (keys is None or key in keys) and not seen.add(subject_of(side.input)):
                counts["inputs"] += 1
                yield key, side


def _drawn(population: Population, sides: Mapping[str, ResolvedInput], size: int, seed: int) -> list[Drawn]:
    claims = {key: population.claims(side) for key, side in sides.items()}
    orders = [
        [(key, unit) for unit in sorted(by_unit, key=lambda unit: digest("unit order", seed, key, unit))]
        for key, by_unit in claims.items()
    ]
    taken: list[tuple[str, str]] = []
    turns = 0.0
    for turn in (list(filter(None, turn)) for turn in zip_longest(*orders)):
        turns += len(part := turn[: size - len(taken)]) / len(turn)
        taken += part
    return [
        Drawn(
            input=key,
            cluster=digest("cluster", next(iter(sides[key].input.image_paths), key)),
            subject=subject_of(sides[key].input),
            kind=sides[key].input.kind,
            unit=unit,
            claim=claims[key][unit],
            weight=max(len(claims[key]), turns),  # a unit of an input that has few is the more likely to be drawn
        )
        for key, unit in taken
    ]
