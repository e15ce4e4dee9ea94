"""What earlier releases stored, in today's form. No other module knows of their formats."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from distill.core.errors import log
from distill.core.files import read_json
from distill.core.ids import digest
from distill.core.settings import read_versioned
from distill.core.text_files import read_text
from distill.core.versions import NOT_RECORDED, PACKAGE
from distill.store.finished import Mining, Notes, Scoring
from distill.store.folder import MANIFEST, ORIGIN, REPLIES, SUMMARY, file_sizes
from distill.store.manifest import RUN_FORMAT, Manifest
from distill.store.spec import Spec

_RELEASED_AS = {PACKAGE: ["0.1.0"]}


def migrated(folder: Path, old: dict[str, Any]) -> tuple[Manifest, Spec, Notes]:
    """From a manifest of format 1 or 2, which held the spec and the notes too. It writes nothing."""
    where, teacher, state = str(folder / MANIFEST), old.get("teacher") or None, old.get("retry_state", "built")
    config = _config(old, teacher)
    recipes = {
        key: {name: _recipe(recipe, teacher) for name, recipe in old.get(key, {}).items()}
        for key in ("recipes", "earlier_recipes")
    }
    prompts = Path(config["prompts"]).glob("*.j2") if config.get("prompts") else ()
    changes = {"format_version": RUN_FORMAT, "config": config, "teacher": teacher, "retry_asked": state != "asking"}
    changes |= {"every_split": not config.get("split"), "taskless_subsets": list(old.get("sizes", ()))}
    changes |= {"templates": {path.name: read_text(path) for path in prompts}, **recipes}
    manifest = Manifest.parse(
        {key: old[key] for key in old.keys() & {*Manifest.model_fields, "schema"}} | changes, where
    )

    notes: Notes = {}
    revision = support = mining = None
    if judge := old.get("revising_judge"):
        revision = notes["0-revision.jsonl"] = Scoring(judge=judge, scores=None, revised=file_sizes(folder / REPLIES))
    if judge := old.get("judge"):
        support = notes["0-support.jsonl"] = Scoring(judge=judge, scores=None)
    if found := old.get("mining"):
        mining = notes["0-mining.jsonl"] = Mining.parse(found, where)
    options, edits = old.get("build", {}), old.get("edits", {})
    units = {
        name: {label: {"text": text} for label, text in texts.items()} for name, texts in edits.get("units", {}).items()
    }
    basis = {"selection": manifest.selection, "recipes": manifest.recipes_id, "replies": file_sizes(folder / REPLIES)}
    spec = {
        "options": options,
        "checks": old.get("checks", {}),
        "support": support if options.get("min_support") else None,
        "revision": revision,
        "edits": {"units": units, "excluded": dict.fromkeys(edits.get("excluded", ()))},
        "mining": mining,
        "taken": [*notes, manifest.given.id],
        "basis": basis | {"pairs": {}, "retry_round": manifest.retry_round - (state != "built")},
    }
    return manifest, Spec.parse(spec, where), notes


def _config(old: dict[str, Any], teacher: dict[str, Any] | None) -> dict[str, Any]:
    """Made to stand without the files that it names, and from any working folder."""
    config, root = dict(old.get("config", {})), Path(old.get("image_root") or "")
    if (
        old["format_version"] == 1 and config.get("split") == "original"
    ):  # its default, also where a source has no split
        config["split"] = None
    if teacher and str(config.get("teacher")).lower().endswith(".toml"):
        config["teacher"] = teacher | {"weights": None}
    if teacher and not (source := Path(config.get("source", "/"))).is_absolute() and not config.get("images"):
        found = root if root.name == source.name else root / source.name if source.suffix else None
        config["source"] = str(found or config["source"])
    return config


def _recipe(old: dict[str, Any], teacher: dict[str, Any] | None) -> dict[str, Any]:
    """Format 1 has of the first try's wording only the pieces that stand around the input's text."""
    pieces = [piece for piece in old.get("prompts", ()) if not piece.startswith("Your last ")]
    versions = _RELEASED_AS | (
        {"server": [NOT_RECORDED], "pillow": [NOT_RECORDED], "jinja2": [NOT_RECORDED]} if teacher else {}
    )
    return old | {"asked": old.get("asked") or pieces, "versions": versions}


def with_first_tries(card: dict[str, Any], build: Path | None) -> dict[str, Any]:
    """A variant's card of the first release lacks the teacher's format rate, which the summary beside it has."""
    if "teacher_first_tries" in card or not build or not (build / SUMMARY).is_file():
        return card
    inputs = read_json(build / SUMMARY)["inputs"]
    has_teacher = any(read_json(build / name).get("teacher") for name in (ORIGIN, MANIFEST) if (build / name).is_file())
    if not has_teacher or inputs.get("well_formed_first_try") is None:
        return card
    return card | {
        "teacher_first_tries": {"well_formed": inputs["well_formed_first_try"], "total": inputs["first_tries"]}
    }


def speeds_of(path: Path) -> dict[str, Any]:
    """By a hash of the recipes. A preview of the first release has only the speed of its own."""
    preview: dict[str, Any] = read_versioned(path) if path.is_file() else {"speed": None}
    own = {digest("recipes", preview["recipes"]): preview["speed"]} if preview["speed"] else {}
    return dict(preview.get("speeds", own))


def generations_of_format_2(folder: Path) -> Iterator[dict[str, Any]]:
    """A student of format 1 or 2 kept them in Arrow files, with a column for each token's state."""
    import pyarrow as pa

    for path in sorted(folder.glob("[!.]*.arrow")):
        try:
            batch = pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0)
        except (pa.ArrowException, OSError):
            log.warning("%s is damaged. Its inputs are encoded again, and it can be deleted.", path)
            continue
        tokens = [name for name in batch.schema.names if name.startswith("<")]
        states = {token: batch[token].flatten().to_numpy().reshape(len(batch), -1) for token in tokens}
        for number, row in enumerate(batch.drop_columns(tokens).to_pylist()):
            yield row | {"states": {token: rows[number] for token, rows in states.items()}}
