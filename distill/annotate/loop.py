"""Keeping the teacher full: one stream of inputs from the first subset to the last, with no barrier."""

import asyncio
import gc
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager

from distill.annotate.asker import Asker
from distill.annotate.control_inputs import stock_jobs
from distill.annotate.feeder import Order
from distill.annotate.job import Job
from distill.annotate.pipe import batches
from distill.annotate.progress import Progress, Watcher
from distill.annotate.prompts import Prompt
from distill.errors import TeacherError
from distill.evidence.reply import Fault, Reply
from distill.store.replies import ReplyWriter
from distill.teacher.base import Ledger, Teacher
from distill.teacher.config import TeacherConfig

log = logging.getLogger(__name__)

_TICK_S = 0.05
_SYNC_S = 0.5
_TRIAL_INPUTS = 200
_TRIAL_FAILURES = 190


class _Trial:
    """Stops a run whose first new inputs nearly all fail: then the set-up is at fault, and not they."""

    def __init__(self, inputs: int) -> None:
        self._places = inputs
        self._faults: list[Fault] = []
        self._successes: Counter[str] = Counter()

    def succeeded_before(self, job: Job) -> None:
        self._successes[job.kind] += 1

    def admits(self, job: Job) -> bool:
        has_passed = self._successes[job.kind] > _TRIAL_INPUTS - _TRIAL_FAILURES
        admitted = self._places > 0 and job.history is None and not has_passed
        self._places -= admitted
        return admitted

    def failed(self, fault: Fault) -> None:
        self._faults.append(fault)
        if len(self._faults) == _TRIAL_FAILURES:
            counts = Counter(each.reason for each in self._faults).most_common()
            for reason, count in counts:
                for detail in list(dict.fromkeys(f.detail for f in self._faults if f.reason == reason))[:3]:
                    log.warning("%s (%d inputs), for example: %s", reason, count, detail)
            raise TeacherError(
                f"{_TRIAL_FAILURES} of the first {_TRIAL_INPUTS} inputs failed, most as {counts[0][0]}. Mend the "
                "teacher or the prompts, and add --retry-failed; or go on regardless with --min-usable 0."
            )


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Requests in flight outlive the collector's usual threshold, and it would walk the whole heap for them."""
    before = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*before)


async def annotate(
    order: Order,
    open_teacher: Callable[[Ledger], Teacher],
    config: TeacherConfig,
    prompts: dict[str, Prompt],
    stop_early: bool,
    watch: Watcher,
) -> int:
    """Ask for every input that needs it. Returns the number of replies."""
    trial = _Trial(_TRIAL_INPUTS if stop_early else 0)
    active = 0
    changed, arrived = asyncio.Event(), asyncio.Event()

    async def settle(job: Job, on_trial: bool) -> None:
        nonlocal active
        fault = await asker.settle(job)
        active -= 1
        changed.set()
        arrived.set()
        progress.settled(fault is None)
        if fault and on_trial:
            trial.failed(fault)

    async def settle_all() -> None:
        nonlocal active
        async with asyncio.TaskGroup() as inputs, aclosing(batches(order)) as stream:
            async for batch in stream:
                progress.read(len(batch.jobs), batch.skipped)
                for warning in batch.warnings:
                    log.warning("%s", warning)
                for job in batch.proven:
                    teacher.learn(asker.first_try(job), proven=True)
                    trial.succeeded_before(job)
                for job in batch.jobs:
                    await until_fewer_than_capacity()
                    active += 1
                    inputs.create_task(settle(job, trial.admits(job)))

    async def until_fewer_than_capacity() -> None:
        while active >= teacher.capacity:
            changed.clear()
            await changed.wait()

    async def tick() -> None:
        while True:
            await asyncio.sleep(_TICK_S)
            changed.set()  # the capacity may have grown

    def on_reply(reply: Reply) -> None:
        progress.reply(reply)
        arrived.set()

    async def save() -> None:
        while await arrived.wait():
            arrived.clear()
            store.flush()

    async def sync() -> None:
        while True:
            await asyncio.sleep(_SYNC_S)
            watch(progress.status(teacher.status))
            await asyncio.to_thread(store.sync)

    progress = Progress(2 * sum(order.manifest.sizes.values()), order.partition.of)
    with ReplyWriter(order.run, order.partition.label) as store, _seldom_collecting():
        teacher = open_teacher(store)
        asker = Asker(teacher, config, prompts, order.manifest, store, on_reply)
        for job in stock_jobs():
            teacher.learn(asker.first_try(job), proven=False)
        try:
            async with asyncio.TaskGroup() as background:
                helpers = [background.create_task(helper()) for helper in (teacher.keep, tick, save, sync)]
                await settle_all()
                for task in helpers:
                    task.cancel()
        finally:
            late_error = await teacher.close()
    if late_error:
        raise late_error
    watch(status := progress.status())
    return status.requests
