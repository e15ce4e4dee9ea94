"""One input's way down the repair policy: ask, store, check, ask again."""

import asyncio
from collections.abc import Callable

from distill.annotate.feeder import Job
from distill.annotate.policy import FAULT_NOTES, LADDER, Rung
from distill.annotate.prompts import TEXT, Prompt
from distill.evidence.grammar import grammar
from distill.evidence.judge import Verdict
from distill.evidence.reply import Fault, Reply
from distill.evidence.text import defused
from distill.hashing import digest
from distill.store.history import Attempt, History, verdict_on
from distill.store.manifest import Manifest
from distill.store.replies import Key, ReplyWriter
from distill.teacher.base import Request, Teacher, Unanswerable
from distill.teacher.config import Sampling, TeacherConfig


class Asker:
    def __init__(
        self,
        teacher: Teacher,
        config: TeacherConfig,
        prompts: dict[str, Prompt],
        manifest: Manifest,
        store: ReplyWriter,
        on_reply: Callable[[Reply], None],
    ) -> None:
        self._teacher = teacher
        self._prompts = prompts
        self._recipes = manifest.recipes
        self._judge = manifest.judge()
        self._store = store
        self._on_reply = on_reply
        self._ladder = [rung._replace(by_unit=rung.by_unit or config.ask == "units") for rung in LADDER]
        self._sampling = [_sampling(config, rung) for rung in self._ladder]

    async def settle(self, job: Job) -> Fault | None:
        """Go on from what is stored until the input is usable (None) or dropped (why)."""
        history = job.history or History()
        fault = self._fault_before(job, history)
        # Rung 0 is the first try, and an input has only one.
        for number in range(1 if fault else 0, len(LADDER)):
            attempt = dict(history.attempts.get((job.round, number), {}))
            verdict = verdict_on(attempt, self._judge, job.text)
            if verdict is None:
                if self._ladder[number].constrained and not await self._teacher.can_constrain():
                    continue
                try:
                    verdict = await self._complete(attempt, job, number, fault)
                except Unanswerable as error:
                    if fault:  # it was this rung's wording or grammar that failed
                        continue
                    fault = error.fault
                    break
            if verdict.usable:
                return None
            fault = verdict.faults[0]
        assert fault is not None
        self._store.gave_up(self._recipes[job.kind].id, job.input_id, job.round, fault)
        return fault

    def _fault_before(self, job: Job, history: History) -> Fault | None:
        earlier = (history.attempts[key] for key in sorted(history.attempts, reverse=True) if key[0] < job.round)
        verdicts = (verdict_on(attempt, self._judge, job.text) for attempt in earlier)
        return next((verdict.faults[0] for verdict in verdicts if verdict), None)

    async def _complete(self, attempt: Attempt, job: Job, number: int, fault: Fault | None) -> Verdict:
        """Ask for what the attempt lacks. Each reply is stored as it arrives."""
        note = FAULT_NOTES.get(fault.reason) if fault and self._ladder[number].names_fault else None

        async def ask(unit: int | None) -> Verdict | None:
            key = Key(self._recipes[job.kind].id, job.input_id, job.round, number, unit)
            reply, sent = await self._teacher.ask(self._request(job, key, note))
            attempt[unit] = reply
            verdict = verdict_on(attempt, self._judge, job.text)
            usable_by = self._judge.fingerprint if verdict and verdict.usable else None
            self._store.reply(key, reply, {**sent, "note": note} if note else sent, usable_by)
            self._on_reply(reply)
            return verdict

        if not self._ladder[number].by_unit:
            results: list[Verdict | BaseException | None] = [await ask(None)]
        else:
            missing = [unit for unit in range(len(self._judge.schema.units)) if unit not in attempt]
            results = await asyncio.gather(*map(ask, missing), return_exceptions=True)
        errors = [result for result in results if isinstance(result, BaseException)]
        if errors:
            raise min(errors, key=lambda error: isinstance(error, Unanswerable))  # what ends the run comes first
        return next(result for result in results if isinstance(result, Verdict))

    def _request(self, job: Job, key: Key, note: str | None) -> Request:
        prompt, schema = self._prompts[job.kind], self._judge.schema
        system, user = (prompt.system, prompt.user) if key.unit is None else ("", prompt.questions[key.unit])
        text = defused(job.shown_text, schema.tokens)
        if note:  # a small teacher answers whatever comes last, so there the question stays last
            user = f"{user}\n\n{note}" if key.unit is None else f"{note}\n{user}"
        return Request(
            system.replace(TEXT, text),
            user.replace(TEXT, text),
            job.jpeg_base64,
            self._sampling[key.rung],
            seed=int(digest("seed", *key)[:8], 16) >> 1,
            grammar=grammar(schema, key.unit) if self._ladder[key.rung].constrained else None,
        )


def _sampling(config: TeacherConfig, rung: Rung) -> Sampling:
    sampling = config._repair_sampling() if rung.repair_sampling else config.sampling
    changes = {}
    if rung.by_unit and sampling.unit_max_tokens:
        changes["max_tokens"] = sampling.unit_max_tokens
    if rung.constrained and sampling.thinking_budget_tokens:
        changes["thinking_budget_tokens"] = max(1, sampling.thinking_budget_tokens // 4)
    return sampling.model_copy(update=changes)
