"""The loop that keeps the teacher busy. Inputs are one stream, and no subset waits for the one before it."""

import asyncio
import gc
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, aclosing, contextmanager, nullcontext

from distill.annotate.asker import Asker
from distill.annotate.feeder.jobs import Job, stock_jobs
from distill.annotate.feeder.process import batches
from distill.annotate.feeder.reader import FeederSetup
from distill.annotate.progress import Progress, Watcher
from distill.annotate.prompts import Prompt
from distill.annotate.pulse import Pulse
from distill.annotate.reviser import Reviser
from distill.core.errors import TeacherError, log
from distill.core.records import Fault, Reply
from distill.core.teacher_settings import TeacherConfig
from distill.evidence.checker import Verdict
from distill.store.history import History
from distill.store.replies import ReplyWriter
from distill.store.scores import SCORES
from distill.support.alarm import Sampled, alarm_text, alarms_of_inputs
from distill.support.choice import ChosenJudge
from distill.support.scorer import scoring
from distill.teacher.interface import Ledger, Teacher

_TICK_S = 0.05
_SYNC_S = 0.5
_WATCHED_INPUTS = 200
_MOST_FAILURES = 190


class _EarlyStop:
    """Stops the run if nearly all of its first new inputs fail, which points at the prompts or the teacher."""

    def __init__(self, inputs: int) -> None:
        self._places = inputs
        self._faults: list[Fault] = []
        self._successes: Counter[str] = Counter()

    def succeeded_before(self, job: Job) -> None:
        self._successes[job.kind] += 1

    def admits(self, job: Job) -> bool:
        has_passed = self._successes[job.kind] > _WATCHED_INPUTS - _MOST_FAILURES
        admitted = self._places > 0 and job.history is None and not has_passed
        self._places -= admitted
        return admitted

    def failed(self, fault: Fault) -> None:
        self._faults.append(fault)
        if len(self._faults) == _MOST_FAILURES:
            counts = Counter(failure.reason for failure in self._faults).most_common()
            for reason, count in counts:
                for detail in list(dict.fromkeys(f.detail for f in self._faults if f.reason == reason))[:3]:
                    log.warning("%s (%d inputs), for example: %s", reason, count, detail)
            raise TeacherError(
                f"{_MOST_FAILURES} of the first {_WATCHED_INPUTS} inputs failed, most as {counts[0][0]}. Mend the "
                "teacher or the prompts, and add --retry-failed; or go on regardless with --min-usable 0."
            )


class _EarlyAlarm:
    """Looks once at the first usable evidence, so that a run of days does not wait for its report to warn."""

    def __init__(self) -> None:
        self._sample: list[Sampled] = []

    def add(self, job: Job, verdict: Verdict) -> None:
        if len(self._sample) < _WATCHED_INPUTS and verdict.evidence:
            self._sample.append(Sampled(job.kind, job.shown_text, verdict.evidence.units))
            if len(self._sample) == _WATCHED_INPUTS and (signs := list(alarms_of_inputs(self._sample))):
                log.warning("%s", alarm_text(signs))


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Collect garbage less often. Otherwise the many requests in flight make the collector walk the whole heap."""
    before = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*before)


async def annotate(
    setup: FeederSetup,
    open_teacher: Callable[[Ledger], Teacher],
    config: TeacherConfig,
    prompts: dict[str, Prompt],
    stop_early: bool,
    watch: Watcher,
    judge: ChosenJudge | None,
) -> int:
    """Ask for every input that needs it. Returns the number of replies."""
    early_stop = _EarlyStop(_WATCHED_INPUTS if stop_early else 0)
    active, alarm, reviser = 0, _EarlyAlarm(), None
    changed, arrived = asyncio.Event(), asyncio.Event()

    async def settle(job: Job, is_watched: bool) -> None:
        nonlocal active
        history = job.history or History()
        result = None if job.is_usable else await asker.settle(job, history)
        fault = result if isinstance(result, Fault) else None
        if isinstance(result, Verdict):
            alarm.add(job, result)
        if reviser and not fault:
            await reviser.settle(job, history)
        active -= 1
        changed.set()
        arrived.set()
        progress.settled(fault is None)
        if fault and is_watched:
            early_stop.failed(fault)

    async def settle_all() -> None:
        nonlocal active
        async with asyncio.TaskGroup() as inputs, aclosing(batches(setup)) as stream:
            async for batch in stream:
                progress.read(batch)
                for warning in batch.warnings:
                    log.warning("%s", warning)
                for job in batch.proven:
                    teacher.learn(asker.first_try(job), proven=True)
                    early_stop.succeeded_before(job)
                for job in batch.jobs:
                    while active >= teacher.capacity:
                        changed.clear()
                        await changed.wait()
                    active += 1
                    inputs.create_task(settle(job, early_stop.admits(job)))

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

    progress = Progress(2 * sum(setup.manifest.sizes.values()), setup.partition.of)
    with ExitStack() as after_the_store, ReplyWriter(setup.run, setup.partition.label) as store, _seldom_collecting():
        teacher = open_teacher(store)
        asker = Asker(teacher, config, prompts, setup.manifest, store, on_reply)
        after_the_store.enter_context(Pulse(setup, store.path, progress, asker.refusals))
        for job in stock_jobs():
            teacher.learn(asker.first_try(job), proven=False)
        try:
            judging = scoring(judge, setup.run / SCORES, setup.partition.label) if judge else nullcontext()
            async with judging as scorer, asyncio.TaskGroup() as background:
                if scorer and setup.revision:
                    reviser = Reviser(setup.revision, asker, scorer, setup.manifest.checker())
                helpers = [
                    background.create_task(helper()) for helper in (teacher.work_in_background, tick, save, sync)
                ]
                await settle_all()
                for task in helpers:
                    task.cancel()
        finally:
            late_error = await teacher.close()
        if late_error:
            raise late_error
    watch(status := progress.status())
    return status.requests
