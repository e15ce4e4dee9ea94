"""A run's share of false units, from its labels: overall, by unit and by kind, and in words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from statistics import fmean

from distill.core.settings import FrozenModel
from distill.core.shares import percent
from distill.core.tables import NO_FIGURE, Figure, formatted
from distill.labels.counting import Counted, Labelled, counted_labels, observed
from distill.labels.intervals import false_share, share_interval
from distill.labels.population import Population

_MOST_OF_THE_RUN = 0.9


class FalseShare(FrozenModel):
    labels: int
    """The randomly drawn units that were called true or false."""
    false_share: float | None
    interval: tuple[float, float] | None

    def figure(self) -> Figure:
        if not self.interval:
            return NO_FIGURE
        low, high = self.interval
        numbers = {"": self.false_share, "labels": self.labels, "low": low, "high": high}
        return Figure(f"{percent(self.false_share)} ({100 * low:.1f}–{100 * high:.1f}) of {self.labels:,}", numbers)


class Agreement(FrozenModel):
    labellers: tuple[str, str]
    units: int
    """That both call true or false."""
    agreement: float
    kappa: float | None
    """Cohen's. None where both give one and the same label throughout."""


class Picked(FrozenModel):
    labels: int
    false: int


class LabelFigures(FalseShare):
    run: str
    by: list[str]
    cannot_tell: int
    units: dict[str, FalseShare]
    kinds: dict[str, FalseShare]
    agreement: list[Agreement]
    drawn_from: float | None
    """The share of the run's pairs that the sample stands for."""
    picked: Picked
    """Units that are in no random sample. They give no rate."""
    outdated: int
    """Labelled units of a sample whose evidence has changed since."""

    def sentence(self) -> str:
        """For a card or a paper. Empty without labels."""
        if not self.interval:
            return ""
        low, high = self.interval
        text = (
            f"In a blind random sample of {self.labels:,} of the teacher's own units, labelled by "
            f"{' and '.join(self.by)}, {percent(self.false_share)} were false (95% interval {low:.1%} to {high:.1%})."
        )
        return " ".join([text, *self._about_the_sample()])

    def notes(self) -> Iterator[str]:
        if self.by:
            yield f"Labelled by {' and '.join(self.by)}."
        yield from self._about_the_sample()
        if self.picked.labels:
            yield (
                f"{self.picked.labels:,} other unit(s) have labels, and {self.picked.false:,} are false. They were "
                "picked, or stand after many gaps in their sheet, so they count in no share."
            )
        if self.outdated:
            yield (
                f"{self.outdated:,} label(s) do not count, since evidence has changed after their sample was drawn. "
                "Draw it again: only the new claims need labels."
            )

    def _about_the_sample(self) -> Iterator[str]:
        if self.cannot_tell:
            yield f"Another {self.cannot_tell:,} could not be told, and are left out."
        if self.drawn_from is not None and self.drawn_from < _MOST_OF_THE_RUN:
            yield f"The sample was drawn from {percent(self.drawn_from)} of the run's pairs."
        for each in self.agreement:
            kappa = "" if each.kappa is None else f" (Cohen's kappa {each.kappa:.2f})"
            yield f"{' and '.join(each.labellers)} agree on {percent(each.agreement)} of {each.units:,} units{kappa}."


def label_figures(population: Population, counted: Counted | None = None, name: str = "") -> LabelFigures:
    counted = counted or counted_labels(population)
    units = counted.units
    labellers = sorted({by for unit in units for by in unit.labels})
    kinds = sorted({unit.drawn.kind for unit in units})
    picked = [[not each.label for each in labels if each.label is not None] for labels in counted.picked]
    return LabelFigures(
        **dict(share_of(units)),
        run=name,
        by=labellers,
        cannot_tell=sum(unit.false is None for unit in units),
        units={label: share_of([unit for unit in units if unit.drawn.unit == label]) for label in population.units},
        kinds={kind: share_of([unit for unit in units if unit.drawn.kind == kind]) for kind in kinds},
        agreement=[found for both in combinations(labellers, 2) if (found := _agreement(both, units))],
        drawn_from=round(min(1, counted.pairs / population.run.size), 6) if units else None,
        picked=Picked(labels=sum(map(bool, picked)), false=sum(fmean(votes) > 0.5 for votes in picked if votes)),
        outdated=counted.outdated,
    )


def share_of(units: Sequence[Labelled]) -> FalseShare:
    if not (told := observed(units)):
        return FalseShare(labels=0, false_share=None, interval=None)
    return FalseShare(labels=len(told), false_share=round(false_share(told), 6), interval=share_interval(told))


def label_rows(runs: Sequence[LabelFigures]) -> list[tuple[str, list[Figure]]]:
    """Each row's name, and a figure for each run."""
    groups: list[list[dict[str, FalseShare]]] = [
        [{"all units": run} for run in runs],
        [run.units for run in runs],
        [{f"kind {kind}": share for kind, share in run.kinds.items()} for run in runs],
    ]
    return [
        (name, [shares[name].figure() if name in shares else NO_FIGURE for shares in group])
        for group in groups
        for name in dict.fromkeys(name for shares in group for name in shares)
    ]


def labels_table(runs: Sequence[LabelFigures], format: str) -> str:
    table: list[list[str | Figure]] = [["False units", *(run.run for run in runs)]]
    table += [[name, *cells] for name, cells in label_rows(runs)]
    notes = ["Each cell has the share of false units, its 95% interval, and the number of labels."]
    return formatted(table, format, notes + [f"{run.run}: {' '.join(run.notes()) or 'No labels.'}" for run in runs])


def _agreement(both: tuple[str, str], units: Sequence[Labelled]) -> Agreement | None:
    cells = Counter(pair for unit in units if None not in (pair := tuple(map(unit.labels.get, both))))
    if not (total := cells.total()):
        return None
    seen = (cells[True, True] + cells[False, False]) / total
    one, other = (sum(count for pair, count in cells.items() if pair[at]) / total for at in (0, 1))
    by_chance = one * other + (1 - one) * (1 - other)
    kappa = round((seen - by_chance) / (1 - by_chance), 4) if by_chance < 1 else None
    return Agreement(labellers=both, units=total, agreement=round(seen, 6), kappa=kappa)
