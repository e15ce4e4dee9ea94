"""The stages, composed: the Python API. It needs no Prefect."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from distill.annotate.plan import earlier_manifest, make_plan
from distill.annotate.stage import ask_teacher
from distill.config import Config
from distill.errors import UsageError, file_errors
from distill.evidence.checks import CheckSettings
from distill.evidence.schema import DEFAULT_SCHEMA, Schema, load_schema
from distill.report.card import ORIGIN
from distill.report.compare import COMPARISON, compare_runs
from distill.report.overview import report_run
from distill.report.reopen import reopen
from distill.report.validate import validate_path
from distill.shards.build import build_shards
from distill.shards.exporting import misread, render_instruction, write_records
from distill.shards.importing import store_records
from distill.shards.layout import build_of, find_variants, pick_variant
from distill.shards.options import BuildOptions
from distill.shards.parquet import write_parquet
from distill.shards.rows import projection
from distill.shards.selection import Run
from distill.store.lock import locked
from distill.store.manifest import Manifest, is_run, read_manifest, update_manifest, write_manifest
from distill.store.strays import warn_of_strays
from distill.targets.tokenizer import StudentTokenizer
from distill.targets.variants import DEFAULT_VARIANT, split_variant


def run(config: Config, *, progress: bool = True) -> dict[str, Any]:
    """Ask, build, and write the report. Returns the summary."""
    if config.partition:
        raise UsageError("A partition builds nothing: call `ask` for each, and `build` when all have ended.")
    ask(config, progress=progress)
    summary = build(config.out, progress=progress)
    write_report(config.out, progress=progress)
    return summary


@file_errors()
def ask(config: Config, *, progress: bool = True) -> int:
    """Get a reply for every input that lacks a usable one. Returns the number of new replies."""
    return ask_teacher(make_plan(config), progress)


@file_errors()
def build(
    folder: str | Path,
    *,
    out: str | Path | None = None,
    images: str | Path | None = None,
    schema: str | Path | None = None,
    match: str | Path | Sequence[str | Path] = (),
    checks: Mapping[str, Any] | None = None,
    progress: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Make shards from the stored replies, and return the summary.

    Options left out keep their last values. With `out`, the run's own shards and options stay as they are.
    `schema` keeps only its own units of the evidence, and `match` only the pairs that those runs have too.
    """
    folder = _path(folder)
    out = _path(out or folder)
    own = out.resolve() == folder.resolve()
    manifest = read_manifest(folder)
    if not own and is_run(out):
        raise UsageError(f"{out} is another run's folder. Choose another --out.")
    units = load_schema(str(schema)) if schema else manifest.unit_schema
    projection(manifest.unit_schema, units)
    matches = [_path(each) for each in ([match] if isinstance(match, str | Path) else match)]
    if own and (matches or units != manifest.unit_schema):
        raise UsageError("--schema and --match need --out DIR: a run's own shards hold all its pairs and units.")
    this = _open(folder, manifest, units, options, checks)
    # The other runs take the same options, so that A matched with B has the pairs of B matched with A.
    deciding = {name: options[name] for name in ("max_rung", "tokenizer") if name in options} | {"variants": None}
    others = [_open(other, read_manifest(other), units, deciding, checks) for other in matches]
    changes = {
        "build": this.options.model_dump(mode="json"),
        "checks": this.manifest.checks,
        "image_root": str(_path(images).absolute()) if images else manifest.image_root,
    }
    with locked(out, "build"):
        this = replace(this, manifest=manifest.model_copy(update=changes))
        summary = build_shards(this, out, units, others, progress)
        if own:
            update_manifest(folder, partial(_after_a_build, manifest, this.manifest))
    if summary["pairs"]["pending"]:
        warn_of_strays(folder, manifest)
    return summary


@file_errors()
def validate(
    path: str | Path,
    *,
    field: str = "text",
    variant: str | None = None,
    schema: str | Path | None = None,
    checks: Mapping[str, Any] | None = None,
    problems: str | Path | None = None,
) -> dict[str, Any]:
    """Rates for a run, shards, the authors' JSON or JSON Lines: what `distill validate --json` prints."""
    name = str(schema) if schema else None
    return validate_path(_path(path), field, variant, name, checks or {}, _path(problems) if problems else None)


@file_errors()
def import_records(
    file: str | Path,
    out: str | Path,
    *,
    schema: str | Path = DEFAULT_SCHEMA,
    keep_unusable: bool = False,
    checks: Mapping[str, Any] | None = None,
    progress: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Turn the authors' format into a run folder, build it with `options`, and return the summary."""
    file, out = _path(file), _path(out)
    earlier = earlier_manifest(out, imported=True)
    chosen = BuildOptions._from((earlier.build if earlier else {}) | options, "Wrong build option")
    units, settings = load_schema(str(schema)), CheckSettings()._with(checks or {})
    if not file.is_file():
        raise UsageError(f"No such file: {file}")
    with locked(out, "run"):
        manifest = store_records(file, out, units, settings, keep_unusable)
        write_manifest(out, manifest.model_copy(update={"build": earlier.build if earlier else {}}))
    return build(out, progress=progress, **chosen.model_dump())


@file_errors()
def export(
    folder: str | Path,
    to: str | Path,
    *,
    format: str = "authors",
    variant: str | None = None,
    block_size: int | None = None,
    seed: int = 0,
    instruction: str | Path | None = None,
    images: str | Path | None = None,
    force: bool = False,
) -> int:
    """Write one variant in the authors' format, or with `format="parquet"` all as a folder for the hub.

    Returns the number of pairs.
    """
    folder, to = _path(folder), _path(to)
    split_variant(variant or DEFAULT_VARIANT)
    if format not in ("authors", "parquet"):
        raise UsageError(f"No format {format!r}. The formats are authors and parquet.")
    if block_size is not None and block_size < 1:
        raise UsageError("--block-size must be at least 1.")
    cards = find_variants(folder)
    if format == "authors" and not variant:
        variant = cards[folder].variant if folder in cards else DEFAULT_VARIANT
    shards = pick_variant(cards, variant) if variant else next(iter(cards), None)
    if not shards:
        raise UsageError(f"{folder} has no shards of {variant or 'any variant'}. Make them with `distill build`.")
    card = cards[shards]
    if format == "parquet":
        if block_size or instruction or images:
            raise UsageError("--block-size, --instruction and --images are for the authors' format, not for parquet.")
        return write_parquet({shards: card} if variant else cards, to)
    if to.is_dir() or (is_run(to.parent) and to.name in ("manifest.json", "summary.json", ORIGIN)):
        raise UsageError(f"--to takes a file of its own, and {to} is a folder or part of a run.")
    text = render_instruction(card.unit_schema, _path(instruction) if instruction else None)
    if not force and (reason := misread(card, shards)):
        raise UsageError(f"The authors' trainer would misread {variant}: {reason}. To export anyway, add --force.")
    home = build_of(shards)
    root = _image_root(images) or (read_manifest(home).image_root if home and is_run(home) else None)
    return write_records(shards, to, card.unit_schema, text, block_size, seed, Path(root) if root else None)


@file_errors()
def write_report(folder: str | Path, *, images: str | Path | None = None, progress: bool = True) -> Path:
    """Write `report.html` into a run folder, finished or not, and return its path."""
    return report_run(reopen(_path(folder)), _image_root(images), progress)


@file_errors()
def compare(
    *folders: str | Path, to: str | Path | None = None, images: str | Path | None = None, progress: bool = True
) -> dict[str, Any]:
    """Compare runs on the pairs that they share: what `distill compare --json` prints.

    The page goes to `to`, by default `compare.html` in the first run's folder.
    """
    paths = list(map(_path, folders))
    if len(paths) < 2 or len({path.resolve() for path in paths}) < len(paths):
        raise UsageError("Give two or more run folders, each once.")
    page = _path(to) if to else paths[0] / COMPARISON
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise UsageError(f"--to takes an .html file, not {page}.")
    return compare_runs(list(map(reopen, paths)), page, _image_root(images), progress)


def _after_a_build(read: Manifest, built: Manifest, latest: Manifest) -> dict[str, Any]:
    """A build records only what it changed itself, and gives way to a run that has started since it `read`."""

    def merge(before: Mapping[str, Any], ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, Any]:
        return dict(ours) | {name: value for name, value in theirs.items() if value != before.get(name)}

    return {
        "build": merge(read.build, built.build, latest.build),
        "checks": CheckSettings(**merge(*(each.checks.model_dump() for each in (read, built, latest)))),
        "image_root": (built if latest.image_root == read.image_root else latest).image_root,
        "retry_state": "built" if read.retry_state == latest.retry_state == "asked" else latest.retry_state,
    }


def _open(
    folder: Path, manifest: Manifest, schema: Schema, options: Mapping[str, Any], checks: Mapping[str, Any] | None
) -> Run:
    chosen = BuildOptions._from(manifest.build | dict(options), "Wrong build option")
    tokenizer = StudentTokenizer.load(chosen.tokenizer, schema.tokens) if chosen.tokenizer else None
    new_tokens = tuple(token for token in schema.tokens if token not in manifest.unit_schema.tokens)
    checked = manifest.model_copy(update={"checks": manifest.checks._with(checks or {})})
    return Run(folder, checked, chosen, tokenizer, new_tokens)


def _image_root(images: str | Path | None) -> Path | None:
    if images and not _path(images).is_dir():
        raise UsageError(f"--images takes a folder, and {images} is none.")
    return _path(images) if images else None


def _path(path: str | Path) -> Path:
    return Path(path).expanduser()
