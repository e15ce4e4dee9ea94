"""The files in `labels/`: the samples that were drawn from a run, and the labels that were given."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from distill.core.ids import digest
from distill.core.settings import FrozenModel
from distill.store.folder import LABELS
from distill.store.keyed import KeyedStore


def item_of(subject: str, claim: str) -> str:
    """It names no run, so a claim that two teachers make is labelled once."""
    return digest("item", subject, claim)


class Drawn(FrozenModel):
    """One unit in a random sample."""

    input: str
    """The same in every run that has this input."""
    cluster: str
    """The image, or else the text. Errors about one of them go together."""
    subject: str
    kind: str
    unit: str
    claim: str
    weight: float
    """In proportion to the units of the run that it stands for."""

    @property
    def item(self) -> str:
        return item_of(self.subject, self.claim)


class Sample(FrozenModel):
    recipes: str
    seed: int
    units: tuple[str, ...]
    """The labels of the units that it was drawn from."""
    pairs: float
    """How many of the run's pairs it was drawn from. An input that another run on the sheet lacks is left out."""
    drawn: tuple[Drawn, ...]
    """In the order of the sheet."""


class Label(FrozenModel):
    subject: str
    claim: str
    label: bool | None
    """None for "cannot tell"."""
    by: str
    picked: bool = False
    """Someone chose this unit, so it is part of no random sample."""


class Stored(NamedTuple):
    samples: list[Sample]
    given: dict[str, dict[str, Label]]
    """By item, then by labeller. A labeller's later label replaces the earlier one."""


def read_labels(run: Path) -> Stored:
    with _store(run) as store:
        stored = Stored([Sample.model_validate(record["value"]) for record in store.all("sample")], {})
        for label in (Label.model_validate(record["value"]) for record in store.all("label")):
            by_labeller = stored.given.setdefault(item_of(label.subject, label.claim), {})
            if label.by not in by_labeller or by_labeller[label.by].picked or not label.picked:
                by_labeller[label.by] = label
    return stored


def store_sample(run: Path, sample: Sample) -> None:
    if sample not in read_labels(run).samples:
        _add(run, "sample", [sample])


def store_labels(run: Path, labels: Sequence[Label]) -> None:
    _add(run, "label", labels)


def _add(run: Path, what: str, values: Iterable[FrozenModel]) -> None:
    with _store(run) as store:
        for value in values:
            store.add(what, value=value.model_dump())


def _store(run: Path) -> KeyedStore:
    return KeyedStore(run / LABELS, "labels", key="record")
