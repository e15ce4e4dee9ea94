"""Exporting variants as Parquet for the hub: a folder for each, and a dataset card that lists them."""

import shutil
from itertools import chain
from pathlib import Path

import pyarrow.parquet as pq

from distill.core.errors import UsageError
from distill.core.files import draft_folder, read_json
from distill.shards.arrow import data_files, read_file
from distill.shards.dataset_card import dataset_card, may_write
from distill.shards.origin import Origin
from distill.shards.summary import Summary
from distill.shards.variant_folder import PARQUET_CARD, VariantCard, build_of
from distill.store.folder import MANIFEST, ORIGIN, README, SUMMARY
from distill.targets.variants import ALL_VARIANTS


def write_parquet(cards: dict[Path, VariantCard], to: Path) -> int:
    """Replaces an earlier export as a whole, so that its variants are never from two builds. Returns the rows."""
    _require_ours(to)
    if len({card.variant for card in cards.values()}) < len(cards):
        raise UsageError(f"{next(iter(cards)).parent} holds a variant twice. Export one of its folders.")
    build = build_of(next(iter(cards)))
    summary = Summary(**read_json(build / SUMMARY)) if build and (build / SUMMARY).is_file() else None
    origin = Origin(**read_json(build / ORIGIN)) if build and (build / ORIGIN).is_file() else None
    with draft_folder(to / ".exporting") as draft:
        rows = [_convert(folder, card, draft / card.variant) for folder, card in cards.items()]
        (draft / README).write_bytes(dataset_card(list(cards.values()), summary, origin, for_hub=True))
        (to / README).unlink(missing_ok=True)
        for variant in ALL_VARIANTS:
            if (to / variant).exists():
                shutil.rmtree(to / variant)
        for name in (*(card.variant for card in cards.values()), README):
            (draft / name).rename(to / name)
    return rows[0]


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
