"""Keeping a judge at work and storing its scores. `verify` and `run --verify` both score through it."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple, Never

from tqdm import tqdm

from distill.core.errors import TeacherError, log
from distill.judge.choice import ChosenJudge
from distill.judge.interface import Subject
from distill.runtime.event_loop import for_each, from_thread
from distill.store.scores import Scores
from distill.teacher.interface import Unanswerable, at_work

_MOST_FIRST_FAILURES = 20


class Task(NamedTuple):
    subject: Subject
    claims: Sequence[str]
    """Those that have no score yet."""


class Scorer:
    def __init__(self, chosen: ChosenJudge, store: Scores) -> None:
        self.judge = chosen.open(store)
        self._store = store
        self.scored_claims = 0
        self.has_worked = bool(store.counts)
        """Now or earlier. Then a failure is the input's, and is no reason to stop."""
        self.failures: list[str] = []

    async def score(self, task: Task) -> dict[str, float]:
        """The raw scores, by claim. A claim that the judge cannot answer is left out, and is tried again next time."""
        scores: dict[str, float] = {}

        def keep(new: Mapping[str, float]) -> None:
            rounded = {claim: round(score, 4) for claim, score in new.items()}
            self._store.add(task.subject.id, scores=rounded)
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
    with Scores(folder, chosen.record.id, writer) as store:
        scorer = Scorer(chosen, store)
        async with at_work(scorer.judge, store.sync):
            yield scorer
    if failures := scorer.failures:
        log.warning("The judge could not score %d input(s). The first: %s.", len(failures), failures[0])


async def score_all(tasks: Iterator[Task], chosen: ChosenJudge, folder: Path, writer: str, bar: "tqdm[Never]") -> int:
    """Returns the number of new scores. `tasks` reads images, so it runs in a thread."""

    async def score(task: Task) -> None:
        await scorer.score(task)
        bar.update()

    async with scoring(chosen, folder, writer) as scorer:
        await for_each(from_thread(tasks), score, lambda: scorer.judge.capacity)
    if scorer.failures and not scorer.has_worked:
        raise TeacherError(f"The judge has scored nothing: {scorer.failures[0]}.")
    return scorer.scored_claims
