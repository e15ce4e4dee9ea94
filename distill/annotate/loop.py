"""The loop that keeps the teacher busy. Inputs are one stream, and no subset waits for the one before it."""

import asyncio
import gc
from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from contextlib import ExitStack, aclosing, contextmanager, nullcontext
from dataclasses import dataclass

from distill.annotate.asker import Asker
from distill.annotate.feeder.batches import Batch, batches
from distill.annotate.feeder.jobs import Job, stock_jobs
from distill.annotate.feeder.reader import FeederSetup
from distill.annotate.progress import Progress, Watcher
from distill.annotate.prompts import Prompt
from distill.annotate.pulse import Pulse
from distill.annotate.reviser import Reviser
from distill.annotate.twins import Twins
from distill.core.errors import TeacherError, UsageError, log
from distill.core.records import Fault, Reply
from distill.core.teacher_settings import TeacherConfig
from distill.evidence.checker import Verdict
from distill.judge.alarm import Sampled, alarm_text, alarms_of_inputs
from distill.judge.choice import ChosenJudge
from distill.judge.scorer import scoring
from distill.runtime.event_loop import beside, every, for_each
from distill.store.folder import SCORES
from distill.store.history import History
from distill.store.replies import ReplyWriter
from distill.store.spending import Purse
from distill.teacher.interface import Ledger, Teacher, at_work
from distill.teacher.vllm.probe import NO_WHOLE_THINKING

_WATCHED_INPUTS = 200
_MOST_FAILURES = 190
_THOUGHTLESS_INPUTS = 16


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


@dataclass(frozen=True)
class Asking:
    """All that the loop works with, beside what the feeder is told."""

    open_teacher: Callable[[Ledger], Teacher]
    config: TeacherConfig
    prompts: dict[str, Prompt]
    stop_early: bool
    needs_thinking: bool
    judge: ChosenJudge | None
    purse: Purse
    twins: Twins | None


async def annotate(setup: FeederSetup, asking: Asking, watch: Watcher) -> tuple[Progress, bool]:
    """Ask for every input that needs it. Also returns whether some have come to need it meanwhile."""
    judge, purse, twins = asking.judge, asking.purse, asking.twins
    early_stop = _EarlyStop(_WATCHED_INPUTS if asking.stop_early else 0)
    has_thought = not asking.needs_thinking
    alarm, reviser, arrived, checker = _EarlyAlarm(), None, asyncio.Event(), setup.manifest.checker(setup.checks)

    async def jobs(stream: AsyncIterable[Batch]) -> AsyncIterator[Job]:
        async for batch in stream:
            progress.read(batch)
            for job in batch.proven:
                teacher.learn(asker.first_try(job), proven=True)
                early_stop.succeeded_before(job)
            for job in batch.jobs:
                yield job

    async def settle(job: Job) -> None:
        history, is_watched = job.history or History(), early_stop.admits(job)
        result = None if job.is_usable else await asker.settle(job, history)
        fault = result if isinstance(result, Fault) else None
        if isinstance(result, Verdict):
            alarm.add(job, result)
        if reviser and not fault and not (twins and twins.is_void(job.input_id)):
            await reviser.settle(job, history)
        arrived.set()
        progress.settled(fault is None)
        if fault and is_watched:
            early_stop.failed(fault)

    def on_reply(reply: Reply) -> None:
        nonlocal has_thought
        progress.reply(reply)
        arrived.set()
        has_thought |= bool(reply.thinking)
        if not has_thought and progress.status().usable >= _THOUGHTLESS_INPUTS:
            raise UsageError(NO_WHOLE_THINKING.format(f"the first replies of {asking.config.model} have none"))

    async def save() -> None:
        while await arrived.wait():
            arrived.clear()
            store.flush()

    async def show() -> None:
        watch(progress.status(teacher.status)._replace(cost=purse.spent, most_rpm=teacher.most_rpm))

    progress = Progress(sum(setup.manifest.sizes.values()), setup.partition.of)
    with ExitStack() as after_the_store, ReplyWriter(setup.run, setup.partition.label) as store, _seldom_collecting():
        teacher = asking.open_teacher(store)
        purse.accounts_for(store.path)
        asker = Asker(teacher, asking.config, asking.prompts, setup.manifest.recipes, checker, store, on_reply, twins)
        after_the_store.enter_context(Pulse(setup, store.path, progress, asker.refusals))
        for job in stock_jobs():
            teacher.learn(asker.first_try(job), proven=False)
        async with (
            at_work(teacher, store.sync),
            scoring(judge, setup.run / SCORES, setup.partition.label) if judge else nullcontext() as scorer,
            beside(save(), every(0.5, show)),
            aclosing(batches(setup)) as stream,
        ):
            if scorer and setup.revision:
                reviser = Reviser(setup.revision, asker, scorer, checker)
            await for_each(jobs(stream), settle, lambda: teacher.capacity)
        again = bool(twins and twins.end_pass(store))
    await show()
    return progress, again
