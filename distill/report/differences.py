"""What differs in how some runs were made: settings, and prompts word by word."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any

import regex

from distill.core.ids import digest
from distill.shards.origin import origin_of
from distill.store.run import Run

_DIFF_CHARS = 40_000  # of one kind's prompts, over all the runs


def differences(runs: Sequence[Run], kinds: Sequence[str], own_kinds: Sequence[list[str]]) -> dict[str, list[Any]]:
    """Each setting that is not the same in all the runs, with its value in each. All runs have the `kinds`."""
    described = [_described(run, kinds) | {"kinds": own} for run, own in zip(runs, own_kinds, strict=True)]
    if len({settings["teacher"] for settings in described}) == 1:  # two checkpoints may differ in their folders alone
        for run, settings in zip(runs, described, strict=True):
            settings["teacher"] = next(iter(run.manifest.recipes.values())).parts["model"]
    table = {
        name: [settings.get(name) for settings in described] for described_run in described for name in described_run
    }
    differing = {name: values for name, values in table.items() if any(value != values[0] for value in values)}
    for kind in kinds:
        if f"prompt.{kind}" in differing:
            differing.pop(f"repair_prompt.{kind}", None)  # its hash covers the first try's wording too
    return differing


def prompt_changes(runs: Sequence[Run], kinds: Sequence[str]) -> Iterator[tuple[str, int, list[tuple[str, str]]]]:
    """(kind, run, its prompt word by word against the first run's), where they differ."""
    prompts = [origin_of(run).prompts for run in runs]
    for kind in kinds:
        hashes = [run.manifest.recipes[kind].parts.get("prompt") for run in runs]
        texts = ["\n\n".join(item.get(kind, ()))[: _DIFF_CHARS // len(runs)] for item in prompts]
        for number, item in enumerate(hashes):
            if item != hashes[0]:
                yield kind, number, list(_word_diff(texts[0], texts[number]))


def _described(run: Run, kinds: Sequence[str]) -> dict[str, Any]:
    manifest, origin = run.manifest, origin_of(run)
    described = {name: getattr(origin, name) for name in ("teacher", "source", "schema")}
    described["units"] = [f"{unit.label} {unit.token}" for unit in manifest.unit_schema.units]
    described["tokenizer"] = run.options.public_tokenizer_name()
    for kind in () if manifest.imported else kinds:
        described[f"prompt.{kind}"] = manifest.recipes[kind].parts["prompt"][:8]
        if manifest.teacher and manifest.teacher.ask == "all":
            described[f"repair_prompt.{kind}"] = digest("wording", manifest.recipes[kind].prompts)[:8]
    return described | origin.settings


def _word_diff(old: str, new: str) -> Iterator[tuple[str, str]]:
    """(HTML tag, text)"""
    before, after = (regex.findall(r"\S+\s*|\s+", text) for text in (old, new))
    for change, old_start, old_end, start, end in SequenceMatcher(None, before, after).get_opcodes():
        if change in ("replace", "delete"):
            yield "del", "".join(before[old_start:old_end])
        if change != "delete":
            yield "span" if change == "equal" else "ins", "".join(after[start:end])
