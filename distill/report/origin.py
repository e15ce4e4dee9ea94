"""Where a run's evidence came from: source, teacher and prompts, with no path or address of the machine."""

from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from distill.annotate.policy import FAULT_NOTES
from distill.shards.options import BuildOptions
from distill.store.manifest import Manifest

_TEACHER_KEYS = ("ask", "thinking", "sampling", "repair_sampling", "image")
_SOURCE_KEYS = ("split", "subsets", "limit", "sample_seed")


def origin(manifest: Manifest, options: BuildOptions) -> dict[str, Any]:
    config, recipes = manifest.config, {} if manifest.imported else manifest.recipes
    settings = {
        **{name: config[name] for name in _SOURCE_KEYS if name in config},
        **{name: manifest.teacher[name] for name in _TEACHER_KEYS if name in manifest.teacher},
        "checks": manifest.checks.model_dump(mode="json"),
        "max_rung": options.max_rung,
        **({"keep_unusable": manifest.keep_unusable} if manifest.imported else {"retry_rounds": manifest.retry_round}),
    }
    return {
        "source": public_name(config.get("source", "")),
        "teacher": next((public_name(recipe.parts["model"]) for recipe in recipes.values()), None),
        "schema": manifest.unit_schema.name,
        "settings": dict(_flat(settings)),
        "prompts": {
            # A folder from before `asked` was recorded has only the pieces that stand around the input's text.
            kind: list(recipe.asked or [piece for piece in recipe.prompts if piece not in FAULT_NOTES.values()])
            for kind, recipe in recipes.items()
        },
    }


def public_name(name: str) -> str:
    """A hub id as it is, and of a path its last part."""
    return PurePath(name).name or name if name.count("/") > 1 or name.startswith(("/", ".", "~")) else name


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
