"""A schema: the ordered units that prompts, parser, grammar and targets all derive from."""

from functools import cached_property
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from distill.core.errors import UsageError
from distill.core.settings import FrozenModel, read_toml

DEFAULT_SCHEMA = "k5"


class Unit(FrozenModel):
    label: str = Field(pattern=r"^\w([\w /&-]*\w)?$")
    """Written in square brackets before the unit's text."""
    token: str = Field(pattern=r"^<[^\s<>/\\]+>$")
    """The boundary token that ends the unit."""
    description: str = Field(min_length=1)
    """What the unit holds, as the teacher is told."""
    question: str | None = None
    """How to ask for this unit alone about an image. By default the description is used."""
    text_question: str | None = None
    """How to ask for this unit alone about a text."""


class Schema(FrozenModel):
    name: str
    """Shown in reports. By default the file's stem."""
    units: tuple[Unit, ...] = Field(min_length=1, max_length=64)
    """In order. The last one sums up the input, and may never be empty."""

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        for what, names in (("label", self.labels), ("token", self.tokens)):
            if len({name.casefold() for name in names}) < len(names):
                raise ValueError(f"each unit needs a {what} of its own")
        return self

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(unit.label for unit in self.units)

    @cached_property
    def tokens(self) -> tuple[str, ...]:
        return tuple(unit.token for unit in self.units)


def _bundled() -> dict[str, Traversable]:
    found = (file for file in files("distill.schemas").iterdir() if file.name.endswith(".toml"))
    return {file.name.removesuffix(".toml"): file for file in found}


def is_bundled(schema: Schema) -> bool:
    return schema.name in _bundled() and load_schema(schema.name).labels == schema.labels


def load_schema(name_or_path: str) -> Schema:
    bundled = _bundled()
    path = bundled.get(name_or_path) or Path(name_or_path).expanduser()
    if not path.is_file():
        raise UsageError(f"No schema {name_or_path!r}: give one of {', '.join(sorted(bundled))}, or a TOML file.")
    return Schema.parse({"name": path.name.removesuffix(".toml"), **read_toml(path)}, name_or_path)
