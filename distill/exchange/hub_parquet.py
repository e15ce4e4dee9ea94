"""Exporting variants as Parquet for the hub: a folder for each, and a dataset card that lists them."""

import re
import shutil
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from distill.core.errors import UsageError, log
from distill.core.files import copy_file, draft_folder, read_json
from distill.shards.arrow import data_files, read_batches, read_file
from distill.shards.dataset_card import as_code, dataset_card, may_write
from distill.shards.origin import Origin
from distill.shards.summary import Summary
from distill.shards.variant_folder import PARQUET_CARD, VariantCard, build_of
from distill.sources.splits import is_licence
from distill.store.folder import LICENCES, MANIFEST, ORIGIN, README, SUMMARY, is_run, require_outside_runs
from distill.store.licences import licence_files
from distill.store.opening import open_run
from distill.targets.variants import ALL_VARIANTS


def write_parquet(cards: dict[Path, VariantCard], to: Path, license: str | None) -> int:
    """Replaces an earlier export as a whole, so that its variants are never from two builds. Returns the rows."""
    _require_ours(to)
    require_outside_runs(to, "--to")
    if license is not None and not re.fullmatch(r"[a-z][a-z0-9.+-]*", license := license.strip().lower()):
        raise UsageError("--license takes one of the hub's ids, such as cc-by-4.0, apache-2.0 or other.")
    if len({card.variant for card in cards.values()}) < len(cards):
        raise UsageError(f"{next(iter(cards)).parent} holds a variant twice. Export one of its folders.")
    build = build_of(next(iter(cards)))
    summary = Summary(**read_json(build / SUMMARY)) if build and (build / SUMMARY).is_file() else None
    origin = Origin(**read_json(build / ORIGIN)) if build and (build / ORIGIN).is_file() else None
    licences, card = _licences(build, origin), (to / README).read_text("utf-8") if (to / README).is_file() else ""
    earlier = [path for path in licence_files([to]) if as_code(path.name) in card]
    for name, path in licences.items():
        if (to / name).exists() and to / name not in earlier and (to / name).read_bytes() != path.read_bytes():
            raise UsageError(f"An export would replace {to / name}, which is not from an export. Move it.")
    with draft_folder(to / ".exporting") as draft:
        rows = [_convert(folder, card, draft / card.variant) for folder, card in cards.items()]
        (draft / README).write_bytes(dataset_card(list(cards.values()), summary, origin, True, license, list(licences)))
        for name, path in licences.items():
            copy_file(path, draft / name)
        for path in (to / README, *earlier):
            path.unlink(missing_ok=True)
        for variant in ALL_VARIANTS:
            if (to / variant).exists():
                shutil.rmtree(to / variant)
        for name in (*(card.variant for card in cards.values()), *licences, README):
            (draft / name).rename(to / name)
    if not (license or licences) and _holds_images(next(iter(cards))):
        log.warning("This export holds images and no licence. Give --license, if their terms let you share them.")
    return rows[0]


def _licences(build: Path | None, origin: Origin | None) -> dict[str, Path]:
    """By the name that each gets. The run's copies, or else the files beside its images."""
    kept = [build / LICENCES / place for place in origin.licences] if build and origin else []
    if not kept and build and is_run(build) and (root := open_run(build).image_root):
        kept = licence_files([root])
    if outside := [path for path in kept if ".." in path.parts[-3:] or not is_licence(path.name)]:
        raise UsageError(f"{build}/{ORIGIN} is damaged: {outside[0]} is no licence file.")
    names = [path.name for path in kept]
    return {
        path.name if names.count(path.name) == 1 else f"{path.stem}-{at}{path.suffix}": path
        for at, path in enumerate(kept)
    }


def _holds_images(folder: Path) -> bool:
    def has_bytes(column: pa.Array) -> bool:
        return "bytes: binary" in str(column.type) and column.null_count < len(column)

    return any(has_bytes(column) for batch in read_batches(folder) for column in batch.columns)


def _convert(folder: Path, card: VariantCard, to: Path) -> int:
    to.mkdir(parents=True)
    paths, rows = data_files(folder), 0
    for number, path in enumerate(paths):
        batches = read_file(path)
        if (first := next(batches, None)) is None:
            raise UsageError(f"{folder} holds no pairs.")
        name = f"train-{number:05d}-of-{len(paths):05d}.parquet"
        with pq.ParquetWriter(to / name, first.schema, compression="zstd", write_page_index=True) as writer:
            for batch in chain([first], batches):
                writer.write_batch(batch)
                rows += batch.num_rows
            writer.add_key_value_metadata({PARQUET_CARD: card.model_dump_json(exclude_none=True)})
    return rows


def _require_ours(to: Path) -> None:
    if to.is_file() or any((to / name).exists() for name in (MANIFEST, SUMMARY)):
        raise UsageError(
            f"With --format parquet, --to takes a folder of its own, and {to} is a file, a run or a build."
        )
    found = (path for variant in ALL_VARIANTS for path in (to / variant).glob("*"))
    strangers = [path for path in found if not path.match("train-?????-of-?????.parquet")]
    if strangers or not may_write(to / README):
        stranger = strangers[0] if strangers else to / README
        raise UsageError(f"An export would replace {stranger}, which is not from an export. Move it.")
