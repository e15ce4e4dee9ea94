"""`compare`: several runs on the pairs that they share."""

from collections.abc import Container, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from distill.core.errors import UsageError
from distill.core.records import Pair
from distill.labels.population import teachers_own
from distill.report.comparison_table import Comparison, comparison_rows, label_notes
from distill.report.differences import differences, prompt_changes
from distill.report.figures import Figures, axis_end, subset_groups
from distill.report.gallery import GALLERY_PAIRS, pictures, stratum_size
from distill.report.html import write_page
from distill.report.recall import Recall
from distill.report.samples import StratifiedSample
from distill.report.verdict import Contender, verdict
from distill.runtime.scratch import IdCounter
from distill.shards.matching import listed_by_all
from distill.shards.origin import origin_of
from distill.shards.reopen import pairs_with_progress
from distill.shards.summary import Counters
from distill.store.listing import read_listing
from distill.store.run import ResolvedPair, Run

COMPARISON = "compare.html"

_ALL, _SOME, _NONE = _OUTCOMES = ("written by all", "written by some", "written by none")


class _RunView(NamedTuple):
    """One run, on the shared pairs."""

    figures: Figures
    recall: Recall
    contender: Contender
    shown: dict[str, ResolvedPair]


def compare_runs(runs: Sequence[Run], to: Path, images: Path | None, visible: bool) -> Comparison:
    shared, written = _shared(runs, visible)
    groups = subset_groups(runs[0].manifest.sizes)
    by_all, shown = _choose_pairs(runs[0], shared, written, groups)
    names, shown_ids = short_names([run.folder for run in runs]), {pair.id for pair, _ in shown}
    views = [_view(name, run, shared, by_all, shown_ids, visible) for name, run in zip(names, runs, strict=True)]
    kinds = [kind for kind in runs[0].manifest.recipes if kind in views[0].figures.kinds]
    kinds = [kind for kind in kinds if all(kind in run.manifest.recipes for run in runs)]
    verdicts = [verdict(views[0].contender, view.contender) for view in views[1:]]
    result = Comparison(
        shared=len(shared),
        written_by_all=len(by_all),
        runs=list(map(_run_as_json, names, runs, views)),
        differences=differences(runs, kinds, [sorted(view.figures.kinds) for view in views]),
        page=str(to),
        labels=[view.contender.labels for view in views],
        verdicts=verdicts,
    )
    subsets = list(dict.fromkeys(groups[pair.subset] for pair, _ in shown))
    values = dict(result) | {
        "names": names,
        "teachers": [origin_of(run).teacher for run in runs],
        "rows": comparison_rows(result),
        "label_notes": label_notes(result),
        "views": views,
        "top": axis_end(lengths for view in views for lengths in view.figures.words.values()),
        "labels": list(dict.fromkeys(label for view in views for label in view.figures.words)),
        "prompts": list(prompt_changes(runs, kinds)),
        "subsets": subsets,
        "outcomes": _OUTCOMES,
        "pictures": pictures((pair for pair, _ in shown), [images, *(run.image_root for run in runs)]),
    }
    cards = ({"pair": pair, "group": subsets.index(groups[pair.subset]), "outcome": how} for pair, how in shown)
    write_page(to, "compare", values, cards)
    return result


def _shared(runs: Sequence[Run], visible: bool) -> tuple[IdCounter, list[IdCounter]]:
    """The ids of the pairs that no run has pending, and for each run the ids that it writes."""
    shared, written = listed_by_all(runs), []
    for run in runs:
        settled, written_by_run = IdCounter(), IdCounter()
        for resolved in pairs_with_progress(run, visible, shared):
            if not resolved.pending:
                settled.add(resolved.pair.id)
            if resolved.written:
                written_by_run.add(resolved.pair.id)
        if not settled:
            raise UsageError(f"{run.folder} has yet to finish any pair that the others have. Resume it first.")
        shared = settled
        written.append(written_by_run)
    return shared, written


def _choose_pairs(
    run: Run, shared: IdCounter, written: Sequence[IdCounter], groups: dict[str, str]
) -> tuple[IdCounter, list[tuple[Pair, str]]]:
    """The ids that every run writes, and the pairs for the gallery, each with whether all, some or none write it."""
    by_all = IdCounter()
    strata: StratifiedSample[tuple[Pair, str]] = StratifiedSample(stratum_size(groups.values()), _OUTCOMES)
    for pair in read_listing(run.folder, run.manifest.selection):
        if pair.id in shared:
            writers = [pair.id in written_by_run for written_by_run in written]
            outcome = _ALL if all(writers) else _SOME if any(writers) else _NONE
            strata.offer(groups[pair.subset], outcome, pair.id, (pair, outcome))
            if outcome == _ALL:
                by_all.add(pair.id)
    return by_all, list(islice(strata, GALLERY_PAIRS))


def _view(name: str, run: Run, shared: IdCounter, by_all: IdCounter, shown: Container[str], visible: bool) -> _RunView:
    labels = run.manifest.unit_schema.labels
    view = _RunView(Figures(labels, subset_groups(run.manifest.sizes)), Recall(labels), Contender(name, run), {})
    own = teachers_own(run)
    for resolved in pairs_with_progress(own, visible, shared) if own.spec != run.spec else ():
        view.contender.add(resolved)
    for resolved in pairs_with_progress(run, visible, shared):
        view.figures.add(resolved)
        if own.spec == run.spec:
            view.contender.add(resolved)
        if resolved.written and resolved.pair.id in by_all:
            view.recall.add(resolved)
        if resolved.pair.id in shown:
            view.shown[resolved.pair.id] = resolved
    return view


def short_names(folders: Sequence[Path]) -> list[str]:
    """The shortest ends of the folders' paths that tell them apart."""
    paths = [folder.resolve().parts for folder in folders]
    length = next(n for n in range(1, max(map(len, paths)) + 1) if len({path[-n:] for path in paths}) == len(paths))
    return [str(Path(*path[-length:])) for path in paths]


def _run_as_json(name: str, run: Run, view: _RunView) -> dict[str, Any]:
    figures, total, teacher = view.figures, view.figures.total(), run.manifest.teacher
    dropped = figures.outcomes["dropped"]
    read, written = run.size, figures.outcomes.total() - dropped
    return {
        "name": name,
        "folder": str(run.folder),
        "pairs": {"read": read, "written": written, "dropped": dropped},
        "inputs": total.inputs.model_dump(),
        "reasons": {reason: count.pairs for reason, count in figures.refusals.items() if count.pairs},
        "first_try_reasons": {
            reason: count.first_tries for reason, count in figures.refusals.items() if count.first_tries
        },
        "requests": total.requests,
        "tokens": total.tokens.model_dump() | figures.tokens,
        "cost": Counters(figures.inputs.values()).cost_of_replies(teacher.price if teacher else None),
        "thinking_estimated": figures.thinking_estimated,
        "words": {label: lengths.as_json() for label, lengths in figures.words.items()},
        "recall": view.recall.as_json(),
    }
