"""Which of a run's labels count: those of random samples that were labelled in order, and are still its evidence."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from distill.labels.intervals import Observed
from distill.labels.population import Population
from distill.labels.store import Drawn, Label, Sample, item_of, read_labels
from distill.store.scores import subject_of

_MOST_SKIPPED = 0.1  # With more, the labeller has chosen among the sheet's claims.
_SAME_FRAME = 0.9


class Labelled(NamedTuple):
    drawn: Drawn
    labels: Mapping[str, bool | None]
    """By labeller."""

    @property
    def false(self) -> float | None:
        """The share of its labellers that call it false. None if none can tell."""
        votes = [not label for label in self.labels.values() if label is not None]
        return fmean(votes) if votes else None

    @property
    def is_true(self) -> bool | None:
        """By the majority."""
        return None if self.false in (None, 0.5) else (self.false or 0) < 0.5


class Counted(NamedTuple):
    units: list[Labelled]
    """Of the samples that stand for most of the run."""
    pairs: float = 0
    """How many pairs those were drawn from."""
    others: Sequence[Labelled] = ()
    """Of the samples that were drawn from a smaller part of it."""
    inputs: frozenset[str] = frozenset()
    """Those in any of the samples, labelled or not."""
    picked: Sequence[Sequence[Label]] = ()
    """For each unit that has labels and is in none of the above."""
    outdated: int = 0
    """The labelled units of samples that the run has changed since."""


def counted_labels(population: Population) -> Counted:
    stored = read_labels(population.run.folder)
    if not stored.given:
        return Counted([])
    subjects = {unit.subject for sample in stored.samples for unit in sample.drawn}
    subjects |= {label.subject for labels in stored.given.values() for label in labels.values()}
    current = current_items(population, subjects)
    samples, inputs, outdated = list[tuple[float, list[Labelled]]](), set[str](), set[str]()
    for sample in (sample for sample in stored.samples if set(population.units) <= set(sample.units)):
        # Without the inputs that have left the run, it is a random sample of the rest. That is not so without the
        # claims that have changed, since a revision changes just those that look false.
        drawn = [unit for unit in sample.drawn if unit.subject in current and unit.unit in population.units]
        if all(unit.item in current[unit.subject] for unit in drawn):
            kept, labelled = set(drawn), _labelled_in_order(sample, stored.given)
            samples.append((sample.pairs, [unit for unit in labelled if unit.drawn in kept]))
            inputs |= {unit.input for unit in drawn}
        else:
            outdated |= {unit.item for unit in drawn} & stored.given.keys()
    most = max((len(units) for _, units in samples), default=0)
    widest = max((pairs for pairs, units in samples if 4 * len(units) >= most), default=0)
    chosen = _pooled(units for pairs, units in samples if pairs >= _SAME_FRAME * widest)
    others = [unit for item, unit in _pooled(units for _, units in samples).items() if item not in chosen]
    random = {unit.drawn.item for unit in (*chosen.values(), *others)}
    apart = (set().union(*current.values()) & stored.given.keys()) - random - outdated
    picked = [list(stored.given[item].values()) for item in sorted(apart)]
    return Counted(list(chosen.values()), widest, others, frozenset(inputs), picked, len(outdated - random))


def current_items(population: Population, subjects: set[str]) -> dict[str, set[str]]:
    """By subject, for those that have evidence."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    for resolved in population.resolved(lambda side: subject_of(side) in subjects):
        for side in resolved.inputs:
            for claim in population.claims(side).values() if (subject := subject_of(side.input)) in subjects else ():
                found[subject].add(item_of(subject, claim))
    return dict(found)


def observed(units: Iterable[Labelled]) -> list[Observed]:
    return [Observed(unit.drawn.cluster, unit.drawn.weight, unit.false) for unit in units if unit.false is not None]


def _labelled_in_order(sample: Sample, given: Mapping[str, Mapping[str, Label]]) -> list[Labelled]:
    """A sheet is shuffled, so its start is a random sample too. This is the longest start that has few gaps."""
    labelled: list[Labelled] = []
    end = 0
    for seen, unit in enumerate(sample.drawn, 1):
        if labels := {by: label.label for by, label in given.get(unit.item, {}).items() if not label.picked}:
            labelled.append(Labelled(unit, labels))
            if seen - len(labelled) <= _MOST_SKIPPED * seen:
                end = len(labelled)
    return labelled[:end]


def _pooled(samples: Iterable[Sequence[Labelled]]) -> dict[str, Labelled]:
    """By item. The weights are those of the largest sample that has it."""
    return {unit.drawn.item: unit for units in sorted(samples, key=len) for unit in units}
