"""The manifest: all that a run folder needs, beside its pairs and replies, to be built."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue

from distill.core.errors import UsageError
from distill.core.files import read_json, require_utf8, write_json
from distill.core.judge_settings import JudgeRecord
from distill.core.settings import FrozenModel, require_known_version
from distill.core.teacher_settings import TeacherConfig
from distill.evidence.checker import Checker
from distill.evidence.checks import CheckSettings
from distill.evidence.schema import Schema
from distill.store.folder import MANIFEST, is_run, require_replaceable
from distill.store.lock import one_at_a_time
from distill.targets.options import BuildOptions

_RUN_FORMAT = 2
OUTLIVE_A_RUN = (
    "judge",
    "revising_judge",
    "edits",
    "mining",
)  # fields that a later run or import takes over as they are


class Recipe(FrozenModel):
    id: str
    """The hash of the parts, under which replies are stored."""
    parts: dict[str, str]
    """The model's name, and the hashes of prompt, schema, sampling and image settings."""
    prompts: tuple[str, ...] = ()
    """The fixed wording of this kind's prompts, which the echo check compares evidence with."""
    asked: tuple[str, ...] = ()
    """The first try's wording, to be shown: the blocks `system` and `user`, or a question for each unit."""


class Edits(FrozenModel):
    """The user's corrections."""

    units: dict[str, dict[str, str]] = {}
    """By input id, then by label: the new text."""
    excluded: tuple[str, ...] = ()
    """Pair ids."""


class Mining(FrozenModel):
    """How the hard negatives were found."""

    encoder: str
    negatives: int
    """For each query."""
    file: str
    """In `negatives/`."""


class Manifest(FrozenModel):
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
    """How far that round is. Until it is built, `--retry-failed` resumes it and opens no new one."""
    image_root: str | None = None
    config: dict[str, JsonValue] = {}
    """The config of the latest run, for the record."""
    teacher: Annotated[TeacherConfig | None, BeforeValidator(lambda stored: stored or None)] = None
    """None for imported targets."""
    build: BuildOptions = BuildOptions()
    """The build options in force."""
    judge: JudgeRecord | None = None
    """The latest judge, whose scores are reported."""
    revising_judge: JudgeRecord | None = None
    """The judge of the last `run --verify`."""
    edits: Edits = Edits()
    """The edits in force."""
    kept_columns: tuple[str, ...] = ()
    """The user's own columns, whose values are in `columns/`."""
    mining: Mining | None = None
    """Of the latest `distill mine`."""

    @property
    def deciding_judge(self) -> JudgeRecord | None:
        """The attempt that it scores best counts. Without `--min-support`, a later `verify` changes no row."""
        return self.judge if self.build.min_support else self.revising_judge

    def as_the_teacher_wrote(self) -> Self:
        """Without the build options, scores and edits, which may change or drop the teacher's evidence."""
        return self.model_copy(
            update={"build": BuildOptions(), "judge": None, "revising_judge": None, "edits": Edits()}
        )

    def checker(self) -> Checker:
        prompts = sorted({text for recipe in self.recipes.values() for text in recipe.prompts})
        return Checker(self.unit_schema, self.checks, prompts, self.always_thinks)


def read_manifest(folder: Path) -> Manifest:
    if not is_run(folder):
        raise UsageError(f"{folder} is not a run folder: it has no {MANIFEST}.")
    values = read_json(folder / MANIFEST)
    if "format_version" not in values:
        raise UsageError(f"{folder} is not a run folder: its {MANIFEST} is another program's.")
    require_known_version(values["format_version"], folder, _RUN_FORMAT)
    return Manifest._from(values, str(folder / MANIFEST))


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_json(folder / MANIFEST, manifest.model_dump(mode="json") | {"format_version": _RUN_FORMAT})


def update_manifest(folder: Path, changes: Callable[[Manifest], dict[str, Any]]) -> None:
    """A run and a build may both be at work, so each changes the manifest as it stands at that moment."""
    with one_at_a_time(folder, "manifest"):
        latest = read_manifest(folder)
        write_manifest(folder, latest.model_copy(update=changes(latest)))


def options_in_force(earlier: Manifest | None, given: Mapping[str, object]) -> BuildOptions:
    """Options that are not given keep their last values."""
    return BuildOptions._from((earlier.build.model_dump() if earlier else {}) | dict(given), "Wrong build option")


def earlier_manifest(out: Path, imported: bool) -> Manifest | None:
    require_utf8(out)
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file. --out takes a folder.")
    earlier = read_manifest(out) if is_run(out) else None
    if earlier and earlier.imported != imported:
        held = "imported targets" if earlier.imported else "a teacher's run"
        raise UsageError(f"{out} holds {held}. Choose another --out.")
    if not earlier:
        require_replaceable(out)
    return earlier
