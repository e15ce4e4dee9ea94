"""`validate`: rates for a run, shards, the authors' JSON or anyone's generations."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import orjson

from distill.errors import UsageError
from distill.evidence.checks import CheckSettings
from distill.evidence.judge import Judge
from distill.evidence.schema import DEFAULT_SCHEMA, load_schema
from distill.files import replacing
from distill.report import items
from distill.report.audit import audit
from distill.report.rates import Item, Rates
from distill.report.summary import InputCounts
from distill.shards.authors import is_json_array
from distill.shards.layout import find_variants, pick_variant
from distill.store.manifest import is_run, read_manifest
from distill.targets.variants import DEFAULT_VARIANT, split_variant


def validate_path(
    path: Path, field: str, variant: str | None, schema: str | None, checks: Mapping[str, Any], problems: Path | None
) -> dict[str, Any]:
    split_variant(variant or DEFAULT_VARIANT)
    if not path.exists():
        raise UsageError(f"No such file or folder: {path}")
    if problems and problems.resolve() == path.resolve():
        raise UsageError("--problems would overwrite the file that is being read.")
    if path.is_file():
        return _rates(_from_file(path, field, variant, schema, checks), path, problems)
    cards = find_variants(path)
    if is_run(path) and not variant:
        manifest = read_manifest(path)
        _require_schema(schema, manifest.unit_schema.tokens, path)
        counts = InputCounts()
        manifest = manifest.model_copy(update={"checks": manifest.checks._with(checks)})
        report = _rates(items.from_run(path, manifest, counts), path, problems)
        report |= {"inputs": counts.inputs(), "text_overlap": counts.inputs()["text_overlap"]}
    elif cards:
        fitting = pick_variant(cards, variant or DEFAULT_VARIANT)
        if variant and not fitting:
            raise UsageError(f"{path} holds {', '.join(card.variant for card in cards.values())}, not {variant}.")
        folder = fitting or next(iter(cards))
        card = cards[folder]
        _require_schema(schema, card.unit_schema.tokens, path)
        judge = items.TargetJudge(Judge(card.unit_schema, card.checks._with(checks)), card.variant, card.written_tokens)
        report = _rates(items.from_shards(folder, judge), path, problems)
    else:
        raise UsageError(f"{path} holds neither a run nor shards{f' of {variant}' if variant else ''}.")
    return report | {"audit": audit(list(cards)) if cards else None}


def _from_file(
    path: Path, field: str, variant: str | None, schema_name: str | None, checks: Mapping[str, Any]
) -> Iterator[Item]:
    schema = load_schema(schema_name or DEFAULT_SCHEMA)
    variant = variant or DEFAULT_VARIANT
    tokens = split_variant(variant).written_tokens(schema)
    judge = items.TargetJudge(Judge(schema, CheckSettings()._with(checks)), variant, tokens)
    return items.from_authors(path, judge) if is_json_array(path) else items.from_generations(path, field, judge)


def _rates(judged: Iterable[Item], path: Path, problems: Path | None) -> dict[str, Any]:
    rates = Rates()
    with replacing(problems) if problems else nullcontext() as file:
        for item in judged:
            rates.add(item)
            if file and item.faults:
                line = {
                    "index": item.index,
                    "reasons": [fault.reason for fault in item.faults],
                    "details": [fault.detail for fault in item.faults],
                    "dataset_name": item.subset or None,
                    "side": item.side or None,
                }
                file.write(orjson.dumps(line) + b"\n")
    report = rates.as_json()
    if not report["total"] and path.is_file():
        raise UsageError(f"{path} holds no targets.")
    return report


def _require_schema(name: str | None, tokens: tuple[str, ...], path: Path) -> None:
    if name and load_schema(name).tokens != tokens:
        raise UsageError(f"{path} has a schema of its own, and it is not {name}. Leave out --schema.")
