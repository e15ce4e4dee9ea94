"""`describe`: the methods paragraph of a folder's shards. Labels that arrive later renew it, and the card."""

from contextlib import suppress
from pathlib import Path

from distill.core.errors import UsageError, log
from distill.core.files import read_json, replacing, write_json
from distill.labels.figures import label_figures
from distill.labels.population import Population
from distill.shards.dataset_card import dataset_card, may_write
from distill.shards.methods import methods_text
from distill.shards.origin import Origin
from distill.shards.reopen import pairs_with_progress
from distill.shards.status import is_behind
from distill.shards.summary import Books, Summary
from distill.shards.variant_folder import find_variants
from distill.store.folder import ORIGIN, README, SUMMARY, is_build, is_run, replicates_of
from distill.store.lock import Busy, locked
from distill.store.opening import open_run


def described(folder: Path) -> str:
    """The one that their build has written. A run that has none is described as a build would find it."""
    if is_build(folder) and (origin := Origin(**read_json(folder / ORIGIN))).methods:
        if is_run(folder) and is_behind(open_run(folder)):
            log.warning("This describes the shards, and the run has gone on since they were built.")
        return origin.described
    if not is_run(folder):
        raise UsageError(f"{folder} is neither a run nor a build with a record of its methods. Build it again.")
    run = open_run(folder).with_spec(seeds=tuple(replicates_of(folder)))
    books = Books(run, pairs_with_progress(run, visible=True))
    summary = books.summary(run.options.chosen_variants())
    methods = methods_text(run, summary, books.total(), run.manifest.unit_schema, ())
    return f"{methods} {label_figures(Population.of(run)).sentence()}".strip()


def renew_cards(build: Path, labels: str) -> None:
    """Of a build and its replicates, whose evidence the `labels` must be about. No row changes."""
    with suppress(Busy), locked(build, "build"):  # a build that is at work writes its own
        for folder in (build, *replicates_of(build).values()):
            if not (is_build(folder) and (folder / SUMMARY).is_file()):
                continue
            origin = Origin(**read_json(folder / ORIGIN))._replace(labels=labels)
            write_json(folder / ORIGIN, origin._asdict())
            summary, cards = Summary(**read_json(folder / SUMMARY)), find_variants(folder).values()
            by_name = {card.variant: card for card in cards}
            if may_write(folder / README) and by_name.keys() >= set(summary.variants):
                with replacing(folder / README) as file:
                    file.write(dataset_card([by_name[name] for name in summary.variants], summary, origin, False))
