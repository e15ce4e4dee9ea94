"""`build`: settle the options, lock the folder, build it, and record the options for the next build."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from distill.core.errors import UsageError, log
from distill.core.settings import FrozenModel
from distill.evidence.schema import Schema, load_schema
from distill.shards.build import build_shards
from distill.shards.edits import with_edits
from distill.shards.rows import unit_indices
from distill.shards.summary import Summary
from distill.store.folder import is_run
from distill.store.lock import locked
from distill.store.manifest import Edits, Manifest, options_in_force, read_manifest, update_manifest
from distill.store.mismatched_partitions import warn_of_mismatched_partitions
from distill.store.run import Run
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
    seeds: Sequence[int] = ()


def build_run(folder: Path, request: BuildRequest, visible: bool) -> Summary:
    out, manifest = request.out or folder, read_manifest(folder)
    in_place = out.resolve() == folder.resolve()
    if not in_place and is_run(out):
        raise UsageError(f"{out} is another run's folder. Choose another --out.")
    schema = load_schema(request.schema) if request.schema else manifest.unit_schema
    unit_indices(manifest.unit_schema, schema)  # raises if the run lacks a unit of this schema
    if in_place and (request.match or schema != manifest.unit_schema):
        raise UsageError("--schema and --match need --out DIR: a run's own shards hold all its pairs and units.")
    if len(request.seeds) > _MOST_SEEDS:
        raise UsageError(f"--seeds takes at most {_MOST_SEEDS} seeds at a time.")
    run = _open(folder, manifest, schema, request)
    # The other runs get the same deciding options and checks, so that matching keeps the same pairs both ways.
    deciding = {name: value for name, value in request.options.items() if name in _DECIDING}
    for_others = BuildRequest(deciding | {"variants": None}, request.checks)
    others = [_open(other, read_manifest(other), schema, for_others) for other in request.match]
    with locked(out, "build"):
        summary = build_shards(run, out, schema, others, request.seeds, visible)
        if in_place:
            update_manifest(folder, partial(_changes_to_record, manifest, run.manifest))
    if summary.support and (unscored := summary.support.unscored_pairs):
        log.warning(
            "%s pairs lack a score, so --min-support leaves them pending. Run `distill verify`, and build again; "
            "or turn it off with --min-support 0.",
            f"{unscored:,}",
        )
    elif summary.pairs.pending:
        warn_of_mismatched_partitions(folder, manifest)
    return summary


def _open(folder: Path, manifest: Manifest, schema: Schema, request: BuildRequest) -> Run:
    options = options_in_force(manifest, request.options)
    tokenizer = StudentTokenizer.load(options.tokenizer, schema.tokens) if options.tokenizer else None
    new_tokens = tuple(token for token in schema.tokens if token not in manifest.unit_schema.tokens)
    image_root = str(request.images.absolute()) if request.images else manifest.image_root
    checks = manifest.checks._with(request.checks)
    changes: dict[str, object] = {"build": options, "checks": checks, "image_root": image_root}
    if options.min_support and not manifest.judge:
        raise UsageError(f"--min-support needs scores, and {folder} has none. Run `distill verify` on it first.")
    if request.edits:
        changes["edits"] = Edits()
    run = Run(folder, manifest.model_copy(update=changes), tokenizer, new_tokens)
    return with_edits(run, request.edits) if isinstance(request.edits, Path) else run


def _changes_to_record(before: Manifest, built: Manifest, latest: Manifest) -> dict[str, object]:
    """A run may have started during the build. Where it has changed a setting since `before`, its value stays."""

    def merge(old: FrozenModel, ours: FrozenModel, theirs: FrozenModel) -> FrozenModel:
        return ours.model_copy(update={name: value for name, value in theirs if value != getattr(old, name)})

    return {
        "build": merge(before.build, built.build, latest.build),
        "checks": merge(before.checks, built.checks, latest.checks),
        **{
            name: getattr(built if getattr(latest, name) == getattr(before, name) else latest, name)
            for name in ("image_root", "edits")
        },
        "retry_state": "built" if before.retry_state == latest.retry_state == "asked" else latest.retry_state,
    }
