"""`status`: how far a run is, from its heartbeats and tallies. It writes nothing, and reads few replies."""

import socket
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from distill.core.errors import UsageError, file_errors
from distill.core.files import read_json
from distill.store.folder import SUMMARY, is_run
from distill.store.heartbeat import Heartbeat, asking_seconds, read_heartbeats
from distill.store.journal import journal_files
from distill.store.lock import Partition, is_held
from distill.store.manifest import Manifest, read_manifest
from distill.store.tally import Tally

_SILENCE_S = 30  # after which a process on another machine counts as dead, unless its lock shows
_COMMONEST = 5


class _Share(NamedTuple):
    """One partition, by its latest heartbeat."""

    state: str
    left: int
    heartbeat: Heartbeat | None = None


@file_errors()
def status(folder: str | Path) -> dict[str, Any]:
    """What `distill status --json` prints."""
    folder = Path(folder).expanduser()
    if not is_run(folder) and is_held(folder, "run"):
        raise UsageError(f"The run in {folder} is starting, and has yet to reach its teacher. Try again in a moment.")
    manifest = read_manifest(folder)
    heartbeats, (counts, summary) = read_heartbeats(folder, manifest), _counts(folder, manifest)
    done = counts["usable"] + counts["dropped"]
    shares = _shares(folder, manifest, heartbeats) or [_without_heartbeats(manifest, summary, done)]
    running = [share for share in shares if share.state == "running"]
    is_done = all(share.state == "done" for share in shares)
    state = "running" if running or is_held(folder, "run") else "done" if is_done else "stopped"
    left, seconds = sum(share.left for share in shares), asking_seconds(heartbeats)
    if beats := [share.heartbeat for share in running if share.heartbeat]:
        rates = sum(beat.inputs_per_second for beat in beats), sum(beat.tokens_per_second for beat in beats)
    else:
        rates = (
            (sum(beat.settled for beat in heartbeats) / seconds, sum(beat.tokens for beat in heartbeats) / seconds)
            if seconds
            else (0, 0)
        )
    faults = [beat.refusals for beat in heartbeats] + [s.heartbeat.source_faults for s in shares if s.heartbeat]
    faults = faults or [summary["reasons"] if summary else {}]
    return {
        "state": state,
        "built": summary is not None,
        "partitions": {name: sum(share.state == name for share in shares) for name in ("running", "stopped", "done")},
        "inputs": {"total": done + left, "done": done, "left": left} | _pick(counts, "usable", "dropped"),
        "requests": counts["requests"],
        "tokens": _pick(counts, "prompt", "completion"),
        "inputs_per_second": round(rates[0], 3) or None,
        "tokens_per_second": round(rates[1], 1) or None,
        "asking_seconds": seconds,
        "seconds_left": 0 if is_done else round(left / rates[0], 1) if rates[0] else None,
        "faults": dict(sum(map(Counter[str], faults), Counter[str]()).most_common(_COMMONEST)),
    }


def _counts(folder: Path, manifest: Manifest) -> tuple[Counter[str], dict[str, Any] | None]:
    """With the last build's summary, if it is up to date. That is exact, while tallies count every stored input."""
    summary, counts = None, Counter[str]()
    with suppress(FileNotFoundError):  # there is none, or a run or a build is replacing files
        summary, built_at = read_json(folder / SUMMARY), (folder / SUMMARY).stat().st_mtime
        if not summary["pairs"]["pending"] and all(
            path.stat().st_mtime <= built_at for name in ("replies", "pairs") for path in journal_files(folder / name)
        ):
            counts.update(
                summary["tokens"], requests=summary["requests"], **_pick(summary["inputs"], "usable", "dropped")
            )
            return counts, summary
    for path in journal_files(folder / "replies"):
        (tally := Tally(folder, path)).catch_up()
        for recipe in {recipe.id for recipe in manifest.recipes.values()}:
            counts.update(tally.by_recipe[recipe])
    # A copy of a folder has new times on its files.
    agrees = summary and (summary["requests"], summary["pairs"]["read"]) == (
        counts["requests"],
        sum(manifest.sizes.values()),
    )
    return counts, summary if agrees else None


def _shares(folder: Path, manifest: Manifest, heartbeats: Sequence[Heartbeat]) -> list[_Share]:
    """A run may have been split in several ways. The split at work counts, or else the one with the least left."""
    recipes = sorted(recipe.id for recipe in manifest.recipes.values())
    splits: defaultdict[int, dict[int, Heartbeat]] = defaultdict(dict)
    for beat in heartbeats:
        if (beat.selection, beat.recipes) == (manifest.selection, recipes):
            splits[beat.partition[1]][beat.partition[0]] = beat

    def shares(of: int) -> list[_Share]:
        not_begun = _Share("stopped", 2 * sum(manifest.sizes.values()) // of)
        return [_share(folder, splits[of][n]) if n in splits[of] else not_begun for n in range(of)]

    def rank(split: list[_Share]) -> tuple[float, int, int]:
        at_work = [share.heartbeat.written_at for share in split if share.heartbeat and share.state == "running"]
        return -max(at_work, default=0), sum(s.left for s in split), sum(s.state != "done" for s in split)

    return min(map(shares, splits), key=rank, default=[])


def _share(folder: Path, beat: Heartbeat) -> _Share:
    if beat.state != "running":
        return _Share(beat.state, beat.left, beat)
    # Some network file systems keep locks to one machine.
    heard_from_afar = beat.host != socket.gethostname() and time.time() - beat.written_at < _SILENCE_S
    is_alive = heard_from_afar or is_held(folder, "run", Partition(*beat.partition))
    return _Share("running" if is_alive else "stopped", beat.left, beat)


def _without_heartbeats(manifest: Manifest, summary: dict[str, Any] | None, done: int) -> _Share:
    if summary and not summary["pairs"]["pending"]:
        return _Share("done", 0)
    return _Share("stopped", max(0, 2 * sum(manifest.sizes.values()) - done))


def _pick(counts: Any, *names: str) -> dict[str, int]:
    return {name: counts[name] for name in names}
