"""A model's folder while it trains. A record, written after the weights, marks it or a checkpoint as whole."""

import os
from collections.abc import Mapping
from pathlib import Path

from distill.core.errors import UsageError
from distill.store.folder import require_outside_runs

STUDENT_RECORD, METHOD_RECORD = "student.json", "method.json"
CHECKPOINTS = "checkpoints"
TRAINING = "training"  # the name of its lock
_HELD = {STUDENT_RECORD: "a student of EviAlign", METHOD_RECORD: "a model of DALR or DASD"}


def require_own(out: Path, record: str) -> None:
    """Refuse a folder that holds anything but a training with this kind of record."""
    require_outside_runs(out, "--out")
    for other in _HELD.keys() - {record}:
        if last_saved(out, other):
            raise UsageError(f"{out} holds {_HELD[other]}. Choose another --out.")
    if out.exists() and any(out.iterdir()) and not (out / f".{TRAINING}.lock").exists() and not last_saved(out, record):
        raise UsageError(f"{out} holds other files, which training might overwrite. Choose an empty --out.")


def require_same_terms(out: Path, stored: Mapping[str, object], wanted: Mapping[str, object]) -> None:
    for name, value in wanted.items():
        if (was := stored.get(name, value)) != value:
            how = "other data" if name == "data" else f"{name} {was!r}, not {value!r}"
            raise UsageError(f"{out} was trained with {how}. Give the same source and options, or another --out.")


def last_saved(out: Path, record: str) -> Path | None:
    """`out` once its training has ended, and before that its latest whole checkpoint: one with that file."""
    if (out / record).is_file():
        return out
    return max((folder for folder in checkpoints(out) if (folder / record).is_file()), key=_step, default=None)


def checkpoints(out: Path) -> list[Path]:
    """One that the user has renamed is theirs, and is neither resumed from nor deleted."""
    return [folder for folder in (out / CHECKPOINTS).glob("checkpoint-*") if _step(folder)]


def _step(checkpoint: Path) -> int:
    number = checkpoint.name.removeprefix("checkpoint-")
    return int(number) if number.isdecimal() else 0


def cache_beside(model: Path) -> Path:
    """For what a model makes of test inputs, which must not be uploaded with it. Its checkpoints share this folder."""
    folder = Path(os.path.abspath(model))  # noqa: PTH100 - `resolve` would follow a link into the hub's cache
    folder = folder.parent.parent if folder.parent.name == CHECKPOINTS and _step(folder) else folder
    return folder.with_name(f"{folder.name}.encodings")
