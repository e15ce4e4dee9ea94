"""`validate`: rates for a run, shards, the authors' JSON or anyone's generations."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import orjson

from distill.core.errors import UsageError
from distill.core.files import replacing
from distill.evidence.checker import Checker
from distill.evidence.checks import CheckSettings
from distill.evidence.schema import DEFAULT_SCHEMA, load_schema
from distill.shards.arrow import read_rows
from distill.shards.summary import Counters
from distill.shards.variant_folder import FirstTries, find_variants, pick_variant
from distill.sources.authors import is_json_array
from distill.store.folder import is_run
from distill.store.manifest import read_manifest
from distill.store.run import Run
from distill.targets.variants import DEFAULT_VARIANT, split_variant
from distill.validation.audit import audit
from distill.validation.exports import exported_rows, exported_variants
from distill.validation.rates import CheckedTarget, Validation, count_rates
from distill.validation.targets import COLUMNS, TargetChecker, from_authors, from_generations, from_rows, from_run


def validate_path(
    path: Path, field: str, variant: str | None, schema: str | None, checks: Mapping[str, object], problems: Path | None
) -> Validation:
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
        # These are the teacher's rates, so the last build's options do not count.
        manifest = manifest.as_the_teacher_wrote().model_copy(update={"checks": manifest.checks._with(checks)})
        report = _rates(from_run(Run(path, manifest), counters := Counters()), path, problems)
        inputs = counters.summary().inputs
        report = report.model_copy(update={"inputs": inputs, "text_overlap": inputs.text_overlap})
        if manifest.imported:
            tries = None
        else:
            report, tries = report.model_copy(update={"counted": "inputs"}), FirstTries.of(inputs)
    elif found := cards or exported_variants(path):
        fitting = pick_variant(found, variant or DEFAULT_VARIANT)
        if variant and not fitting:
            raise UsageError(f"{path} holds {', '.join(card.variant for card in found.values())}, not {variant}.")
        folder = fitting or next(
            (at for at, card in found.items() if card.variant.endswith("boundary")), next(iter(found))
        )
        card = found[folder]
        _require_schema(schema, card.unit_schema.tokens, path)
        checker = TargetChecker(Checker(card.unit_schema, card.checks._with(checks)), card.variant, card.written_tokens)
        rows = (read_rows if cards else exported_rows)(folder, *COLUMNS)
        report, tries = _rates(from_rows(rows, checker), path, problems), card.teacher_first_tries
    else:
        raise UsageError(f"{path} holds neither a run nor shards{f' of {variant}' if variant else ''}.")
    of_teacher = {"teacher_first_tries": tries, "teacher_well_formed_rate": tries.rate if tries else None}
    return report.model_copy(update={"audit": audit(list(cards)) if cards else None, **of_teacher})


def _from_file(
    path: Path, field: str, variant: str | None, schema_name: str | None, checks: Mapping[str, object]
) -> Iterator[CheckedTarget]:
    schema = load_schema(schema_name or DEFAULT_SCHEMA)
    variant = variant or DEFAULT_VARIANT
    tokens = split_variant(variant).written_tokens(schema)
    checker = TargetChecker(Checker(schema, CheckSettings()._with(checks)), variant, tokens)
    return from_authors(path, checker) if is_json_array(path) else from_generations(path, field, checker)


def _rates(targets: Iterable[CheckedTarget], path: Path, problems: Path | None) -> Validation:
    report = count_rates(_writing_problems(targets, problems) if problems else targets)
    if not report.total and path.is_file():
        raise UsageError(f"{path} holds no targets.")
    return report


def _writing_problems(targets: Iterable[CheckedTarget], path: Path) -> Iterator[CheckedTarget]:
    with replacing(path) as file:
        for target in targets:
            if faults := target.faults:
                found = {"reasons": [fault.reason for fault in faults], "details": [fault.detail for fault in faults]}
                place = {"dataset_name": target.subset or None, "side": target.side or None}
                file.write(orjson.dumps({"index": target.index, **found, **place}) + b"\n")
            yield target


def _require_schema(name: str | None, tokens: tuple[str, ...], path: Path) -> None:
    if name and load_schema(name).tokens != tokens:
        raise UsageError(f"{path} has a schema of its own, and it is not {name}. Leave out --schema.")
