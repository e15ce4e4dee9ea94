"""Heartbeats: while a process asks the teacher, it keeps a small file up to date that says how far it is."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from distill.core.errors import UsageError, log
from distill.core.files import write_json
from distill.core.settings import FORMAT_VERSION, FrozenModel, read_versioned
from distill.store.folder import STATUS
from distill.store.manifest import Manifest

_SUFFIX = ".heartbeat.json"


class Heartbeat(FrozenModel):
    format_version: int = FORMAT_VERSION
    state: Literal["running", "stopped", "done"]
    """A killed process leaves it at "running"."""
    host: str
    written_at: float
    partition: tuple[int, int]
    selection: str
    recipes: list[str]
    started_at: float
    seconds: float
    """From the first input to the latest reply."""
    settled: int
    left: int
    tokens: int
    inputs_per_second: float
    tokens_per_second: float
    refusals: dict[str, int]
    """The first tries of this process, by their first fault."""
    source_faults: dict[str, int]
    """Every process meets these again."""
    usable: int = 0
    dropped: int = 0
    """Both count the inputs that it has met so far, whoever asked for them."""
    requests: int = 0
    prompt_tokens: int = 0


def write_heartbeat(run: Path, replies: Path, heartbeat: Heartbeat) -> None:
    """A heartbeat has the name of its process's file of replies."""
    write_json(run / STATUS / f"{replies.stem}{_SUFFIX}", heartbeat.model_dump())


def read_heartbeats(run: Path, manifest: Manifest) -> list[Heartbeat]:
    """Those of the processes that have asked under any of the current recipes, oldest first."""
    found, current = [], {recipe.id for recipe in manifest.recipes.values()}
    for path in (run / STATUS).glob(f"[0-9]*{_SUFFIX}"):
        try:
            found.append(Heartbeat.parse(read_versioned(path), str(path)))
        except UsageError as error:  # no build depends on it
            log.warning("Its time is not counted: %s", error)
    return sorted((beat for beat in found if current.intersection(beat.recipes)), key=lambda beat: beat.written_at)


def asking_seconds(heartbeats: Iterable[Heartbeat]) -> float | None:
    """The time in which at least one process was asking. None for a run from before heartbeats."""
    total, counted_until = None, 0.0
    for start, end in sorted((beat.started_at, beat.started_at + beat.seconds) for beat in heartbeats):
        total = (total or 0) + max(0, end - max(start, counted_until))
        counted_until = max(end, counted_until)
    return total and round(total, 2)
