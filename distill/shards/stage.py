"""`build`: start from the last spec, take up what has finished since, apply the flags, and build."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from distill.core.errors import UsageError, log
from distill.core.versions import installed
from distill.evidence.schema import Schema, load_schema
from distill.judge.checking import likely_loss, why_not_to_decide
from distill.labels.counting import counted_labels
from distill.labels.figures import label_figures
from distill.labels.population import Population
from distill.shards.build import build_shards
from distill.shards.dataset_card import may_write
from distill.shards.edits import require_none, with_edits
from distill.shards.notices import say_what_is_left_out, say_what_is_new
from distill.shards.reopen import built_tokenizer
from distill.shards.rows import unit_indices
from distill.shards.summary import Summary
from distill.store.earlier_listings import with_listing
from distill.store.edits import bound
from distill.store.folder import (
    LICENCES,
    ORIGIN,
    README,
    REJECTS,
    SPEC,
    SUMMARY,
    is_run,
    replicates_of,
    require_outside_runs,
)
from distill.store.lock import locked
from distill.store.opening import open_run, open_to_write
from distill.store.run import Run
from distill.store.spec import Edits
from distill.targets.tokenizer import StudentTokenizer

_DECIDING = ("max_rung", "min_support", "tokenizer")
_MOST_SEEDS = 100  # each keeps its files open


class BuildRequest(NamedTuple):
    """What the user has asked of one build. What is left out stays as the run has it."""

    options: Mapping[str, object] = {}
    checks: Mapping[str, object] = {}
    out: Path | None = None
    images: Path | None = None
    schema: str | None = None
    match: Sequence[Path] = ()
    edits: Path | Literal["none"] | None = None
    seeds: Sequence[int] | Literal["none"] = ()
    listing: str | None = None


def build_run(folder: Path, request: BuildRequest, visible: bool) -> Summary:
    out, asked = request.out or folder, (run := open_run(folder)).manifest.unit_schema
    in_place = out.resolve() == folder.resolve()
    if not in_place and is_run(out):
        raise UsageError(f"{out} is another run's folder. Choose another --out.")
    require_outside_runs(out, "--out")
    if in_place and (request.match or request.listing or (request.schema and load_schema(request.schema) != asked)):
        raise UsageError(
            "--schema, --match and --listing need --out DIR: a run's own shards hold all its pairs and units."
        )
    if (folder / SUMMARY).is_file() and not run.last_spec.basis:
        lost = f"{folder / SPEC} is missing, and with it the options and edits of the shards"
        raise UsageError(f"{lost}. Restore it, or delete {SUMMARY} to build without them.")
    with ExitStack() as stack:
        if in_place:  # the last spec is read under the lock
            stack.enter_context(locked(out, "build"))
            run = open_to_write(folder)
        run = with_listing(run, request.listing) if request.listing else run
        schema = load_schema(request.schema) if request.schema else run.manifest.unit_schema
        unit_indices(run.manifest.unit_schema, schema)  # raises if the run lacks a unit of this schema
        run = _chosen(run, schema, request)
        run = run.with_spec(seeds=_seeds(run, out, request.seeds, in_place))
        say_what_is_new(run)
        # The other runs get the same deciding options and checks, so that matching keeps the same pairs both ways.
        deciding = {name: value for name, value in request.options.items() if name in _DECIDING}
        for_others = BuildRequest(deciding | {"variants": None}, request.checks)
        others = [_chosen(open_run(other), schema, for_others) for other in request.match]
        if not in_place:
            stack.enter_context(locked(out, "build"))
        counted = counted_labels(population := Population(run, schema.labels))
        summary = build_shards(run, out, schema, others, label_figures(population, counted).sentence(), visible)
        for replicate in replicates_of(out).values() if request.seeds == "none" else ():
            _remove(replicate)
    say_what_is_left_out(run, summary)
    if run.spec.support:
        log.info("%s", likely_loss(run, run.spec.support, counted))
    return summary


def _chosen(run: Run, schema: Schema, request: BuildRequest) -> Run:
    """The edits come first, since they are for what the run has shown so far."""
    edits, refusals = Edits() if request.edits else bound(run), None
    if isinstance(request.edits, Path):
        edits, refusals = with_edits(run, request.edits)
    spec = run.spec.choosing(request.options, request.checks, run.notes)
    if spec.options.min_support and not spec.support:
        raise UsageError(f"--min-support needs scores, and {run.folder} has none. Run `distill verify` on it first.")
    if spec.support and (why_not := why_not_to_decide(spec.support.judge, run)):
        if "min_support" in request.options or not run.last_spec.support:
            raise UsageError(f"--min-support cannot go by this judge yet. {why_not}")
        log.warning("--min-support stays in force, and is likely to drop true pairs; 0 turns it off. %s", why_not)
    if spec.options.keep_brackets and not run.manifest.imported:
        raise UsageError("--keep-brackets is for imported targets.")
    tokenizer = _tokenizer(run, spec.options.tokenizer, schema, "tokenizer" in request.options)
    new_tokens = tuple(token for token in schema.tokens if token not in run.manifest.unit_schema.tokens)
    run = replace(run, spec=spec, shown=spec.support, tokenizer=tokenizer, new_tokens=new_tokens).with_spec(
        edits=edits,
        images=str(request.images.absolute()) if request.images else spec.images,
        tokenizer_hash=tokenizer and tokenizer.hash,
        versions=installed("pyarrow", "regex", *(["tokenizers", "transformers"] if tokenizer else [])),
        basis=run.basis(),
    )
    if refusals and isinstance(request.edits, Path):
        require_none(refusals(run), run, request.edits)
    return run


def _tokenizer(run: Run, name: str | None, schema: Schema, is_given: bool) -> StudentTokenizer | None:
    """Unless it is given again, the last build's copy serves, wherever the folder has gone since."""
    if not name or is_given or name != run.last_spec.options.tokenizer or schema != run.manifest.unit_schema:
        return StudentTokenizer.load(name, schema.tokens) if name else None
    return built_tokenizer(run) or StudentTokenizer.load(name, schema.tokens)


def _seeds(run: Run, out: Path, given: Sequence[int] | Literal["none"], in_place: bool) -> tuple[int, ...]:
    """Every replicate that is there is renewed, so that none is left with other pairs."""
    if isinstance(given, str):
        return ()
    if given and not run.options.mixed_variants():
        raise UsageError("--seeds makes replicates of the Mixed variants, and --variants has none.")
    if len(seeds := {*given, *replicates_of(out), *(run.spec.seeds if in_place else ())}) > _MOST_SEEDS:
        raise UsageError(f"A build takes at most {_MOST_SEEDS} seeds, with those of its earlier replicates.")
    return tuple(sorted(seeds))


def _remove(replicate: Path) -> None:
    """What the user has put there stays."""
    for name in ("shards", LICENCES):
        shutil.rmtree(replicate / name, ignore_errors=True)
    for name in (SUMMARY, REJECTS, SPEC, *([README] if may_write(replicate / README) else []), ORIGIN):
        (replicate / name).unlink(missing_ok=True)
    with suppress(OSError):
        os.removedirs(replicate)
