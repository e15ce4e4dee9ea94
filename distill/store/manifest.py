"""The manifest: all that a run folder needs, beside its pairs and replies, to be built."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from distill.errors import UsageError
from distill.evidence.checks import CheckSettings
from distill.evidence.judge import Judge
from distill.evidence.schema import Schema
from distill.files import read_json, write_json
from distill.settings import Settings, require_known_version
from distill.store.lock import one_at_a_time

_NAME = "manifest.json"
_RUN_FORMAT = 2


class Recipe(Settings):
    id: str
    """The hash of the parts, under which replies are stored."""
    parts: dict[str, str]
    """The model's name, and the hashes of prompt, schema, sampling and image settings."""
    prompts: tuple[str, ...] = ()
    """The fixed wording of this kind's prompts, which the echo check compares evidence with."""
    asked: tuple[str, ...] = ()
    """The first try's wording, to be shown: the blocks `system` and `user`, or a question for each unit."""


class Manifest(Settings):
    format_version: int = _RUN_FORMAT
    unit_schema: Schema = Field(alias="schema")
    selection: str
    """The hash of the source's files and the sample, which names the current listing of pairs."""
    sizes: dict[str, int]
    """Pairs to be read from each subset."""
    recipes: dict[str, Recipe]
    """The current recipe of each kind of input."""
    earlier_recipes: dict[str, Recipe] = {}
    """By id: the recipes of replies that are kept, but not used."""
    checks: CheckSettings = CheckSettings()
    always_thinks: bool = False
    imported: bool = False
    """The targets came from a file, and there is no teacher to ask again."""
    keep_unusable: bool = False
    preview: bool = False
    """The pairs are a preview's sample, which the next preview may replace."""
    retry_round: int = 0
    """The latest round that `--retry-failed` opened."""
    retry_state: Literal["asking", "asked", "built"] = "built"
    """Until that round is built, `--retry-failed` is the same command again, and resumes it."""
    image_root: str | None = None
    config: dict[str, Any] = {}
    """For the record: the config of the latest run."""
    teacher: dict[str, Any] = {}
    build: dict[str, Any] = {}
    """The build options in force."""

    def judge(self) -> Judge:
        prompts = sorted({text for recipe in self.recipes.values() for text in recipe.prompts})
        return Judge(self.unit_schema, self.checks, prompts, self.always_thinks)


def is_run(folder: Path) -> bool:
    return (folder / _NAME).is_file()


def read_manifest(folder: Path) -> Manifest:
    if not is_run(folder):
        raise UsageError(f"{folder} is not a run folder: it has no {_NAME}.")
    values = read_json(folder / _NAME)
    if "format_version" not in values:
        raise UsageError(f"{folder} is not a run folder: its {_NAME} is another program's.")
    require_known_version(values["format_version"], folder, _RUN_FORMAT)
    return Manifest._from(values, str(folder / _NAME))


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_json(folder / _NAME, manifest.model_dump(mode="json"))


def update_manifest(folder: Path, changes: Callable[[Manifest], dict[str, Any]]) -> None:
    """A run and a build may both be at work, so each changes the manifest as it stands at that moment."""
    with one_at_a_time(folder, "manifest"):
        latest = read_manifest(folder)
        write_manifest(folder, latest.model_copy(update=changes(latest)))
