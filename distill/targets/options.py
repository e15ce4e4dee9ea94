"""What can be chosen at build time. None of it costs a teacher call."""

from pathlib import Path
from typing import Self

from pydantic import Field, field_validator, model_validator

from distill.core.settings import FrozenModel
from distill.targets.organization import Order, mixed
from distill.targets.variants import ALL_VARIANTS, VARIANTS


class BuildOptions(FrozenModel):
    variants: tuple[str, ...] | None = Field(default=None, min_length=1)
    """By default all six, or without a tokenizer the four that need none."""
    tokenizer: str | None = None
    """The student's tokenizer: a hub id or a folder."""
    seed: int = Field(default=0, ge=-(2**63), lt=2**63)
    """Seeds the Mixed permutations."""
    embed_images: bool = False
    """Put each image's bytes into the shards."""
    max_rung: int | None = Field(default=None, ge=0)
    """Use no evidence from a later step of the repair. 0 keeps first tries only."""
    min_support: float = Field(default=0, ge=0, le=1)
    """Drop a pair if a judge finds less support than this for one of its units. 0 drops none."""
    share_order: bool = False
    """Give both sides of a pair one permutation."""
    allow_identity: bool = True
    """A Mixed permutation may be the schema's own order."""
    trailing_keeps_tokens: bool = True
    """Trailing targets hold all the tokens, though only the last is read."""
    keep_brackets: bool = False
    """Imported units stay as their file has them, with their brackets and quotation marks."""
    max_shard_mb: float = Field(default=500, gt=0)
    """The most that one Arrow file holds."""

    @field_validator("variants")
    @classmethod
    def _known(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if unknown := [name for name in names or () if name not in ALL_VARIANTS]:
            raise ValueError(f"no variant {', '.join(unknown)}; the variants are {', '.join(ALL_VARIANTS)}")
        return names

    @field_validator("tokenizer")
    @classmethod
    def _absolute(cls, name: str | None) -> str | None:
        """A folder is remembered in full, so that a later build finds it from anywhere."""
        if name in (None, "", "none"):
            return None
        folder = Path(name).expanduser()
        return str(folder.resolve()) if folder.is_dir() else name

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if not self.tokenizer and any(name.endswith("distributed") for name in self.variants or ()):
            raise ValueError("a distributed variant needs the student's --tokenizer")
        return self

    def chosen_variants(self) -> list[str]:
        wanted = self.variants or [name for name in VARIANTS if self.tokenizer or not name.endswith("distributed")]
        return [name for name in ALL_VARIANTS if name in wanted]

    def mixed_variants(self) -> list[str]:
        return [name for name in self.chosen_variants() if name.startswith("mixed-")]

    def public_tokenizer_name(self) -> str | None:
        """As it may be published: of a folder, the name alone."""
        return Path(self.tokenizer).name if self.tokenizer and self.tokenizer.startswith("/") else self.tokenizer

    def mixed_order(self, k: int, pair_id: str, input_id: str | None) -> Order:
        return mixed(k, self.seed, pair_id if self.share_order else str(input_id), self.allow_identity)
