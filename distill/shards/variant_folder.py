"""What a variant's folder holds: its columns, and the card that says how it was built."""

from pathlib import Path
from typing import Self

import orjson
import pyarrow as pa
from pydantic import Field

from distill.core.errors import UsageError
from distill.core.files import read_json
from distill.core.records import ROLES
from distill.core.settings import FORMAT_VERSION, FrozenModel, require_known_version
from distill.evidence.checks import CheckSettings
from distill.evidence.schema import Schema
from distill.shards.summary import InputCounts, Summary
from distill.store.folder import MANIFEST, ORIGIN, REJECTS, SUMMARY, VARIANT_CARD
from distill.targets.variants import OTHER_ARMS, split_variant

TOKENIZER = "tokenizer.json"
NEG_IDS = "neg_ids"
PARQUET_CARD = b"evialign"  # the key under which an exported file holds its card

_SIDE_COLUMNS = {
    "id": (pa.string(), "The input's id. Equal ids in a batch are false negatives."),
    "text": (pa.string(), "Instruction and content, without the image placeholder."),
    "image_path": (pa.string(), "As in the source, or null."),
    "target": (pa.string(), "The target text."),
    "rung": (pa.int32(), "The step of the repair that gave the evidence; 0 is the first try."),
    "order": (pa.list_(pa.int32()), "The schema index of each span, as they stand in the target."),
    "target_ids": (pa.list_(pa.int32()), "With a tokenizer: the target's ids, no EOS."),
    "readout_positions": (pa.list_(pa.int32()), "With a tokenizer: indices into the ids of the tokens that are read."),
    "image": (pa.struct([("bytes", pa.binary()), ("path", pa.string())]), "With --embed-images: the image, or null."),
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
    teacher_first_tries: FirstTries | None = None

    @property
    def written_tokens(self) -> tuple[str, ...]:
        """The tokens that stand in a target."""
        return split_variant(self.variant).written_tokens(self.unit_schema, self.trailing_keeps_tokens is not False)

    @property
    def read_tokens(self) -> tuple[str, ...]:
        """The tokens whose states make the embedding."""
        return split_variant(self.variant).read_tokens(self.unit_schema)


def arrow_schema(with_ids: bool, with_images: bool) -> pa.Schema:
    """Without the columns that `joined.py` adds."""
    left_out = (() if with_ids else ("_target_ids", "_readout_positions")) + (() if with_images else ("_image",))
    fields = [(name, kind) for name, (kind, _) in COLUMNS.items() if not name.endswith((*left_out, NEG_IDS))]
    # `datasets` infers every other feature, and so the shards do not depend on its version's spelling of lists.
    features = {f"{role}_image": {"_type": "Image"} for role in ROLES if with_images}
    return pa.schema(fields, {"huggingface": orjson.dumps({"info": {"features": features}})} if features else None)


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
    values = read_json(folder / VARIANT_CARD)
    require_known_version(values.get("format_version"), folder)
    card = VariantCard._from(values, str(folder / VARIANT_CARD))
    split_variant(card.variant)
    return card if card.teacher_first_tries else card.model_copy(update={"teacher_first_tries": _from_summary(folder)})


def _from_summary(variant: Path) -> FirstTries | None:
    """The cards of older shards lack the teacher's rate, but the summary beside them has it."""
    if not (build := build_of(variant)) or not (build / SUMMARY).is_file():
        return None
    records = (read_json(build / name) for name in (ORIGIN, MANIFEST) if (build / name).is_file())
    has_teacher = any(record.get("teacher") for record in records)
    return FirstTries.of(Summary(**read_json(build / SUMMARY)).inputs) if has_teacher else None
