"""The feeder's jobs on their way from its process to the event loop."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from copy import deepcopy
from functools import partial
from threading import Lock
from time import monotonic, sleep
from typing import NamedTuple

from distill.annotate.feeder.jobs import Job
from distill.annotate.feeder.reader import Feeder, FeederSetup, Findings
from distill.runtime.workers import helper

_BATCH_BYTES = 1 << 19
_BATCH_S = 0.05
_ENOUGH_JOBS = 16  # to tell that the pairs that are done have been passed
_PATIENCE_S = 2
_BATCHES_AHEAD = 32  # they carry the teacher over a slow read


class Batch(NamedTuple):
    jobs: list[Job]
    proven: list[Job]
    """Inputs that succeeded in an earlier run. They come once, with the first jobs."""
    findings: Findings
    last: bool


async def batches(setup: FeederSetup) -> AsyncGenerator[Batch]:
    with helper(partial(_batching, setup)) as submit:
        ahead = deque(submit(None) for _ in range(_BATCHES_AHEAD))
        while True:
            yield (batch := (await asyncio.wrap_future(ahead.popleft()))())
            if batch.last:
                return
            ahead.append(submit(None))


def _batching(setup: FeederSetup) -> Callable[[None], Batch]:
    """A thread goes through the pairs that are done. If that takes long, the teacher gets later ones meanwhile."""
    feeder, turn, found_so_far = Feeder(setup), Lock(), list[Job]()
    by_pair, unlisted = feeder.jobs(), feeder.unlisted_jobs()

    def take(pairs: Iterator[list[Job]]) -> tuple[list[Job], bool]:
        jobs, size, until = list[Job](), 0, monotonic() + _BATCH_S
        for found in pairs:
            jobs += found
            size += sum(sum(map(len, job.jpegs_base64)) + len(job.text) for job in found)
            if size >= _BATCH_BYTES or monotonic() > until:
                return jobs, False
        return jobs, True

    def catch_up() -> None:
        has_ended = False
        while not has_ended and len(found_so_far) < _ENOUGH_JOBS:
            with turn:
                jobs, has_ended = take(by_pair)
                found_so_far.extend(jobs)
            sleep(0.001)  # or the lock would never change hands

    def next_batch(_: None) -> Batch:
        has_caught_up = bool(wait([catching_up], max(0, patient_until - monotonic())).done)
        with turn:
            if has_caught_up:
                catching_up.result()
            jobs, has_ended = take(by_pair if has_caught_up else unlisted)
            jobs, found_so_far[:] = found_so_far + jobs, []
            feeder.listing.flush()  # so that a build finds the pairs of these replies
            findings, proven = deepcopy(feeder.findings), feeder.earlier_successes() if jobs else []
        if has_ended and not has_caught_up:
            wait([catching_up], _BATCH_S * 10)
        return Batch(jobs, proven, findings, has_ended and has_caught_up)

    catching_up, patient_until = ThreadPoolExecutor(1).submit(catch_up), monotonic() + _PATIENCE_S
    return next_batch
