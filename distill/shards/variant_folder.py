"""What a variant's folder holds: its columns, and the card that says how it was built."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import orjson
import pyarrow as pa
from pydantic import Field

from distill.core.errors import UsageError
from distill.core.files import sha256_of, write_json
from distill.core.records import ROLES, each_image
from distill.core.settings import FORMAT_VERSION, FrozenModel, read_versioned
from distill.evidence.checks import CheckSettings
from distill.evidence.schema import Schema
from distill.shards.summary import InputCounts
from distill.store.folder import REJECTS, VARIANT_CARD
from distill.store.migration import with_first_tries
from distill.targets.variants import OTHER_ARMS, split_variant

TOKENIZER = "tokenizer.json"
NEG_IDS = "neg_ids"
_BESIDE = ".card"
PARQUET_CARD = b"evialign"  # the key under which an exported file holds its card

_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_SIDE_COLUMNS = {
    "id": (pa.string(), "The input's id. Equal ids in a batch are false negatives."),
    "text": (pa.string(), "Instruction and content, without the image placeholder."),
    "image_path": (pa.string(), "That of the first image, as in the source, or null."),
    "target": (pa.string(), "The target text."),
    "rung": (pa.int32(), "The step of the repair that gave the evidence; 0 is the first try."),
    "order": (pa.list_(pa.int32()), "The schema index of each span, as they stand in the target."),
    "target_ids": (pa.list_(pa.int32()), "With a tokenizer: the target's ids, no EOS."),
    "readout_positions": (pa.list_(pa.int32()), "With a tokenizer: indices into the ids of the tokens that are read."),
    "image": (_IMAGE, "With --embed-images: the first image, or null."),
    "image_paths": (pa.list_(pa.string()), "If any input of the run has several images: all of this one's, in order."),
    "is_clip": (pa.bool_(), "Beside the paths: whether they are frames of a video."),
    "images": (
        pa.list_(_IMAGE),
        "Beside the paths, with --embed-images: the images, or null unless there are several.",
    ),
}
COLUMNS = {
    "pair_id": (pa.string(), "The same for every teacher."),
    "dataset_name": (pa.string(), "The subset."),
    **{f"{role}_{name}": column for role in ROLES for name, column in _SIDE_COLUMNS.items()},
    NEG_IDS: (pa.list_(pa.string()), "After `distill mine`: the `pos_id` of each hard negative, the hardest first."),
}


class FirstTries(FrozenModel):
    """The teacher's format rate: its first try at each distinct input, as it wrote it."""

    well_formed: int
    total: int

    @classmethod
    def of(cls, inputs: InputCounts) -> Self | None:
        """None for a teacher that was asked unit by unit, and so wrote no boundary tokens."""
        well_formed = inputs.well_formed_first_try
        return None if well_formed is None else cls(well_formed=well_formed, total=inputs.first_tries)

    @property
    def rate(self) -> float:
        return self.well_formed / self.total


class VariantCard(FrozenModel):
    """How a variant was built. It has only the options that shape it, so a new seed leaves a Semantic one as it is."""

    format_version: int = FORMAT_VERSION
    variant: str
    unit_schema: Schema = Field(alias="schema")
    checks: CheckSettings
    tokenizer: str | None = None
    token_ids: tuple[int, ...] | None = None
    seed: int | None = None
    share_order: bool | None = None
    allow_identity: bool | None = None
    trailing_keeps_tokens: bool | None = None
    keep_brackets: bool | None = None
    teacher_first_tries: FirstTries | None = None
    small_print_pixels: int | None = None
    """Of a run with pages or questions: the most pixels at which the teacher read one."""
    instructions: dict[str, str] | None = None
    """Of an import: the line that ended the human turns. See `sources/authors.py`."""

    @property
    def written_tokens(self) -> tuple[str, ...]:
        """The tokens that stand in a target."""
        return split_variant(self.variant).written_tokens(self.unit_schema, self.trailing_keeps_tokens is not False)

    @property
    def read_tokens(self) -> tuple[str, ...]:
        """The tokens whose states make the embedding."""
        return split_variant(self.variant).read_tokens(self.unit_schema)


def arrow_schema(with_ids: bool, with_images: bool, with_several: bool = False) -> pa.Schema:
    """Without the columns that `joined.py` adds."""
    left_out = (() if with_ids else ("_target_ids", "_readout_positions")) + (
        () if with_images else ("_image", "_images")
    )
    left_out += () if with_several else ("_image_paths", "_is_clip", "_images")
    fields = {name: kind for name, (kind, _) in COLUMNS.items() if not name.endswith((*left_out, NEG_IDS))}
    # `datasets` infers every other feature, and so the shards do not depend on its version's spelling of lists.
    image = {"_type": "Image"}
    features: dict[str, object] = {name: image for name in fields if name.endswith("_image")}
    features |= {name: {"feature": image, "_type": "List"} for name in fields if name.endswith("_images")}
    return pa.schema(fields, {"huggingface": orjson.dumps({"info": {"features": features}})} if features else None)


def image_paths_in(row: Mapping[str, Any], role: str) -> tuple[str, ...]:
    return tuple(row.get(f"{role}_image_paths") or each_image(row[f"{role}_image_path"]))


def images_in(row: Mapping[str, Any], role: str) -> list[Any]:
    """Those that the row holds: as bytes, or as `datasets` has decoded them."""
    held = row.get(f"{role}_images") or [row.get(f"{role}_image")]
    return [image["bytes"] if isinstance(image, Mapping) else image for image in held if image is not None]


def find_variants(path: Path) -> dict[Path, VariantCard]:
    """Find the variants in a run, a build, a `shards/` folder or one variant's folder. The paper's six come first."""
    places = (sorted(path.glob(pattern)) for pattern in (VARIANT_CARD, f"shards/*/{VARIANT_CARD}", f"*/{VARIANT_CARD}"))
    cards = {file.parent: read_card(file.parent) for file in next(filter(None, places), [])}
    return dict(sorted(cards.items(), key=lambda found: found[1].variant in OTHER_ARMS))


def build_of(variant: Path) -> Path | None:
    """The run or build that a variant's folder stands in, unless it was copied away."""
    shards = variant.resolve().parent
    return shards.parent if shards.name == "shards" and (shards.parent / REJECTS).is_file() else None


def pick_variant(cards: dict[Path, VariantCard], variant: str) -> Path | None:
    return next((folder for folder, card in cards.items() if card.variant == variant), None)


def read_card(folder: Path) -> VariantCard:
    if not (folder / VARIANT_CARD).is_file():
        raise UsageError(f"{folder} is not a variant's folder: it has no {VARIANT_CARD}.")
    values = with_first_tries(read_versioned(folder / VARIANT_CARD), build_of(folder))
    card = VariantCard.parse(values, str(folder / VARIANT_CARD))
    split_variant(card.variant)
    return card


def write_export_card(export: Path, card: VariantCard) -> None:
    """The authors' format has no place for it, so it lies beside the file."""
    values = card.model_dump(exclude_none=True, exclude={"instructions"})
    write_json(export.with_name(export.name + _BESIDE), {"sha256": sha256_of(export), **values})


def read_export_card(export: Path) -> VariantCard | None:
    """None unless it is for this very file."""
    values = read_versioned(path) if (path := export.with_name(export.name + _BESIDE)).is_file() else {}
    return VariantCard.parse(values, str(path)) if values and values.pop("sha256", None) == sha256_of(export) else None
