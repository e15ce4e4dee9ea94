"""Where a run's evidence came from: source, teacher and prompts, with no path or address of the machine."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from distill.core.files import public_name
from distill.core.kinds import KINDS
from distill.store.heartbeat import asking_seconds, read_heartbeats
from distill.store.run import Run

_TEACHER_KEYS = ("ask", "thinking", "sampling", "repair_sampling", "image")
_SOURCE_KEYS = ("split", "subsets", "limit", "sample_seed")


class Origin(NamedTuple):
    source: str
    teacher: str | None
    """None for imported targets."""
    schema: str
    settings: dict[str, object]
    prompts: dict[str, list[str]]
    matched_with: Sequence[str] = ()
    asking_seconds: float | None = None
    licences: Sequence[str] = ()
    """The source's licence files, in `licences/`."""
    methods: str = ""
    labels: str = ""
    """The share of false units, in words. It is renewed when labels arrive."""

    @property
    def described(self) -> str:
        return f"{self.methods} {self.labels}".strip()


def origin_of(run: Run, kinds: Container[str] = KINDS) -> Origin:
    """With the prompts of those kinds of input."""
    manifest, options = run.manifest, run.options
    config, recipes = manifest.config, {} if manifest.imported else manifest.recipes
    teacher = manifest.teacher.model_dump(mode="json") if manifest.teacher else {}
    settings = {
        **{name: config[name] for name in _SOURCE_KEYS if name in config},
        **{name: teacher[name] for name in _TEACHER_KEYS if name in teacher},
        **{name: teacher[name] for name in ("think", "fields") if teacher.get(name) is not None},
        "checks": run.spec.checks.model_dump(mode="json"),
        **({"keep_columns": list(manifest.kept_columns)} if manifest.kept_columns else {}),
        "max_rung": options.max_rung,
        **({"min_support": options.min_support} if options.min_support else {}),
        **({"deciding_judge": run.deciding.judge.name} if run.deciding else {}),
        **({"keep_unusable": manifest.keep_unusable} if manifest.imported else {"retry_rounds": manifest.retry_round}),
    }
    prompts = {kind: list(recipe.asked) for kind, recipe in recipes.items() if kind in kinds}
    model = next((public_name(recipe.parts["model"]) for recipe in recipes.values()), None)
    source = public_name(str(config.get("source", "")))
    seconds = asking_seconds(read_heartbeats(run.folder, manifest))
    return Origin(
        source, model, manifest.unit_schema.name, dict(_flat(settings)), prompts, (), seconds, manifest.licences
    )


def setting_text(value: object) -> str:
    if isinstance(value, list):
        value = ", ".join(map(str, value)) or None
    return "–" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
