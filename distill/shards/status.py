"""`status`: how far a run is. It counts as a build does or, while the run is at work, reads its heartbeats."""

import socket
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from distill.core.errors import UsageError
from distill.core.files import read_json
from distill.core.money import Cost
from distill.core.settings import FrozenModel
from distill.shards.reopen import pairs_with_progress
from distill.shards.summary import Books, Summary, TokenCounts
from distill.store.folder import SUMMARY, is_run
from distill.store.heartbeat import Heartbeat, asking_seconds, read_heartbeats
from distill.store.lock import Partition, is_held
from distill.store.opening import open_run
from distill.store.run import Run
from distill.store.spending import read_cost

_SILENCE_S = 30  # after which a process on another machine counts as dead, unless its lock shows
_COMMONEST = 5


class InputsDone(FrozenModel):
    total: int
    done: int
    left: int
    usable: int
    dropped: int


class RunStatus(FrozenModel):
    state: Literal["running", "stopped", "done"]
    built: bool
    partitions: dict[str, int]
    inputs: InputsDone
    requests: int
    tokens: TokenCounts
    cost: Cost | None
    inputs_per_second: float | None
    tokens_per_second: float | None
    asking_seconds: float | None
    seconds_left: float | None
    faults: dict[str, int]


def run_status(folder: Path) -> RunStatus:
    if not is_run(folder) and is_held(folder, "run"):
        raise UsageError(f"The run in {folder} is starting, and has yet to reach its teacher. Try again in a moment.")
    run = open_run(folder)
    beats = read_heartbeats(folder, run.manifest)
    count, latest = _latest_of_each_partition(run, beats)
    live, seconds = [beat for beat in latest if _is_alive(folder, beat)], asking_seconds(beats)
    faults = [*(beat.refusals for beat in beats), *(beat.source_faults for beat in latest)]
    if live:
        is_built, requests = False, sum(beat.requests for beat in beats)
        usable, dropped = sum(beat.usable for beat in latest), sum(beat.dropped for beat in latest)
        left = sum(beat.left for beat in latest) + 2 * run.size * (count - len(latest)) // count
        tokens = TokenCounts(
            prompt=sum(beat.prompt_tokens for beat in beats), completion=sum(beat.tokens for beat in beats)
        )
        rates = sum(beat.inputs_per_second for beat in live), sum(beat.tokens_per_second for beat in live)
    else:
        left, summary, is_built = _counted(run)
        usable, dropped, requests, tokens = (
            summary.inputs.usable,
            summary.inputs.dropped,
            summary.requests,
            summary.tokens,
        )
        totals = sum(beat.settled for beat in beats), sum(beat.tokens for beat in beats)
        rates = (totals[0] / seconds, totals[1] / seconds) if seconds else (0, 0)
        faults = faults or [summary.reasons]
    is_running = bool(live) or is_held(folder, "run")
    is_done = not is_running and not left and not run.manifest.unfinished
    done = count if is_done else min(sum(beat.state == "done" for beat in latest), count - 1)
    return RunStatus(
        state="running" if is_running else "done" if is_done else "stopped",
        built=is_built,
        partitions={"running": len(live), "stopped": count - len(live) - done, "done": done},
        inputs=InputsDone(
            total=usable + dropped + left, done=usable + dropped, left=left, usable=usable, dropped=dropped
        ),
        requests=requests,
        tokens=tokens,
        cost=read_cost(folder),
        inputs_per_second=round(rates[0], 3) or None,
        tokens_per_second=round(rates[1], 1) or None,
        asking_seconds=seconds,
        seconds_left=0 if is_done else round(left / rates[0], 1) if rates[0] else None,
        faults=dict(sum(map(Counter[str], faults), Counter[str]()).most_common(_COMMONEST)),
    )


def is_behind(run: Run) -> bool:
    """Whether the folder has replies or choices that its shards have not seen."""
    basis, last = run.basis(), run.last_spec
    seen = last.basis and last.basis.model_copy(update={"pairs": basis.pairs, "retry_round": basis.retry_round})
    return seen != basis or run.spec.model_copy(update={"taken": last.taken}) != last


def _counted(run: Run) -> tuple[int, Summary, bool]:
    """The inputs that are left, what a build would count, and whether the last build has just that."""
    built, last = None, run.last_spec.basis
    with suppress(FileNotFoundError):  # there is none, or a build is replacing it
        built = None if is_behind(run) else Summary.parse(read_json(run.folder / SUMMARY), SUMMARY)
    if built and not built.pairs.pending and last and last.pairs == run.basis().pairs:
        return 0, built, True
    books, unlisted = Books(run), 2 * run.size
    for resolved in pairs_with_progress(run, visible=True):
        books.add(resolved)
        unlisted -= 2 if resolved.dropped else len(resolved.inputs)
    summary = books.summary([])
    is_built = built is not None and (built.pairs, built.requests) == (summary.pairs, summary.requests)
    return summary.inputs.pending + unlisted, summary, is_built


def _latest_of_each_partition(run: Run, beats: Sequence[Heartbeat]) -> tuple[int, list[Heartbeat]]:
    """A run may have been split in several ways. The latest counts. Also gives the number of its partitions."""
    recipes = sorted(recipe.id for recipe in run.manifest.recipes.values())
    ours = [beat for beat in beats if (beat.selection, beat.recipes) == (run.manifest.selection, recipes)]
    count = ours[-1].partition[1] if ours else 1
    return count, list({beat.partition: beat for beat in ours if beat.partition[1] == count}.values())


def _is_alive(folder: Path, beat: Heartbeat) -> bool:
    # Some network file systems keep locks to one machine.
    heard_from_afar = beat.host != socket.gethostname() and time.time() - beat.written_at < _SILENCE_S
    return beat.state == "running" and (heard_from_afar or is_held(folder, "run", Partition(*beat.partition)))
