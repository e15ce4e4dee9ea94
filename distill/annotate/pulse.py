"""Writing a run's `status/` folder, for `distill status` and the next resume. Its thread holds up no request."""

import math
import socket
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Literal

from distill.annotate.feeder.reader import FeederSetup
from distill.annotate.progress import Progress
from distill.store.entries import EntrySaver
from distill.store.heartbeat import Heartbeat, heartbeat_path, write_heartbeat
from distill.store.journal import journal_files
from distill.store.tally import Tally

_EVERY_S = 1
_RATE_WINDOW = 120  # beats
_TALLY_EVERY = 10  # beats
_OLD_BYTES = 32 << 20  # at a time, of the replies from before heartbeats


class Pulse(AbstractContextManager["Pulse"]):
    def __init__(self, setup: FeederSetup, replies: Path, progress: Progress, refusals: Mapping[str, int]) -> None:
        self._setup, self._replies, self._progress, self._refusals = setup, replies, progress, refusals
        self._marks = deque([progress.status()], _RATE_WINDOW)
        self._tally, self._ended = Tally(setup.run, replies), threading.Event()
        self._entries = EntrySaver(setup.run, replies)
        self._beat("running")
        self._thread = threading.Thread(target=self._keep_beating, daemon=True)
        self._thread.start()

    def __exit__(self, error: object, *_: object) -> None:
        self._ended.set()
        self._thread.join()
        self._beat("stopped" if error else "done")
        _advance(self._tally)
        self._entries.catch_up()
        with suppress(OSError):
            self._entries.close()

    def _keep_beating(self) -> None:
        run, beats = self._setup.run, 0
        old = [Tally(run, path) for path in journal_files(run / "replies") if not heartbeat_path(run, path).exists()]
        while not self._ended.wait(_EVERY_S):
            self._beat("running")
            if (beats := beats + 1) % _TALLY_EVERY == 0:
                _advance(self._tally)
                self._entries.catch_up()
                while old and not _advance(old[-1], _OLD_BYTES):
                    old.pop()

    def _beat(self, state: Literal["running", "stopped", "done"]) -> None:
        now, then, manifest = self._progress.status(), self._marks[0], self._setup.manifest
        self._marks.append(now)
        span = now.seconds - then.seconds
        heartbeat = Heartbeat(
            state=state,
            host=socket.gethostname(),
            written_at=time.time(),
            partition=self._setup.partition,
            selection=manifest.selection,
            recipes=sorted(recipe.id for recipe in manifest.recipes.values()),
            started_at=self._progress.started_at,
            seconds=now.seconds,
            settled=now.settled,
            tokens=now.tokens,
            left=0 if state == "done" else now.to_ask - now.settled,
            inputs_per_second=(now.settled - then.settled) / span if span else 0,
            tokens_per_second=(now.tokens - then.tokens) / span if span else 0,
            refusals=dict(self._refusals),
            source_faults=self._progress.source_faults,
        )
        with suppress(OSError):  # on a full disk, it is the replies' writer that stops the run
            write_heartbeat(self._setup.run, self._replies, heartbeat)


def _advance(tally: Tally, most_bytes: float = math.inf) -> bool:
    with suppress(OSError):
        if tally.catch_up(most_bytes):
            tally.save()
            return True
    return False
