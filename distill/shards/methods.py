"""The methods paragraph of a build, for a paper. It says what was sent and written, which may differ from settings."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence

from distill.annotate.prompts import read_templates, render_prompts
from distill.core.files import public_name
from distill.core.ids import digest
from distill.core.kinds import KINDS
from distill.core.shares import percent
from distill.core.tables import counts
from distill.core.teacher_settings import ImageSettings
from distill.core.versions import NOT_RECORDED, PACKAGE
from distill.evidence.checks import CHECKS
from distill.evidence.language import NAMES
from distill.evidence.schema import Schema
from distill.shards.summary import Counters, Summary
from distill.sources.clips import FRAMES
from distill.store.history import SENT_SAMPLING
from distill.store.replies import FIRST_REVISION
from distill.store.run import Run
from distill.targets.variants import split_variant

_UNUSED = {"top_k": (-1, 0), "top_p": (1,), "min_p": (0,), "repetition_penalty": (1,), "presence_penalty": (0,)}
_COUNTED = re.compile(r"([\d,]+) (unit|input|pair|step|further round|hard negative)\(s\)")
_MOST_NAMED = 25


def methods_text(run: Run, summary: Summary, counters: Counters, schema: Schema, matched_with: Sequence[str]) -> str:
    parts = (
        _source(run),
        () if run.manifest.imported else _teacher(run, summary, counters),
        _checks(run, summary),
        _changes(run, summary, matched_with),
        _variants(run, summary, schema),
        _versions(run),
    )
    text = " ".join(" ".join(sentence.split()) for part in parts for sentence in part)
    return _COUNTED.sub(lambda found: f"{found[1]} {found[2]}{'' if found[1] == '1' else 's'}", text)


def _source(run: Run) -> Iterator[str]:
    manifest, config = run.manifest, run.manifest.config
    hashes = [table.sha256 for table in manifest.tables]
    facts = [f"split {config['split']}"] if config.get("split") else []
    facts += [f"{name} {public_name(config[name])}" for name in ("corpus", "qrels") if config.get(name)]
    if len(hashes) == 1:
        facts.append(f"SHA-256 {hashes[0]}")
    elif hashes:
        facts.append(f"{len(hashes)} tables, whose hashes are in the run's manifest")
    name = public_name(str(config.get("source", ""))) + (f" ({'; '.join(facts)})" if facts else "")
    subsets = _listed(f"{size:,} of {subset}" for subset, size in manifest.sizes.items())
    subsets = "" if list(manifest.sizes) == [manifest.source_name] else f": {subsets}"
    if manifest.imported:
        yield f"The evidence of {run.size:,} pairs was imported from {name}{subsets}."
    elif manifest.preview or run.size == config.get("limit"):
        sample = "a preview's stratified sample" if manifest.preview else "a random sample"
        yield f"We drew {sample} of {run.size:,} pairs from {name}, with seed {config['sample_seed']}{subsets}."
    else:
        yield f"We read {run.size:,} pairs from {name}{subsets}."


def _teacher(run: Run, summary: Summary, counters: Counters) -> Iterator[str]:
    manifest, teacher, schema = run.manifest, run.manifest.teacher, run.manifest.unit_schema
    assert teacher
    language, kinds = manifest.config["checks"]["language"], sorted(counters.kinds)
    bundled = render_prompts(schema, language, read_templates(None))
    own = [
        kind
        for kind in kinds
        if digest("prompt", bundled[kind].first_try(teacher.ask)) != manifest.recipes[kind].parts["prompt"]
    ]
    prompts = f"our own prompts for inputs of kind {_listed(own)}" if own else f"the prompts of {PACKAGE}"
    prompts += f", and those of {PACKAGE} for the others" if own and own != kinds else ""
    way = "one request for each unit" if teacher.ask == "units" else "one request for all units"
    yield (
        f"The teacher, {public_name(manifest.recipes['text'].parts['model'])}, was asked for {len(schema.units)} "
        f"unit(s) of evidence ({_listed(schema.labels)}) about each of {summary.inputs.total:,} distinct inputs, in "
        f"{NAMES[language]}. It saw one input at a time, and got {way}, with {prompts}."
    )
    yield from _images(teacher.image, counters)
    if sent := sorted({_sampling(values, counters.has_thinking) for values in counters.samplings}):
        yield f"First tries were requested with {'; or with '.join(sent)}."
        yield from ["Each request had a seed of its own."] * ("seed" not in counters.not_sent)
    if summary.not_sent:
        yield f"The server did not take {_listed(summary.not_sent)}, so its own defaults applied."
    if teacher.think is not None:
        yield f"The thinking was turned {'on' if teacher.think else 'off'}."
    if teacher.fields:
        yield f"Each request also had the fields {json.dumps(teacher.fields, ensure_ascii=False, default=str)}."
    if (versions := summary.model_versions or {}).keys() - {public_name(teacher.model)}:
        yield f"The replies name their model as {_listed(f'{name} ({count:,})' for name, count in versions.items())}."
    if summary.cost:
        price = f" The teacher's price was {teacher.price}." if teacher.price else ""
        yield f"With trials and repairs, the requests cost {summary.cost}.{price}"


def _images(limits: ImageSettings, counters: Counters) -> Iterator[str]:
    with_images = [kind for kind in sorted(counters.kinds) if KINDS[kind].images != "none"]
    detailed = [kind for kind in with_images if KINDS[kind].has_small_print]
    if detailed:
        yield f"In inputs of kind {_listed(detailed)}, images of over {limits.input_pixels:,} pixels were scaled down."
    if with_images != detailed:
        yield f"{'Other images' if detailed else 'Images'} of over {limits.max_pixels:,} pixels were scaled down."
    if counters.has_several_images:
        yield f"The images of one input had at most {limits.input_pixels:,} pixels together."
    if "clip" in counters.kinds:
        yield f"Of each video, at most {FRAMES} evenly spaced frames were shown."


def _sampling(values: Sequence[float | None], thinks: bool) -> str:
    sent = {
        name: value
        for name, value in zip(SENT_SAMPLING, values, strict=True)
        if value not in (None, *_UNUSED.get(name, ()))
    }
    return _listed(f"{name} {value:g}" for name, value in sent.items() if thinks or name != "thinking_token_budget")


def _checks(run: Run, summary: Summary) -> Iterator[str]:
    checks, inputs, most_rung = run.spec.checks, summary.inputs, run.options.max_rung
    notes = {"too_long": f" (over {checks.max_unit_words} words in a unit)", "language": f" ({NAMES[checks.language]})"}
    used = _listed(name + notes.get(name, "") for name in CHECKS if name not in checks.skip)
    yield "Evidence had to parse" + (f", and to pass the checks {used}." if used else ".")
    if checks.skip:
        yield f"We turned off {_listed(checks.skip)}."
    if not (teacher := run.manifest.teacher):
        kept = ", and we kept the others too where they parse" if run.manifest.keep_unusable else ""
        yield f"{_share(inputs.usable, inputs.total)} distinct targets passed{kept}."
        return
    formed = inputs.well_formed_first_try
    yield f"{_share(inputs.usable_first_try, inputs.first_tries)} first tries passed" + (
        "." if formed is None else f", and {formed:,} ({percent(formed, inputs.first_tries)}) were well-formed."
    )
    if most_rung == 0:
        yield "Only first tries were used."
    elif inputs.usable_first_try < inputs.first_tries:
        steps = min(most_rung or FIRST_REVISION, FIRST_REVISION - 1)
        sampling = _listed(f"{name} {value:g}" for name, value in teacher.repair_sampling.items())
        rounds = f", and in up to {run.manifest.retry_round} further round(s)" if run.manifest.retry_round else ""
        repaired = sum(count for rung, count in inputs.usable_by_rung.items() if 0 < int(rung) < FIRST_REVISION)
        yield f"The others were asked for again in up to {steps} step(s){sampling and f' with {sampling}'}{rounds}."
        yield f"That gave the evidence of {repaired:,} input(s)."


def _changes(run: Run, summary: Summary, matched_with: Sequence[str]) -> Iterator[str]:
    spec, pairs = run.spec, summary.pairs
    if spec.revision and run.deciding:
        revised = sum(count for rung, count in summary.inputs.usable_by_rung.items() if int(rung) >= FIRST_REVISION)
        yield (
            f"The teacher was asked again for what the judge {spec.revision.judge.name}, a model, doubted, and "
            f"such a revision is the evidence of {revised:,} input(s)."
        )
    if spec.support:
        calibrated = "calibrated" if spec.support.judge.scales else "not calibrated"
        yield (
            f"A pair was kept only if the judge {spec.support.judge.name}, a model ({calibrated}), gave each of the "
            f"teacher's units in it a support of at least {run.options.min_support:g}."
        )
    if (edits := summary.edits) and (edits.units or edits.excluded_pairs):
        edited = f"{edits.units:,} unit(s) of {edits.inputs:,} input(s)"
        yield f"We edited {edited}, and excluded {edits.excluded_pairs:,} pair(s)."
    if matched_with:
        yield f"We kept only the pairs that {_listed(matched_with)} would write too."
    dropped = f"{pairs.dropped:,} dropped" + (f" ({counts(summary.reasons)})" if pairs.dropped else "")
    pending = f", and {pairs.pending:,} were unfinished" if pairs.pending else ""
    yield f"Of the {pairs.read:,} pairs, {pairs.written:,} were written and {dropped}{pending}."


def _variants(run: Run, summary: Summary, schema: Schema) -> Iterator[str]:
    options, kinds = run.options, list(map(split_variant, summary.variants))
    yield f"We built {_listed(summary.variants)} from them."
    if schema != run.manifest.unit_schema:
        yield f"The targets keep only {_listed(schema.labels)}."
    if run.manifest.imported:
        yield (
            "Units are as the file has them."
            if options.keep_brackets
            else "Brackets around a unit's text were removed."
        )
    if options.mixed_variants() or run.spec.seeds:
        seeds = [f"with seed {options.seed}"] if options.mixed_variants() else []
        seeds += [f"with {_listed(f'seed {seed}' for seed in run.spec.seeds)} for replicates"] if run.spec.seeds else []
        yield (
            f"Mixed orders were drawn {', and '.join(seeds)}, "
            f"{'one for both sides of a pair' if options.share_order else 'one for each input'}, and "
            f"{'may be' if options.allow_identity else 'are never'} the schema's own order."
        )
    if any(kind.readout == "trailing" and kind.has_spans for kind in kinds):
        held = "all boundary tokens" if options.trailing_keeps_tokens else "only the last token"
        yield f"Trailing targets hold {held}."
    if name := options.public_tokenizer_name():
        pinned = f" (hash {run.spec.tokenizer_hash[:12]} with the boundary tokens)" if run.spec.tokenizer_hash else ""
        yield f"Token ids are those of {name}{pinned}."
    if mining := run.spec.mining:
        yield f"Up to {mining.negatives} hard negative(s) for each query were mined with {mining.encoder}."


def _versions(run: Run) -> Iterator[str]:
    asked: dict[str, dict[str, None]] = {}
    for recipe in run.manifest.recipes.values():
        for name, versions in recipe.versions.items():
            asked.setdefault(name, {}).update(dict.fromkeys(versions))
    shown = {
        name: _listed(versions).replace(NOT_RECORDED, "of an unrecorded version") for name, versions in asked.items()
    }
    server = f" (server: {_listed(asked['server'])})" if shown.pop("server", None) else ""
    if shown:
        made = "imported" if run.manifest.imported else "asked for"
        yield f"The evidence was {made} with {_listed(map(' '.join, shown.items()))}{server}."
    if run.spec.versions:
        yield f"The shards were built with {_listed(map(' '.join, run.spec.versions.items()))}."


def _share(hits: int, total: int) -> str:
    return f"{hits:,} ({percent(hits, total)}) of {total:,}"


def _listed(names: Iterable[str]) -> str:
    *first, last = list(names) or [""]
    if len(first) >= _MOST_NAMED:
        first, last = first[:_MOST_NAMED], f"{len(first) + 1 - _MOST_NAMED:,} more"
    return f"{', '.join(first)} and {last}" if first else last
