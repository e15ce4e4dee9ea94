"""Checking a config, and recording it in the run folder, before the first request."""

from importlib.util import find_spec

from distill.annotate.prompts import Prompt, render_prompts
from distill.annotate.recipes import recipe_changes, recipes
from distill.config import Config
from distill.core.errors import UsageError, log
from distill.core.settings import FrozenModel
from distill.core.teacher_settings import TeacherConfig
from distill.evidence.language import NAMES
from distill.evidence.schema import Schema, load_schema
from distill.sources.pairs import Sample
from distill.sources.source import Source, open_source
from distill.store.manifest import OUTLIVE_A_RUN, Manifest, earlier_manifest, options_in_force
from distill.support.choice import check_judge
from distill.targets.options import BuildOptions
from distill.targets.tokenizer import StudentTokenizer
from distill.targets.variants import split_variant
from distill.teacher.choice import TeacherChoice
from distill.teacher.vllm.command import require_vllm
from distill.teacher.vllm.http import api_key


class Plan(FrozenModel):
    """A config that has passed every check that needs no teacher, with its source opened and its prompts rendered."""

    config: Config
    source: Source
    sample: Sample
    unit_schema: Schema
    prompts: dict[str, Prompt]
    teacher: TeacherChoice
    build: BuildOptions


def make_plan(config: Config) -> Plan:
    earlier = earlier_manifest(config.out, imported=False)
    schema = load_schema(config.unit_schema)
    prompts = render_prompts(schema, config.checks.language, config.prompts)
    teacher = TeacherChoice.of(config.teacher, config.ask, config.thinking_budget)
    _require_reachable(teacher, config)
    build = options_in_force(earlier, config.build)
    if config.verify:
        check_judge(config.judge)
    elif build.min_support and not (earlier and earlier.judge):
        raise UsageError("--min-support needs scores: add --verify, or leave it for a build after `distill verify`.")
    if not (config.endpoints or config.serve) and any(split_variant(name).thinks for name in build.chosen_variants()):
        raise UsageError("The cot variants need a teacher that thinks, and the embedded one does not.")
    if config.thinking_budget and not (config.endpoints or config.serve):
        raise UsageError("A thinking budget needs a teacher that thinks, and the embedded one does not.")
    if config.checks.language != "en":
        log.warning(
            "In %s, the checks `refusal` and `leaked_thinking` know only the commonest wordings, and `empty`, `echo` "
            "and `cut_off` miss what needs English words. Read a sample in the report.",
            NAMES[config.checks.language],
        )
    source = open_source(
        config.source,
        config.subsets,
        config.split,
        config.images,
        config.columns,
        qry_kind=config.qry_kind,
        kept=config.keep_columns,
    )
    if build.tokenizer and not (earlier and earlier.build.tokenizer == build.tokenizer):
        StudentTokenizer.load(build.tokenizer, schema.tokens)  # a mistyped one must not wait for a run of days to end
    sample = Sample(config.limit, config.sample_seed)
    return Plan(
        config=config, source=source, sample=sample, unit_schema=schema, prompts=prompts, teacher=teacher, build=build
    )


def _require_reachable(teacher: TeacherChoice, config: Config) -> None:
    api_key()
    if config.endpoints:
        return
    if not teacher.is_named:
        raise UsageError("Name a teacher: --endpoint URL, --teacher NAME --serve, or --teacher smolvlm for no server.")
    resolved = teacher.resolve()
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
    known = {**earlier.earlier_recipes, **{recipe.id: recipe for recipe in earlier.recipes.values()}} if earlier else {}
    retry_round, retry_state = (earlier.retry_round, earlier.retry_state) if earlier else (0, "built")
    if config.retry_failed and retry_state == "built":
        retry_round, retry_state = retry_round + 1, "asking"
    manifest = Manifest(
        schema=plan.unit_schema,
        selection=selection,
        sizes=plan.sample.sizes(plan.source),
        preview=plan.sample.rows is not None,
        recipes=current,
        earlier_recipes={
            name: recipe for name, recipe in known.items() if name not in {r.id for r in current.values()}
        },
        checks=config.checks,
        kept_columns=config.keep_columns,
        always_thinks=teacher.thinking == "opened_by_template",
        retry_round=retry_round,
        retry_state=retry_state,
        image_root=str(plan.source.image_root),
        config=config.model_dump(mode="json"),
        teacher=teacher,
        build=options_in_force(earlier, config.build),  # a build may have changed them since the plan
        **{name: getattr(earlier, name) for name in OUTLIVE_A_RUN if earlier},
    )
    if earlier:
        changes = recipe_changes(earlier, manifest)
        if others_running and (changes or earlier.selection != selection):
            raise UsageError(f"Other partitions are at work in {config.out} with another source or recipe.")
        if changes:
            log.warning(
                "The recipe has changed (%s). Those inputs are asked again, unless this folder has their replies "
                "under the new recipe. The old replies stay.",
                changes,
            )
    return manifest
