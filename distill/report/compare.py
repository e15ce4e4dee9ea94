"""`compare`: several runs on the pairs that they share."""

from collections.abc import Container, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from distill.errors import UsageError
from distill.report.differences import differences, prompt_changes
from distill.report.gallery import GALLERY_PAIRS, pictures, stratum_size
from distill.report.origin import origin
from distill.report.page import write_page
from distill.report.recall import Recall
from distill.report.reopen import reading
from distill.report.sample import Strata
from distill.report.survey import Survey, axis_end, subset_groups
from distill.report.table import comparison_rows
from distill.shards.selection import PairSet, Run, listed_by_all
from distill.store.listing import Pair, read_listing
from distill.store.resolve import ResolvedPair

COMPARISON = "compare.html"

_ALL, _SOME, _NONE = _OUTCOMES = ("written by all", "written by some", "written by none")


class _Look(NamedTuple):
    """One run, on the shared pairs."""

    survey: Survey
    recall: Recall
    shown: dict[str, ResolvedPair]


def compare_runs(runs: Sequence[Run], to: Path, images: Path | None, visible: bool) -> dict[str, Any]:
    shared, written = _shared(runs, visible)
    groups = subset_groups(runs[0].manifest.sizes)
    by_all, shown = _sort_out(runs[0], shared, written, groups)
    looks = [_look(run, shared, by_all, {pair.id for pair, _ in shown}, visible) for run in runs]
    names = _names(runs)
    kinds = [kind for kind in runs[0].manifest.recipes if kind in looks[0].survey.kinds]
    kinds = [kind for kind in kinds if all(kind in run.manifest.recipes for run in runs)]
    result = {
        "shared": len(shared),
        "written_by_all": len(by_all),
        "runs": list(map(_figures, names, runs, looks)),
        "differences": differences(runs, kinds),
        "page": str(to),
    }
    subsets = list(dict.fromkeys(groups[pair.subset] for pair, _ in shown))
    values = result | {
        "names": names,
        "teachers": [origin(run.manifest, run.options)["teacher"] for run in runs],
        "rows": comparison_rows(result),
        "looks": looks,
        "top": axis_end(lengths for look in looks for lengths in look.survey.words.values()),
        "labels": list(dict.fromkeys(label for look in looks for label in look.survey.words)),
        "prompts": list(prompt_changes(runs, kinds)),
        "subsets": subsets,
        "outcomes": _OUTCOMES,
        "pictures": pictures((pair for pair, _ in shown), [images, *(run.manifest.image_root for run in runs)]),
    }
    cards = ({"pair": pair, "group": subsets.index(groups[pair.subset]), "outcome": how} for pair, how in shown)
    write_page(to, "compare", values, cards)
    return result


def _shared(runs: Sequence[Run], visible: bool) -> tuple[PairSet, list[PairSet]]:
    """The pairs that every run has settled, and those that each writes."""
    shared, written = listed_by_all(runs), []
    for run in runs:
        settled, own = PairSet(), PairSet()
        for each in reading(run, visible, shared):
            if not each.pending:
                settled.add(each.pair.id)
            if each.written:
                own.add(each.pair.id)
        if not settled:
            raise UsageError(f"{run.folder} has yet to finish any pair that the others have. Resume it first.")
        shared = settled
        written.append(own)
    return shared, written


def _sort_out(
    run: Run, shared: PairSet, written: Sequence[PairSet], groups: dict[str, str]
) -> tuple[PairSet, list[tuple[Pair, str]]]:
    """The pairs that all write, and the gallery's with their outcomes."""
    by_all = PairSet()
    strata: Strata[tuple[Pair, str]] = Strata(stratum_size(groups.values()), _OUTCOMES)
    for pair in read_listing(run.folder, run.manifest.selection):
        if pair.id in shared:
            writers = [pair.id in own for own in written]
            outcome = _ALL if all(writers) else _SOME if any(writers) else _NONE
            strata.offer(groups[pair.subset], outcome, pair.id, (pair, outcome))
            if outcome == _ALL:
                by_all.add(pair.id)
    return by_all, list(islice(strata, GALLERY_PAIRS))


def _look(run: Run, shared: PairSet, by_all: PairSet, shown: Container[str], visible: bool) -> _Look:
    labels = run.manifest.unit_schema.labels
    look = _Look(Survey(labels, subset_groups(run.manifest.sizes)), Recall(labels), {})
    for each in reading(run, visible, shared):
        look.survey.add(each)
        if each.written and each.pair.id in by_all:
            look.recall.add(each)
        if each.pair.id in shown:
            look.shown[each.pair.id] = each
    return look


def _names(runs: Sequence[Run]) -> list[str]:
    """The shortest ends of the folders' paths that tell them apart."""
    paths = [run.folder.resolve().parts for run in runs]
    length = next(n for n in range(1, max(map(len, paths)) + 1) if len({path[-n:] for path in paths}) == len(paths))
    return [str(Path(*path[-length:])) for path in paths]


def _figures(name: str, run: Run, look: _Look) -> dict[str, Any]:
    survey, total = look.survey, look.survey.total()
    cost, dropped = total.cost(), survey.outcomes["dropped"]
    read, written = sum(run.manifest.sizes.values()), survey.outcomes.total() - dropped
    return {
        "name": name,
        "folder": str(run.folder),
        "pairs": {"read": read, "written": written, "dropped": dropped},
        "inputs": total.inputs(),
        "reasons": {reason: each.pairs for reason, each in survey.refusals.items() if each.pairs},
        "first_try_reasons": {reason: each.first_tries for reason, each in survey.refusals.items() if each.first_tries},
        "requests": cost["requests"],
        "tokens": cost["tokens"] | survey.tokens,
        "thinking_estimated": survey.thinking_estimated,
        "words": {label: lengths.as_json() for label, lengths in survey.words.items()},
        "recall": look.recall.as_json(),
    }
