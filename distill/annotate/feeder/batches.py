"""The feeder's jobs on their way from its process to the event loop."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable
from functools import partial
from time import monotonic
from typing import NamedTuple

from distill.annotate.feeder.jobs import Job
from distill.annotate.feeder.reader import Feeder, FeederSetup, Findings
from distill.runtime.workers import helper

_BATCH_BYTES = 1 << 19
_BATCH_S = 0.05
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
    feeder = Feeder(setup)
    by_pair = feeder.jobs()

    def next_batch(_: None) -> Batch:
        jobs, size, until, last = list[Job](), 0, monotonic() + _BATCH_S, True
        for found in by_pair:
            jobs += found
            size += sum(len(job.jpeg_base64 or b"") + len(job.text) for job in found)
            if size >= _BATCH_BYTES or monotonic() > until:
                last = False
                break
        feeder.listing.flush()  # a pair is on record before its reply can be
        return Batch(jobs, feeder.earlier_successes() if jobs else [], feeder.findings, last)

    return next_batch
