"""The pipe from the feeder's process to the event loop. `feed` is the feeder's end, and `batches` ours.

A plain subprocess, unlike `multiprocessing`, asks nothing of the caller's `__main__`.
"""

import asyncio
import fcntl
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import AsyncGenerator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from logging.handlers import BufferingHandler
from time import monotonic
from typing import IO, BinaryIO, NamedTuple

from distill.annotate.feeder.jobs import Job
from distill.annotate.feeder.reader import Feeder, FeederSetup
from distill.core.errors import DiskError, DistillError, file_errors, log
from distill.store.replies import ReplyIndex

_BATCH_BYTES = 1 << 20
_BATCH_S = 0.05
_BATCHES_AHEAD = 32  # they carry the teacher over a slow read
_CHECKING_SHARE = 0.25


class Batch(NamedTuple):
    jobs: list[Job]
    skipped: int
    """Sides that need no request."""
    warnings: list[str]
    last: bool
    proven: list[Job]
    """Inputs that succeeded in an earlier run. They come once, with the first jobs."""
    unchecked: int
    """Sides that look done, and are still to be checked."""
    source_faults: dict[str, int]
    """So far, by reason."""


async def batches(setup: FeederSetup) -> AsyncGenerator[Batch]:
    command = [sys.executable, "-P", "-c", f"from {__name__} import feed; feed()"]
    # In a session of its own, because Ctrl-C is for the owner to handle.
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
    with process, ThreadPoolExecutor(1) as reader:
        assert process.stdin and process.stdout
        if sys.platform == "linux":  # the usual 64 KB hold two images, and the processes would take turns
            with suppress(PermissionError):
                fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, _BATCH_BYTES)
        try:
            process.stdin.write(pickle.dumps(setup))
            process.stdin.flush()
            ahead = deque(reader.submit(_receive, process.stdout) for _ in range(_BATCHES_AHEAD))
            while True:
                message = await asyncio.wrap_future(ahead.popleft())
                if isinstance(message, DistillError):
                    raise message
                ahead.append(reader.submit(_receive, process.stdout))
                yield message
                if message.last:
                    return
        except (EOFError, pickle.UnpicklingError, BrokenPipeError):
            raise DiskError(f"The process that reads the source died, with status {process.wait()}.") from None
        finally:
            process.kill()


def _receive(pipe: IO[bytes]) -> Batch | DistillError:
    message: Batch | DistillError = pickle.loads(pipe.read(int.from_bytes(pipe.read(8))))
    return message


def feed() -> None:
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a stray print must not land in the pipe
    setup = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_owner, daemon=True).start()
    try:
        with file_errors():
            _send_batches(setup, pipe)
    except DistillError as error:
        _send(pipe, error)


class _Sender(ThreadPoolExecutor):
    """Writes in a thread, so that the feeder can go on while the pipe is full."""

    def __init__(self, pipe: BinaryIO) -> None:
        super().__init__(1)
        self._pipe = pipe
        self._writing: Future[None] = self.submit(lambda: None)
        self._has_jobs = False

    def send(self, batch: Batch) -> None:
        self._writing.result()
        self._writing, self._has_jobs = self.submit(_send, self._pipe, batch), bool(batch.jobs)
        if batch.last:
            self._writing.result()

    def busy(self) -> bool:
        return not self._writing.done()

    def time_to_check(self) -> bool:
        """Whether to check finished rows now: while jobs wait to be sent, and otherwise a fixed share of the time."""
        return self._has_jobs and (self.busy() or monotonic() / _BATCH_S % 1 < _CHECKING_SHARE)


def _send_batches(setup: FeederSetup, pipe: BinaryIO) -> None:
    warnings = BufferingHandler(sys.maxsize)
    log.addHandler(warnings)
    jobs: list[Job] = []
    size, skipped, begun_at = 0, 0, monotonic()

    def send(last: bool) -> None:
        proven = feeder.earlier_successes() if jobs else []
        said = [record.getMessage() for record in warnings.buffer]
        sender.send(Batch(jobs, skipped, said, last, proven, 2 * feeder.unchecked_rows, dict(feeder.source_faults)))
        warnings.flush()

    recipes = [recipe.id for recipe in setup.manifest.recipes.values()]
    with ReplyIndex(setup.run, recipes, quick=True) as index, _Sender(pipe) as sender:
        feeder = Feeder(setup, index)
        for sides in feeder.jobs(sender.time_to_check):
            for job in sides:
                if job:
                    jobs.append(job)
                    size += len(job.jpeg_base64 or b"") + len(job.text)
                else:
                    skipped += 1
            if size >= _BATCH_BYTES // 2 or monotonic() - begun_at > _BATCH_S:
                feeder.record()  # a pair is on record before its reply can be
                if jobs or not sender.busy():
                    send(last=False)
                    jobs, size, skipped = [], 0, 0
                begun_at = monotonic()
        send(last=True)


def _send(pipe: BinaryIO, message: Batch | DistillError) -> None:
    data = pickle.dumps(message)
    try:
        pipe.write(len(data).to_bytes(8))
        pipe.write(data)
        pipe.flush()
    except BrokenPipeError:
        os._exit(0)


def _end_with_owner() -> None:
    os.read(0, 1)
    os._exit(0)
