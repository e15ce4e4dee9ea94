"""Making the rows of every variant from the written pairs. One pass makes them all, which keeps them matched."""

import re
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from distill.core.errors import UsageError
from distill.core.records import ROLES
from distill.evidence.schema import Schema
from distill.images.folder import ImageFolder, images_required
from distill.shards.variant_folder import arrow_schema
from distill.store.run import ResolvedInput
from distill.targets.options import BuildOptions
from distill.targets.organization import Order, arranged, semantic
from distill.targets.readout import span
from distill.targets.tokenizer import StudentTokenizer
from distill.targets.variants import Variant, split_variant, targets

_LINE = re.compile(r"^\[([^]\n]+)\] (\S[^\r\n]*) <[^\s<>]+>\r?$", re.MULTILINE)


class Side(NamedTuple):
    """All that the rows need of one side of a written pair."""

    pair_id: str
    subset: str
    id: str | None
    text: str
    images: list[tuple[str, str | None]]
    """Each path, with its digest."""
    is_clip: bool
    rung: int
    units: tuple[str, ...]
    thought: str


class RowMaker:
    def __init__(
        self,
        options: BuildOptions,
        asked: Schema,
        schema: Schema,
        tokenizer: StudentTokenizer | None,
        image_root: Path | None,
        with_several: bool,
    ) -> None:
        """`schema` is the one that was `asked` for, or one whose labels are among its labels."""
        if options.embed_images and image_root is None:
            raise UsageError("An imported run has no images to embed. Give their folder with --images.")
        self._schema = schema
        self._options = options
        self._tokenizer = tokenizer
        self._images = ImageFolder(image_root) if options.embed_images and image_root else None
        self._arrow_schema = arrow_schema(tokenizer is not None, options.embed_images, with_several)
        self._units = unit_indices(asked, schema)
        self._organizations: dict[str, list[Variant]] = {}
        for variant in map(split_variant, options.chosen_variants()):
            self._organizations.setdefault(variant.organization, []).append(variant)

    def batches(self, sides: Sequence[Side]) -> Iterator[tuple[str, pa.RecordBatch]]:
        """`sides` alternate between qry and pos."""
        shared = {
            "pair_id": pa.array([side.pair_id for side in sides[::2]]),
            "dataset_name": pa.array([side.subset for side in sides[::2]]),
            **self._by_role("id", [side.id for side in sides]),
            **self._by_role("text", [side.text for side in sides]),
            **self._by_role("image_path", [side.images[0][0] if side.images else None for side in sides]),
            **self._by_role("rung", [side.rung for side in sides]),
            **self._further_columns(sides),
        }
        spans = [[span(label, side.units[index]) for label, index in self._units] for side in sides]
        thoughts = [side.thought for side in sides]
        for organization, variants in self._organizations.items():
            kind, readouts = variants[0], [variant.readout for variant in variants]
            orders = self._orders(kind, sides)
            ordered = list(map(arranged, spans, orders, thoughts if kind.thinks else repeat("")))
            keeps_tokens = kind.has_spans and self._options.trailing_keeps_tokens
            made = targets(ordered, readouts, self._schema, self._tokenizer, keeps_tokens)
            organized = shared | self._by_role("order", orders)
            for readout, column in made.items():
                columns = organized | self._by_role("target", [target.text for target in column])
                if self._tokenizer:
                    columns |= self._by_role("target_ids", [target.ids for target in column])
                    columns |= self._by_role("readout_positions", [target.readout_positions for target in column])
                arrays = [columns[name] for name in self._arrow_schema.names]
                yield f"{organization}-{readout}", pa.record_batch(arrays, schema=self._arrow_schema)

    def _orders(self, variant: Variant, sides: Sequence[Side]) -> list[Order]:
        k = len(self._schema.units)
        if variant.organization == "mixed":
            return [self._options.mixed_order(k, side.pair_id, side.id) for side in sides]
        return [semantic(k) if variant.has_spans else ()] * len(sides)

    def _by_role(self, name: str, values: Sequence[object]) -> dict[str, pa.Array]:
        kind = self._arrow_schema.field(f"{ROLES[0]}_{name}").type
        return {f"{role}_{name}": pa.array(values[start::2], kind) for start, role in enumerate(ROLES)}

    def _further_columns(self, sides: Sequence[Side]) -> dict[str, pa.Array]:
        columns, held = dict[str, pa.Array](), list[list[dict[str, object]]]()
        if folder := self._images:
            with images_required():
                held = [[{"bytes": folder.unchanged(*each), "path": None} for each in side.images] for side in sides]
            columns |= self._by_role("image", [next(iter(images), None) for images in held])
        if f"{ROLES[0]}_image_paths" in self._arrow_schema.names:
            columns |= self._by_role("image_paths", [[path for path, _ in side.images] for side in sides])
            columns |= self._by_role("is_clip", [side.is_clip for side in sides])
            columns |= self._by_role("images", [images if len(images) > 1 else None for images in held]) if held else {}
        return columns


def as_imported(side: ResolvedInput, schema: Schema) -> tuple[str, ...]:
    """Each unit as the file has it. One that was edited, or whose line is not in the usual form, is plain."""
    lines = dict(_LINE.findall(side.replies[0].answer))
    found = (lines.get(label, text) for label, text in zip(schema.labels, side.units, strict=True))
    return tuple(
        plain if at in side.ruling.edited or raw.count("<") != plain.count("<") else raw
        for at, (raw, plain) in enumerate(zip(found, side.units, strict=True))
    )


def unit_indices(asked: Schema, wanted: Schema) -> list[tuple[str, int]]:
    """For each label of the `wanted` schema, the index of that unit in the evidence that was `asked` for."""
    if missing := [label for label in wanted.labels if label not in asked.labels]:
        raise UsageError(
            f"The schema {wanted.name} needs {', '.join(missing)}, and this run's {asked.name} has only "
            f"{', '.join(asked.labels)}. Ask the teacher with `distill run --schema`."
        )
    return [(label, asked.labels.index(label)) for label in wanted.labels]
