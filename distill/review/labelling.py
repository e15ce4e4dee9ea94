"""`label`: draw a sheet from some runs, or store its labels and sum them up."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from distill.core.errors import UsageError, log
from distill.core.settings import FrozenModel, read_versioned
from distill.labels.drawing import draw
from distill.labels.figures import LabelFigures, label_figures
from distill.labels.labels_file import labels_for
from distill.labels.population import Population
from distill.labels.store import store_labels, store_sample
from distill.report.comparison_page import short_names
from distill.report.run_page import report_run
from distill.review.sheet import require_free, write_sheet
from distill.shards.arrow import read_rows
from distill.shards.describing import renew_cards
from distill.shards.reopen import reopen
from distill.shards.status import is_behind
from distill.shards.variant_folder import find_variants
from distill.store.folder import SPEC, is_build, is_run
from distill.store.opening import open_run, open_to_write
from distill.store.run import Run
from distill.store.spec import Spec
from distill.targets.variants import split_variant

MOST_UNITS = 10_000

_ROWS_COMPARED = 50
_CHOICES = ("options", "checks", "support", "revision", "edits")


class Sheet(FrozenModel):
    sheet: str
    page: str
    lines: int
    units: int
    """Of each run, or of the one that has fewest. A claim that several runs make has one line."""


class _Named(NamedTuple):
    folder: Path
    population: Population


def draw_sheet(folders: Sequence[Path], size: int, seed: int, to: Path, images: Path | None) -> Sheet:
    if not 1 <= size <= MOST_UNITS or not -(2**63) <= seed < 2**63:
        raise UsageError(f"--sample must be from 1 to {MOST_UNITS:,}, and --sample-seed must fit into 64 bits.")
    require_free(to)
    populations = [named.population for named in map(_opened, folders)]
    samples = draw(populations, size, seed)
    lines = write_sheet(to, [population.run for population in populations], samples, images)
    for population, (sample, _) in zip(populations, samples, strict=True):
        store_sample(open_to_write(population.run.folder).folder, sample)
    if (units := min(len(sample.drawn) for sample, _ in samples)) < size:
        log.info("There are only %d units to draw, and the sheet has them all.", units)
    return Sheet(sheet=str(to), page=str(to.with_suffix(".html")), lines=lines, units=units)


def take_labels(folders: Sequence[Path], path: Path | None, images: Path | None, visible: bool) -> list[LabelFigures]:
    """Without a file, it only sums up the labels that the runs have."""
    named = list(map(_opened, folders))
    if path:
        for each, labels in zip(named, labels_for(path, [each.population for each in named]), strict=True):
            store_labels(open_to_write(each.population.run.folder).folder, labels)
    names = short_names(folders)
    figures = [label_figures(each.population, name=name) for each, name in zip(named, names, strict=True)]
    for each, found in zip(named, figures, strict=True) if path else ():
        if not is_run(each.folder):
            renew_cards(each.folder, found.sentence())
    for run in map(reopen, dict.fromkeys(each.population.run.folder for each in named)) if path else ():
        if not is_behind(run):  # or else its shards may hold other evidence, and the next build takes the labels up
            renew_cards(run.folder, label_figures(Population.of(run)).sentence())
        report_run(run, images, visible)
    return figures


def _opened(folder: Path) -> _Named:
    """Labels are kept with the replies, so a build stands for the units that it took from its run."""
    if is_run(folder) or not is_build(folder):
        return _Named(folder, Population.of(open_run(folder)))
    cards = find_variants(folder)
    variant = next((path for path, card in cards.items() if split_variant(card.variant).has_spans), None)
    if not variant:
        raise UsageError(f"{folder} has no variant that holds units. Label its run.")
    units, path = cards[variant].unit_schema.labels, folder / SPEC
    built = Spec.parse(read_versioned(path), str(path)) if path.is_file() else None
    columns = read_rows(variant, "pair_id", "qry_target", "pos_target")
    rows = {pair: targets for pair, *targets in islice(columns, _ROWS_COMPARED)}
    for run in _runs_near(folder):
        run = run.with_spec(**{name: getattr(built, name) for name in _CHOICES}) if built else run
        with suppress(UsageError):
            if set(units) <= set(run.manifest.unit_schema.labels) and _wrote(Population(run, units), rows):
                return _Named(folder, Population(run, units))
    raise UsageError(
        f"{folder} is a build, and labels are kept with its run. That run is neither beside it nor above it, or has "
        "changed since. Label the run instead, and build again: a build takes up the labels of its units."
    )


def _runs_near(build: Path) -> Iterator[Run]:
    above = build.resolve().parents[:3]
    for folder in (*above, *(path for parent in above[:2] for path in sorted(parent.glob("*/")))):
        with suppress(UsageError, OSError):  # it is no run, or someone else's
            yield open_run(folder)


def _wrote(population: Population, rows: dict[str, list[str]]) -> bool:
    """Whether these rows have the run's evidence. A Distributed target has its tokens amid the words."""
    found = 0
    for resolved in population.run.pairs(rows):
        for side, target in zip(resolved.inputs, rows[resolved.pair.id], strict=False):
            for token in population.run.manifest.unit_schema.tokens:
                target = target.replace(token, "")
            words = (word for claim in population.claims(side).values() for word in claim.split())
            if not all(word in target for word in words):
                return False
        found += resolved.written
    return found == len(rows) > 0
