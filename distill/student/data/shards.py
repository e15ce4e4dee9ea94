"""One variant's shards, opened for training."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distill.core.errors import UsageError, first_line
from distill.core.files import read_json
from distill.core.ids import digest, input_id
from distill.core.records import ROLES, per_image
from distill.images.folder import ImageFolder
from distill.shards.variant_folder import NEG_IDS, find_variants, image_paths_in, pick_variant, read_card
from distill.store.folder import is_run
from distill.store.opening import open_run
from distill.student.data.images import read_image
from distill.student.settings import MAX_PIXELS
from distill.targets.variants import DEFAULT_VARIANT, split_variant
from distill.training.seen import Keys, keys_of

_OF_AN_INPUT = ("_text", "_image_path", "_image_paths")


def find_variant(path: Path, variant: str | None) -> Path:
    """`path` is a run folder, its shards, or one variant's folder."""
    cards = find_variants(path)
    variant = variant or (next(iter(cards.values())).variant if len(cards) == 1 else DEFAULT_VARIANT)
    if not (folder := pick_variant(cards, variant)):
        raise UsageError(f"{path} has no shards of {variant}. Make them with `distill build --tokenizer MODEL`.")
    return folder


class Shards:
    def __init__(self, folder: Path, images: Path | None) -> None:
        self.folder = folder
        self.card = read_card(folder)
        if self.card.token_ids is None:
            raise UsageError(f"{folder} holds no ids. Build it again with `distill build --tokenizer MODEL`.")
        from datasets import Image, List, load_from_disk  # type: ignore[import-untyped]

        try:
            self.rows: Any = load_from_disk(str(folder))
        except (pa.ArrowException, OSError, ValueError, IndexError) as error:
            raise UsageError(f"{folder} is empty, cut short or damaged: {first_line(error)}") from None
        if not len(self.rows):
            raise UsageError(f"{folder} holds no pairs.")
        for name in {f"{role}_image" for role in ROLES} & set(self.rows.column_names):
            self.rows = self.rows.cast_column(name, Image(decode=False))
        for name in {f"{role}_images" for role in ROLES} & set(self.rows.column_names):
            self.rows = self.rows.cast_column(name, List(Image(decode=False)))
        self.fingerprint: str = read_json(folder / "state.json")["_fingerprint"]
        run = folder.resolve().parent.parent
        self._run = open_run(run) if is_run(run) else None
        self.is_imported = self.card.instructions is not None or bool(self._run and self._run.manifest.imported)
        """Then no teacher has seen the images, and the ids are not of the inputs alone."""
        self.image_root = self._find_images(images)
        self.max_pixels = max(MAX_PIXELS, self.card.small_print_pixels or 0)
        """A student's by default. With fewer than its teacher had, it would learn to quote what it cannot read."""

    @cached_property
    def subsets(self) -> list[str]:
        """Of each row."""
        return list(self.rows.data["dataset_name"].to_pylist())

    @cached_property
    def keys(self) -> Keys:
        """(2, rows): of each row's query, and of its candidate."""
        return np.stack([keys_of(self.rows.data[f"{role}_id"].to_pylist()) for role in ROLES])

    @cached_property
    def content_keys(self) -> Keys:
        """The same, as an evaluation can work them out. An import knows its images only by their paths."""
        if not self.is_imported:
            return self.keys
        rows = self.rows.data.select(
            [name for name in self.rows.column_names if name.endswith(_OF_AN_INPUT)]
        ).to_pylist()
        ids = (
            (input_id(role, row[f"{role}_text"], per_image(image_paths_in(row, role))) for row in rows)
            for role in ROLES
        )
        return np.stack(list(map(keys_of, ids)))

    @cached_property
    def pairs_fingerprint(self) -> str:
        return digest("pairs", self.rows.data["pair_id"].to_pylist())

    @cached_property
    def longest_target(self) -> int:
        return max(int(pc.max(pc.list_value_length(self.rows.data[f"{role}_target_ids"])).as_py()) for role in ROLES)

    @cached_property
    def most_negatives(self) -> int:
        has_any = NEG_IDS in self.rows.column_names
        return int(pc.max(pc.list_value_length(self.rows.data[NEG_IDS])).as_py()) if has_any else 0

    @cached_property
    def fixed_ids(self) -> tuple[int, ...] | None:
        """For a variant with no evidence, the tokens' ids, which are appended to the prompt. Otherwise None."""
        is_fixed = split_variant(self.card.variant).organization == "none"
        return tuple(self.rows[0]["qry_target_ids"]) if is_fixed else None

    def _find_images(self, given: Path | None) -> Path | None:
        """None where the rows need no folder. One image is read, so that a wrong folder is found at once."""
        paths = (pc.drop_null(self.rows.data[f"{role}_image_path"]) for role in ROLES)
        path = next((column[0].as_py() for column in paths if len(column)), None)
        if path is None or "qry_image" in self.rows.column_names:
            return None
        root = given or (self._run and self._run.image_root)
        if not root:
            raise UsageError(f"{self.folder} names images, such as {path}. Give their folder with --images.")
        root = Path(root).expanduser().absolute()
        read_image(ImageFolder(root), path)
        return root
