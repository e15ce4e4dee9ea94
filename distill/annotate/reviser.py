"""`run --verify` for one input: score its evidence, and ask again for what the judge doubts."""

from dataclasses import dataclass

from distill.annotate.asker import Asker
from distill.annotate.feeder.jobs import Job
from distill.annotate.revision import RevisionPolicy, Unscored
from distill.evidence.checker import Checker
from distill.judge.interface import Subject
from distill.judge.scorer import Scorer, Task
from distill.store.history import History
from distill.teacher.interface import Unanswerable


@dataclass(frozen=True)
class Reviser:
    policy: RevisionPolicy
    asker: Asker
    scorer: Scorer
    checker: Checker

    async def settle(self, job: Job, history: History) -> None:
        """If the judge or the teacher cannot answer, the input keeps what it has, and the next run tries again."""
        subject, raw_scores = Subject(job.subject, job.kind, job.shown_text, job.jpegs_base64), dict(job.raw_scores)
        while step := self.policy.next_step(history, raw_scores, self.checker, job):
            if isinstance(step, Unscored):
                raw_scores |= await self.scorer.score(Task(subject, step.claims))
                if not all(claim in raw_scores for claim in step.claims):
                    return
                continue
            try:
                replies = await self.asker.revise(job, step)
            except Unanswerable:
                return
            history.attempts.setdefault((step.round, step.rung), {}).update(replies)
