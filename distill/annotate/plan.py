"""Checking a config, and recording it in the run folder, before the first request."""

import logging
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from distill.annotate.prompts import Prompt, recipes, render_prompts
from distill.config import Config
from distill.errors import UsageError
from distill.evidence.language import NAMES
from distill.evidence.schema import Schema, load_schema
from distill.files import require_utf8
from distill.settings import Settings
from distill.shards.options import BuildOptions
from distill.shards.swap import require_replaceable
from distill.sources.pairs import Sample
from distill.sources.source import Source, open_source
from distill.store.manifest import Manifest, is_run, read_manifest
from distill.targets.tokenizer import StudentTokenizer
from distill.targets.variants import split_variant
from distill.teacher.command import require_vllm
from distill.teacher.config import TeacherConfig, resolve_teacher, teacher_settings
from distill.teacher.http import api_key

log = logging.getLogger(__name__)


class Plan(Settings):
    """A config in which nothing is wrong that can be seen without the teacher."""

    config: Config
    source: Source
    sample: Sample
    unit_schema: Schema
    prompts: dict[str, Prompt]
    teacher: dict[str, Any]
    build: BuildOptions


def make_plan(config: Config) -> Plan:
    plan = quick_plan(config)
    require_tokenizer(plan)
    return plan


def require_tokenizer(plan: Plan) -> None:
    """A mistyped tokenizer must not wait for the end of a run of days."""
    earlier, name = earlier_manifest(plan.config.out, imported=False), plan.build.tokenizer
    if name and not (earlier and earlier.build.get("tokenizer") == name):
        StudentTokenizer.load(name, plan.unit_schema.tokens)


def quick_plan(config: Config) -> Plan:
    """Leaves `require_tokenizer`, which takes seconds, to a caller that has something else to wait for."""
    earlier = earlier_manifest(config.out, imported=False)
    schema = load_schema(config.unit_schema)
    prompts = render_prompts(schema, config.checks.language, config.prompts)
    teacher = teacher_settings(config.teacher) | ({"ask": config.ask} if config.ask else {})
    _require_a_way_to(teacher, config)
    build = _build_options(config, earlier)
    if not (config.endpoints or config.serve) and any(split_variant(name).thinks for name in build._chosen()):
        raise UsageError("The cot variants need a teacher that thinks, and the embedded one does not.")
    if config.checks.language != "en":
        log.warning(
            "In %s, the checks `refusal` and `leaked_thinking` know only the commonest wordings, and `empty`, `echo` "
            "and `cut_off` miss what needs English words. Read a sample in the report.",
            NAMES[config.checks.language],
        )
    source = open_source(
        config.source, config.subsets, config.split, config.images, config.columns, qry_kind=config.qry_kind
    )
    sample = Sample(config.limit, config.sample_seed)
    return Plan(
        config=config, source=source, sample=sample, unit_schema=schema, prompts=prompts, teacher=teacher, build=build
    )


def _build_options(config: Config, earlier: Manifest | None) -> BuildOptions:
    return BuildOptions._from((earlier.build if earlier else {}) | config.build, "Wrong build option")


def earlier_manifest(out: Path, imported: bool) -> Manifest | None:
    require_utf8(out)
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file. --out takes a folder.")
    earlier = read_manifest(out) if is_run(out) else None
    if earlier and earlier.imported != imported:
        held = "imported targets" if earlier.imported else "a teacher's run"
        raise UsageError(f"{out} holds {held}. Choose another --out.")
    if not earlier:
        require_replaceable(out)
    return earlier


def _require_a_way_to(teacher: dict[str, Any], config: Config) -> None:
    api_key()
    if config.endpoints:
        return
    if not teacher.keys() & {"preset", "model"}:
        raise UsageError("Name a teacher: --endpoint URL, --teacher NAME --serve, or --teacher smolvlm for no server.")
    resolved = resolve_teacher(teacher)
    if config.serve:
        require_vllm(config.vllm)
    elif not resolved.embedded:
        raise UsageError(f"{resolved.model} needs a server: give --endpoint URL, or --serve.")
    elif not find_spec("torch"):
        raise UsageError("The embedded teacher needs PyTorch: install the extra `local`, or `pip install torch`.")


def next_manifest(plan: Plan, teacher: TeacherConfig, earlier: Manifest | None, others_running: bool) -> Manifest:
    config = plan.config
    current = recipes(plan.prompts, plan.unit_schema, teacher)
    selection = plan.sample.fingerprint(plan.source)
    known = {**earlier.earlier_recipes, **{each.id: each for each in earlier.recipes.values()}} if earlier else {}
    retry_round, retry_state = (earlier.retry_round, earlier.retry_state) if earlier else (0, "built")
    if config.retry_failed and retry_state == "built":
        retry_round, retry_state = retry_round + 1, "asking"
    manifest = Manifest(
        schema=plan.unit_schema,
        selection=selection,
        sizes=plan.sample.sizes(plan.source),
        preview=plan.sample.rows is not None,
        recipes=current,
        earlier_recipes={name: each for name, each in known.items() if name not in {r.id for r in current.values()}},
        checks=config.checks,
        always_thinks=teacher.thinking == "opened_by_template",
        retry_round=retry_round,
        retry_state=retry_state,
        image_root=str(plan.source.image_root),
        config=config.model_dump(mode="json"),
        teacher=teacher.model_dump(mode="json"),
        build=_build_options(config, earlier).model_dump(mode="json"),  # a build may have changed them since the plan
    )
    if earlier:
        changes = _changes(earlier, manifest)
        if others_running and (changes or earlier.selection != selection):
            raise UsageError(f"Other partitions are at work in {config.out} with another source or recipe.")
        if changes:
            log.warning(
                "The recipe has changed (%s). Those inputs are asked again, unless this folder has their replies "
                "under the new recipe. The old replies stay.",
                changes,
            )
    return manifest


def _changes(earlier: Manifest, manifest: Manifest) -> str:
    kinds_by_part: dict[str, list[str]] = {}
    for kind in filter(earlier.recipes.__contains__, manifest.recipes):  # a new kind has nothing to ask again
        before = earlier.recipes[kind].parts
        for part, value in manifest.recipes[kind].parts.items():
            if before.get(part) != value:
                name = f"model, from {before.get(part)} to {value}," if part == "model" else part
                kinds_by_part.setdefault(name, []).append(kind)
    return "; ".join(f"{part} for inputs of kind {', '.join(kinds)}" for part, kinds in kinds_by_part.items())
