"""Keeping a judge at work and storing its scores. `verify` and `run --verify` both score through it."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Never

from tqdm import tqdm

from distill.core.errors import TeacherError, log
from distill.runtime.event_loop import in_daemon_thread
from distill.store.scores import ScoreWriter, has_scores
from distill.support.choice import ChosenJudge
from distill.support.interface import Subject
from distill.teacher.interface import Unanswerable

_SYNC_S = 0.5
_MOST_FIRST_FAILURES = 20


class Task(NamedTuple):
    subject: Subject
    claims: Sequence[str]
    """Those that have no score yet."""


class Scorer:
    def __init__(self, chosen: ChosenJudge, store: ScoreWriter, has_worked: bool) -> None:
        self.judge = chosen.open(store)
        self._id, self._store = chosen.record.id, store
        self.scored_claims = 0
        self.has_worked = has_worked
        """Now or earlier. Then a failure is the input's, and is no reason to stop."""
        self.failures: list[str] = []

    async def score(self, task: Task) -> dict[str, float]:
        """The raw scores, by claim. A claim that the judge cannot answer is left out, and is tried again next time."""
        scores: dict[str, float] = {}

        def keep(new: Mapping[str, float]) -> None:
            rounded = {claim: round(score, 4) for claim, score in new.items()}
            self._store.add(self._id, task.subject.id, rounded)
            scores.update(rounded)
            self.scored_claims += len(new)
            self.has_worked = True

        try:
            await self.judge.score(task.subject, task.claims, keep)
        except Unanswerable as error:
            self.failures.append(str(error))
            if len(self.failures) >= _MOST_FIRST_FAILURES and not self.has_worked:
                raise TeacherError(f"The judge has scored none of its first inputs: {error}.") from None
        return scores


@asynccontextmanager
async def scoring(chosen: ChosenJudge, folder: Path, writer: str) -> AsyncIterator[Scorer]:
    async def sync() -> None:
        while True:
            await asyncio.sleep(_SYNC_S)
            await asyncio.to_thread(store.sync)

    with ScoreWriter(folder, writer) as store:
        scorer = Scorer(chosen, store, has_scores(folder, chosen.record.id))
        try:
            async with asyncio.TaskGroup() as background:
                helpers = [background.create_task(helper()) for helper in (scorer.judge.work_in_background, sync)]
                yield scorer
                for helper in helpers:
                    helper.cancel()
        finally:
            late_error = await scorer.judge.close()
    if late_error:
        raise late_error
    if failures := scorer.failures:
        log.warning("The judge could not score %d input(s). The first: %s.", len(failures), failures[0])


async def score_all(tasks: Iterator[Task], chosen: ChosenJudge, folder: Path, writer: str, bar: "tqdm[Never]") -> int:
    """Returns the number of new scores. `tasks` reads images, so it runs in a thread."""
    active, ended = 0, asyncio.Event()

    async def score(task: Task) -> None:
        nonlocal active
        await scorer.score(task)
        active -= 1
        ended.set()
        bar.update()

    async with scoring(chosen, folder, writer) as scorer, asyncio.TaskGroup() as group:
        while task := await in_daemon_thread(lambda: next(tasks, None)):
            while active >= scorer.judge.capacity:
                ended.clear()
                with suppress(TimeoutError):  # the capacity may have grown
                    await asyncio.wait_for(ended.wait(), _SYNC_S)
            active += 1
            group.create_task(score(task))
    if scorer.failures and not scorer.has_worked:
        raise TeacherError(f"The judge has scored nothing: {scorer.failures[0]}.")
    return scorer.scored_claims
