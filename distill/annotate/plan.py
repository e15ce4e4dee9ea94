"""Checking a config, and recording it in the run folder, before the first request."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

from distill.annotate.prompts import Prompt, read_templates, render_prompts
from distill.annotate.recipes import as_asked, recipe_changes, recipes
from distill.annotate.resuming import (
    OF_THE_RECIPE,
    OF_THE_TEACHER,
    completed,
    given_settings,
    reads_every_split,
    recognised,
)
from distill.config import NO_PROMPTS, Config
from distill.core.errors import UsageError, log
from distill.core.kinds import KINDS
from distill.core.settings import FrozenModel
from distill.core.teacher_settings import TeacherConfig
from distill.evidence.checks import CheckSettings
from distill.evidence.language import NAMES
from distill.evidence.schema import Schema, load_schema
from distill.judge.choice import check_reviser
from distill.sources.opening import open_source
from distill.sources.pairs import Sample
from distill.sources.source import Source
from distill.store.manifest import Given, Manifest
from distill.store.opening import earlier_run
from distill.store.recording import flags_for_the_build
from distill.store.run import Run
from distill.targets.tokenizer import StudentTokenizer
from distill.targets.variants import split_variant
from distill.teacher.api import api_key
from distill.teacher.choice import TeacherChoice
from distill.teacher.vllm.command import require_vllm
from distill.teacher.vllm.probe import NO_WHOLE_THINKING


class Plan(FrozenModel):
    """A config that has passed every check that needs no teacher, with its source opened and its prompts rendered."""

    config: Config
    source: Source
    sample: Sample
    unit_schema: Schema
    templates: dict[str, str]
    replaced: dict[str, str]
    """The earlier text, the folder's or the bundled one, of each template that the user has edited."""
    prompts: dict[str, Prompt]
    teacher: TeacherChoice
    checks: CheckSettings
    needs_thinking: bool
    """The build will have a `cot` variant."""
    given: Given
    named: frozenset[str]
    """The settings that the command itself gives."""

    def idle_edits(self, ask: str, kinds: Collection[str] = KINDS) -> set[str]:
        """The edited templates that change the first try at none of these kinds of input."""

        def first_tries(templates: dict[str, str]) -> object:
            with suppress(UsageError):
                prompts = render_prompts(self.unit_schema, self.config.checks.language, templates)
                return [prompts[kind].first_try(ask) for kind in kinds]
            return None

        undone = ((name, self.templates | {name: text}) for name, text in self.replaced.items())
        return {name for name, templates in undone if first_tries(templates) == first_tries(self.templates)}


def make_plan(config: Config, is_preview: bool = False) -> Plan:
    """A preview takes over nothing from the preview that it replaces, but for --max-cost."""
    settings, run = given_settings(config), earlier_run(config.out, imported=False)
    earlier = run.manifest if run and not (is_preview and run.manifest.preview) else None
    limit = run.manifest.config.get("max_cost") if run and not earlier else None
    config = completed(({} if limit is None else {"max_cost": limit}) | settings, earlier)
    given, spec = flags_for_the_build(run if earlier else None, config.build, settings.get("checks", {}), config.verify)
    schema = earlier.unit_schema if earlier and "schema" not in settings else load_schema(config.unit_schema)
    templates, prompts = _prompts(config, schema, None if "prompts" in settings else earlier)
    teacher = TeacherChoice.of(config.teacher, config.ask, config.thinking_budget, config.thinking)
    stored = config.model_dump(mode="json")
    if earlier and not earlier.preview and all(earlier.config.get(name) == stored[name] for name in OF_THE_TEACHER):
        teacher = replace(teacher, settled=earlier.teacher)
    if run and (before := run.manifest.teacher) and not before.model_pattern:
        teacher = replace(teacher, presetless=before.weights or before.model)
    _require_reachable(teacher, config)
    if config.verify:
        check_reviser(config.judge, run if earlier else None)
    elif spec.options.min_support and not spec.support:
        raise UsageError("--min-support needs scores: add --verify, or leave it for a build after `distill verify`.")
    is_embedded = not (config.endpoints or config.serve)
    needs_thinking = any(split_variant(name).thinks for name in spec.options.chosen_variants())
    if is_embedded and needs_thinking:
        raise UsageError("The cot variants need a teacher that thinks, and the embedded one does not.")
    if needs_thinking and teacher.resolve("unknown").think is False:
        raise UsageError(NO_WHOLE_THINKING.format("its thinking is turned off"))
    if is_embedded and settings.keys() & {"price", "rpm"}:
        raise UsageError("--price and --rpm are for a teacher behind a server, and the embedded one is not.")
    if is_embedded and "thinking_budget" in settings:
        raise UsageError("A thinking budget needs a teacher that thinks, and the embedded one does not.")
    if config.checks.language != "en":
        log.warning(
            "In %s, the checks `refusal` and `leaked_thinking` know only the commonest wordings, and `empty`, `echo` "
            "and `cut_off` miss what needs English words. Read a sample in the report.",
            NAMES[config.checks.language],
        )
    source = open_source(
        str(config.source),
        config.subsets,
        config.split,
        config.images,
        config.columns,
        purpose="any" if reads_every_split(config, earlier) else "training",
        qry_kind=config.qry_kind,
        pos_kind=config.pos_kind,
        corpus=config.corpus,
        qrels=config.qrels,
        kept=config.keep_columns,
        recognise=partial(recognised, config=config, earlier=run.manifest if run else None),
    )
    if (tokenizer := spec.options.tokenizer) and not (run and run.last_spec.options.tokenizer == tokenizer):
        StudentTokenizer.load(tokenizer, schema.tokens)  # a mistyped one must not wait for a run of days to end
    unedited = read_templates(None, earlier.templates if earlier else {}) if config.prompts != NO_PROMPTS else {}
    return Plan(
        replaced={name: text for name, text in unedited.items() if templates.get(name, text) != text},
        config=config,
        source=source,
        sample=Sample(config.limit, config.sample_seed),
        unit_schema=schema,
        templates=templates,
        prompts=prompts,
        teacher=teacher,
        checks=spec.checks,
        needs_thinking=needs_thinking,
        given=given.model_copy(update={"checks": spec.checks.model_dump(mode="json")}) if is_preview else given,
        named=frozenset(name for name, value in settings.items() if value != {}),
    )


def _prompts(config: Config, schema: Schema, earlier: Manifest | None) -> tuple[dict[str, str], dict[str, Prompt]]:
    """With `earlier`, from its templates."""
    language = config.checks.language
    if not earlier:
        templates = read_templates(None if config.prompts == NO_PROMPTS else config.prompts)
        return templates, render_prompts(schema, language, templates)
    prompts = render_prompts(schema, language, templates := read_templates(None, earlier.templates))
    if earlier.teacher and (schema, language) == (earlier.unit_schema, earlier.config["checks"]["language"]):
        prompts = as_asked(prompts, earlier, earlier.teacher.ask)
    return templates, prompts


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


def next_manifest(plan: Plan, teacher: TeacherConfig, run: Run | None, others_running: bool) -> Manifest:
    config, earlier = plan.config, run.manifest if run else None
    current = recipes(plan.prompts, plan.unit_schema, teacher)
    known = earlier.earlier_recipes | {recipe.id: recipe for recipe in earlier.recipes.values()} if earlier else {}
    for kind, recipe in current.items():
        if before := known.pop(recipe.id, None):
            kept = {"versions": before.versions} | ({} if "prompts" in plan.named else {"prompts": before.prompts})
            current[kind] = recipe.model_copy(update=kept)
    retry_round, retry_asked = (earlier.retry_round, earlier.retry_asked) if earlier else (0, True)
    built = run.last_spec.basis.retry_round if run and run.last_spec.basis else 0
    if config.retry_failed and retry_round == built:
        retry_round, retry_asked = retry_round + 1, False
    manifest = Manifest(
        config=config.model_dump(mode="json"),
        tables=plan.source.hashes,
        source_name=plan.source.name,
        every_split=not (earlier and earlier.preview) and reads_every_split(config, earlier),
        taskless_subsets=plan.source.taskless_subsets,
        image_root=str(plan.source.image_root),
        selection=plan.sample.fingerprint(plan.source),
        sizes=plan.sample.sizes(plan.source),
        preview=plan.sample.rows is not None,
        kept_columns=config.keep_columns,
        schema=plan.unit_schema,
        templates=plan.templates,
        teacher=teacher,
        recipes=current,
        earlier_recipes=known,
        retry_round=retry_round,
        retry_asked=retry_asked,
    )
    changes = recipe_changes(earlier, manifest) if earlier else ""
    if earlier and others_running and (changes or earlier.selection != manifest.selection):
        raise UsageError(f"Other partitions are at work in {config.out} with another source or recipe.")
    if changes and not plan.named & {"source", "checks", *OF_THE_RECIPE}:
        raise UsageError(
            f"This would not repeat the folder's run: the recipe has changed ({changes}). To change the teacher, name "
            "it with --teacher. For the same weights at another path, see `same_as`."
        )
    if changes:
        log.warning(
            "The recipe has changed (%s). Those inputs are asked again, unless this folder has their replies "
            "under the new recipe. The old replies stay.",
            changes,
        )
    return manifest
