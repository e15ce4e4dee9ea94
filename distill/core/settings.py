"""The base class of settings and results, the version of stored files, and reading TOML."""

import tomllib
from collections.abc import Mapping
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from distill.core.errors import UsageError
from distill.core.files import read_json
from distill.core.text_files import read_text

FORMAT_VERSION = 1
"""Of all that is stored, but for a run's manifest, which has a version of its own."""


class FrozenModel(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        serialize_by_alias=True,
        hide_input_in_errors=True,  # a wrong value may be a secret
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], where: str) -> Self:
        """Validate what a user wrote, and report what is wrong with it in one line."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = (
                f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].removeprefix('Value error, ')}".lstrip(": ")
                for problem in error.errors()
            )
            text = "; ".join(problems).replace("Extra inputs are not permitted", "no such setting")
            raise UsageError(f"{where}: {text}") from None

    def as_dict(self) -> dict[str, Any]:
        """The form that the public functions return. An optional field that was never set is left out."""
        return self.model_dump(exclude={name for name, value in self if value is None} - self.model_fields_set)

    def changed(self, changes: Mapping[str, Any]) -> Self:
        return self.parse(merged(self.model_dump(), changes), "Wrong option")


def require_known_version(version: object, where: object, newest: int = FORMAT_VERSION) -> None:
    if not isinstance(version, int) or not 1 <= version <= newest:
        raise UsageError(
            f"{where} has format version {version!r}, and this release reads up to {newest}. Upgrade evialign-distill."
        )


def read_versioned(path: Path, newest: int = FORMAT_VERSION) -> dict[str, Any]:
    require_known_version((values := read_json(path)).get("format_version"), path, newest)
    return values


def read_toml(path: Traversable) -> dict[str, Any]:
    try:
        values = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    require_known_version(values.pop("version", 1), path)
    return values


def merged(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `overrides` laid over it, table by table."""
    result = dict(base)
    for name, value in overrides.items():
        below = result.get(name)
        result[name] = merged(below, value) if isinstance(below, dict) and isinstance(value, dict) else value
    return result
