"""The manifest: what a run has asked, of whom, and how. Only `run` and `import` write it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from distill.core.files import write_json
from distill.core.ids import digest
from distill.core.settings import FrozenModel
from distill.core.teacher_settings import TeacherConfig
from distill.evidence.checker import Checker
from distill.evidence.checks import CheckSettings
from distill.evidence.schema import Schema
from distill.sources.hashes import TableHash
from distill.store.folder import MANIFEST

RUN_FORMAT = 3


class Recipe(FrozenModel):
    id: str
    """The hash of the parts, under which replies are stored."""
    parts: dict[str, str]
    """The model's name, and the hashes of prompt, schema, sampling and image settings."""
    prompts: tuple[str, ...] = ()
    """The fixed wording of this kind's prompts, which the echo check compares evidence with."""
    asked: tuple[str, ...] = ()
    """The first try's wording: the blocks `system` and `user`, or a question for each unit."""
    versions: dict[str, tuple[str, ...]] = {}
    """Of this package, its libraries and the server, in every run that has stored replies under it."""

    def with_versions(self, versions: Mapping[str, str]) -> Self:
        joined = {name: tuple(dict.fromkeys([*self.versions.get(name, ()), new])) for name, new in versions.items()}
        return self.model_copy(update={"versions": self.versions | joined})


class Given(FrozenModel):
    """The build options and checks among a run's flags."""

    id: str = ""
    options: dict[str, Any] = {}
    checks: dict[str, Any] = {}

    def then(self, later: "Given") -> "Given":
        return Given(id=later.id, options=self.options | later.options, checks=self.checks | later.checks)


class Manifest(FrozenModel):
    format_version: int = RUN_FORMAT
    config: dict[str, Any] = {}
    """That of the latest run, with the values that it kept from earlier ones."""
    tables: tuple[TableHash, ...] = ()
    """The source's files."""
    source_name: str | None = None
    """The subset of rows that name none."""
    every_split: bool = False
    """Without `--split`, rows of every split are read, as they were when the run began in format 1 or 2."""
    taskless_subsets: tuple[str, ...] = ()
    """Those that the run had in format 1 or 2. They keep the kinds of retrieval, and so their replies."""
    licences: tuple[str, ...] = ()
    """The source's licence files, in `licences/`."""
    image_root: str | None = None
    selection: str
    """The hash of the source's files and the sample, which names the listing of pairs."""
    sizes: dict[str, int]
    """Pairs to be read from each subset."""
    preview: bool = False
    """The pairs are a preview's sample, which the next preview may replace."""
    kept_columns: tuple[str, ...] = ()
    """The user's own columns, whose values are in `columns/`."""
    kept_hash: str | None = None
    unit_schema: Schema = Field(alias="schema")
    templates: dict[str, str] = {}
    """The text of each template that the prompts were made from, by its name."""
    teacher: TeacherConfig | None = None
    """None for targets that were imported from a file."""
    recipes: dict[str, Recipe]
    """The current recipe of each kind of input."""
    earlier_recipes: dict[str, Recipe] = {}
    """By id: the recipes of replies that are kept, but not used."""
    keep_unusable: bool = False
    instructions: dict[str, str] = {}
    """Of an import: the line that ended the human turns. See `sources/authors.py`."""
    retry_round: int = 0
    """The latest round that `--retry-failed` opened."""
    retry_asked: bool = True
    """That round has been asked to its end."""
    given: Given = Given()
    """The next build takes these up, once."""
    unfinished: Given | None = None
    """While the latest run has not ended: its flags that wait for that."""

    @property
    def imported(self) -> bool:
        return self.teacher is None

    @property
    def recipes_id(self) -> str:
        return self.id_of_recipes(self.recipes)

    def id_of_recipes(self, kinds: Iterable[str]) -> str:
        return digest("recipes", sorted(self.recipes[kind].id for kind in kinds))

    def keeps_the_recipes_of(self, earlier: Self) -> bool:
        """It may have further kinds of input."""
        return {recipe.id for recipe in earlier.recipes.values()} <= {recipe.id for recipe in self.recipes.values()}

    def checker(self, checks: CheckSettings) -> Checker:
        prompts = sorted({text for recipe in self.recipes.values() for text in recipe.prompts})
        always_thinks = self.teacher is not None and self.teacher.thinking == "opened_by_template"
        return Checker(self.unit_schema, checks, prompts, always_thinks)


def write_manifest(folder: Path, manifest: Manifest, name: str = MANIFEST) -> None:
    write_json(folder / name, manifest.model_dump(mode="json"))
