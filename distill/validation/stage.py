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
from distill.shards.variant_folder import (
    FirstTries,
    VariantCard,
    build_of,
    find_variants,
    pick_variant,
    read_export_card,
)
from distill.sources.authors import is_json_array
from distill.store.folder import is_run, replicates_of, require_outside_runs
from distill.store.opening import open_run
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
    if problems:
        require_outside_runs(problems, "--problems")
    if path.is_file():
        return _of_file(path, field, variant, schema, checks, problems)
    cards = find_variants(path)
    if is_run(path) and not variant:
        run = open_run(path).as_the_teacher_wrote()  # these are the teacher's rates
        _require_schema(schema, run.manifest.unit_schema.tokens, path)
        run = run.with_spec(checks=run.spec.checks.changed(checks))
        report = _rates(from_run(run, counters := Counters()), path, problems)
        inputs = counters.summary().inputs
        report = report.model_copy(update={"inputs": inputs, "text_overlap": inputs.text_overlap})
        if run.manifest.imported:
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
        checker = TargetChecker(
            Checker(card.unit_schema, card.checks.changed(checks)), card.variant, card.written_tokens
        )
        rows = (read_rows if cards else exported_rows)(folder, *COLUMNS)
        report, tries = _rates(from_rows(rows, checker), path, problems), card.teacher_first_tries
    else:
        raise UsageError(f"{path} holds neither a run nor shards{f' of {variant}' if variant else ''}.")
    return _with_tries(report, tries).model_copy(
        update={"audit": audit(list(cards), _siblings(cards)) if cards else None}
    )


def _with_tries(report: Validation, tries: FirstTries | None) -> Validation:
    return report.model_copy(
        update={"teacher_first_tries": tries, "teacher_well_formed_rate": tries.rate if tries else None}
    )


def _siblings(cards: Mapping[Path, VariantCard]) -> dict[str, Path]:
    """By name: the variants of a build's replicates, or for a replicate one variant of its build."""
    if not (build := build_of(next(iter(cards)))):
        return {}
    if build in replicates_of(home := build.parent.parent).values():
        found = sorted(
            find_variants(home / "shards").items(), key=lambda each: not split_variant(each[1].variant).has_spans
        )
        return {f"the build's {card.variant}": folder for folder, card in found[:1]}
    if len(cards) < len(find_variants(build)):  # one variant was named
        return {}
    return {
        f"{replicate.name}/{card.variant}": folder
        for replicate in replicates_of(build).values()
        for folder, card in find_variants(replicate).items()
    }


def _of_file(
    path: Path, field: str, variant: str | None, schema: str | None, checks: Mapping[str, object], problems: Path | None
) -> Validation:
    card = read_export_card(path)
    units = card.unit_schema if card and not schema else load_schema(schema or DEFAULT_SCHEMA)
    variant = variant or (card.variant if card else DEFAULT_VARIANT)
    tokens = split_variant(variant).written_tokens(units, not card or card.trailing_keeps_tokens is not False)
    checker = TargetChecker(Checker(units, (card.checks if card else CheckSettings()).changed(checks)), variant, tokens)
    targets = from_authors(path, checker) if is_json_array(path) else from_generations(path, field, checker)
    report = _rates(targets, path, problems)
    return _with_tries(report, card.teacher_first_tries) if card else report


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
