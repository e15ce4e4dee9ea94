"""Writing a run's heartbeat, for `distill status`. Its thread holds up no request."""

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
from distill.store.heartbeat import Heartbeat, write_heartbeat

_EVERY_S = 1
_RATE_WINDOW = 120  # beats


class Pulse(AbstractContextManager["Pulse"]):
    def __init__(self, setup: FeederSetup, replies: Path, progress: Progress, refusals: Mapping[str, int]) -> None:
        self._setup, self._replies, self._progress, self._refusals = setup, replies, progress, refusals
        self._marks = deque([progress.status()], _RATE_WINDOW)
        self._ended = threading.Event()
        self._beat("running")
        self._thread = threading.Thread(target=self._keep_beating, daemon=True)
        self._thread.start()

    def __exit__(self, error: object, *_: object) -> None:
        self._ended.set()
        self._thread.join()
        self._beat("stopped" if error else "done")

    def _keep_beating(self) -> None:
        while not self._ended.wait(_EVERY_S):
            self._beat("running")

    def _beat(self, state: Literal["running", "stopped", "done"]) -> None:
        now, then, manifest = self._progress.status(), self._marks[0], self._setup.manifest
        self._marks.append(now)
        span, found = now.seconds - then.seconds, self._progress.findings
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
            source_faults=found.source_faults,
            usable=found.settled["usable"] + now.usable,
            dropped=found.settled["dropped"] + now.settled - now.usable,
            requests=now.requests,
            prompt_tokens=self._progress.prompt_tokens,
        )
        with suppress(OSError):  # on a full disk, it is the replies' writer that stops the run
            write_heartbeat(self._setup.run, self._replies, heartbeat)
