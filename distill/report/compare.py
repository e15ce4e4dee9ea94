"""`compare`: several runs on the pairs that they share."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice
from pathlib import Path
from typing import Any

import regex

from distill.errors import UsageError
from distill.report.gallery import GALLERY_PAIRS, pictures, stratum_size
from distill.report.origin import origin, setting_text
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

_OUTCOMES = ("written by some", "written by all", "written by none")
_DIFF_CHARS = 40_000  # of one kind's prompts, over all the runs


def compare_runs(runs: Sequence[Run], to: Path, images: Path | None, visible: bool) -> dict[str, Any]:
    shared, written = _shared(runs, visible)
    groups = subset_groups(runs[0].manifest.sizes)
    strata: Strata[tuple[Pair, str]] = Strata(stratum_size(groups.values()))
    for pair in read_listing(runs[0].folder, runs[0].manifest.selection):
        if pair.id in shared:
            writers = [pair.id in own for own in written]
            outcome = _OUTCOMES[1 if all(writers) else 0 if any(writers) else 2]
            strata.offer(groups[pair.subset], outcome, pair.id, (pair, outcome))
    shown = list(islice(strata, GALLERY_PAIRS))
    views: dict[str, list[ResolvedPair]] = {pair.id: [] for pair, _ in shown}
    names, surveys, figures = _names(runs), [], []
    for name, run in zip(names, runs, strict=True):
        labels = run.manifest.unit_schema.labels
        survey, recall = Survey(labels, subset_groups(run.manifest.sizes)), Recall(labels)
        by_all = 0
        for each in reading(run, visible, shared):
            survey.add(each)
            if all(each.pair.id in own for own in written) and each.written:
                recall.add(each)
                by_all += 1
            if each.pair.id in views:
                views[each.pair.id].append(each)
        surveys.append(survey)
        figures.append({"name": name, "folder": str(run.folder), **_figures(run, survey), "recall": recall.as_json()})
    origins = [origin(run.manifest, run.options) for run in runs]
    kinds = [kind for kind in runs[0].manifest.recipes if kind in surveys[0].kinds]
    result: dict[str, Any] = {
        "shared": len(shared),
        "written_by_all": by_all,
        "runs": figures,
        "differences": _differences(runs, origins, kinds),
        "page": str(to),
    }
    subsets = list(dict.fromkeys(groups[pair.subset] for pair, _ in shown))
    values = result | {
        "names": names,
        "teachers": [each["teacher"] for each in origins],
        "rows": comparison_rows(result),
        "surveys": surveys,
        "top": axis_end(lengths for survey in surveys for lengths in survey.words.values()),
        "schemas": [run.manifest.unit_schema.labels for run in runs],
        "labels": list(dict.fromkeys(label for survey in surveys for label in survey.words)),
        "differing": {name: list(map(setting_text, own)) for name, own in result["differences"].items()},
        "prompts": list(_prompt_changes(runs, origins, names, kinds)),
        "subsets": subsets,
        "outcomes": _OUTCOMES,
        "pictures": pictures((pair for pair, _ in shown), [images, *(run.manifest.image_root for run in runs)]),
    }
    cards = (
        {
            "pair": pair,
            "group": subsets.index(groups[pair.subset]),
            "outcome": outcome,
            "views": [(each, {side.role: side for side in each.inputs}) for each in views[pair.id]],
        }
        for pair, outcome in shown
    )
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


def _names(runs: Sequence[Run]) -> list[str]:
    """The shortest ends of the folders' paths that tell them apart."""
    paths = [run.folder.resolve().parts for run in runs]
    length = next(n for n in range(1, max(map(len, paths)) + 1) if len({path[-n:] for path in paths}) == len(paths))
    return [str(Path(*path[-length:])) for path in paths]


def _figures(run: Run, survey: Survey) -> dict[str, Any]:
    total, dropped = survey.total(), survey.outcomes["dropped"]
    cost = total.cost()
    return {
        "pairs": {
            "read": sum(run.manifest.sizes.values()),
            "written": survey.outcomes.total() - dropped,
            "dropped": dropped,
        },
        "inputs": total.inputs(),
        "reasons": {reason: each.pairs for reason, each in survey.refusals.items() if each.pairs},
        "first_try_reasons": {reason: each.first_tries for reason, each in survey.refusals.items() if each.first_tries},
        "requests": cost["requests"],
        "tokens": cost["tokens"] | survey.tokens,
        "thinking_estimated": survey.thinking_estimated,
        "words": {label: lengths.as_json() for label, lengths in survey.words.items()},
    }


def _differences(runs: Sequence[Run], origins: Sequence[dict[str, Any]], kinds: Sequence[str]) -> dict[str, list[Any]]:
    """Each setting that is not the same in all the runs, with its value in each."""
    described = []
    for run, own in zip(runs, origins, strict=True):
        prompts = {f"prompt.{kind}": run.manifest.recipes[kind].parts.get("prompt", "")[:8] or None for kind in kinds}
        units = [f"{unit.label} {unit.token}" for unit in run.manifest.unit_schema.units]
        named = {name: own[name] for name in ("teacher", "source", "schema")}
        described.append(
            named | {"units": units, "tokenizer": run.options._tokenizer_name()} | prompts | own["settings"]
        )
    if len({own["teacher"] for own in origins}) == 1:  # two checkpoints may differ in their folders alone
        for run, own in zip(runs, described, strict=True):
            own["teacher"] = run.manifest.recipes[kinds[0]].parts["model"] if kinds else None
    names = dict.fromkeys(name for own in described for name in own)
    table = {name: [own.get(name) for own in described] for name in names}
    return {name: values for name, values in table.items() if any(value != values[0] for value in values)}


def _prompt_changes(
    runs: Sequence[Run], origins: Sequence[dict[str, Any]], names: Sequence[str], kinds: Sequence[str]
) -> Iterator[tuple[str, str, list[tuple[str, str]]]]:
    """(kind, run, its prompt word by word against the first run's), where they differ."""
    for kind in kinds:
        first, *others = ("\n\n".join(own["prompts"].get(kind, ()))[: _DIFF_CHARS // len(runs)] for own in origins)
        for name, run, other in zip(names[1:], runs[1:], others, strict=True):
            if run.manifest.recipes[kind].parts.get("prompt") != runs[0].manifest.recipes[kind].parts.get("prompt"):
                yield kind, name, list(_word_diff(first, other))


def _word_diff(old: str, new: str) -> Iterator[tuple[str, str]]:
    before, after = (regex.findall(r"\S+\s*|\s+", text) for text in (old, new))
    for change, old_start, old_end, start, end in SequenceMatcher(None, before, after).get_opcodes():
        if change in ("replace", "delete"):
            yield "del", "".join(before[old_start:old_end])
        if change != "delete":
            yield "span" if change == "equal" else "ins", "".join(after[start:end])
