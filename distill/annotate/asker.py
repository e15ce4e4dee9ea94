"""Asking for one input until it is usable or dropped: ask, store the reply, check it, and try the next repair."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from distill.annotate.feeder.jobs import Job
from distill.annotate.prompts import TEXT_MARKER, Prompt
from distill.annotate.repair import FAULT_NOTES, LADDER, REVISION, Rung
from distill.annotate.revision import Revision
from distill.annotate.twins import Twins, described
from distill.core.ids import digest
from distill.core.kinds import with_text
from distill.core.records import BEYOND_REPAIR, AttemptKey, Fault, Reply
from distill.core.teacher_settings import Sampling, TeacherConfig
from distill.evidence.checker import Attempt, Checker, Verdict
from distill.evidence.grammar import grammar
from distill.evidence.text import escape_tokens
from distill.runtime.event_loop import all_of
from distill.store.history import History
from distill.store.manifest import Recipe
from distill.store.replies import Key, ReplyWriter
from distill.teacher.interface import Answer, Doubt, Request, Teacher, Trial, Unanswerable


@dataclass(slots=True)
class _Progress:
    """What this run has learnt of one input, by rung."""

    results: dict[int, Verdict | Fault] = field(default_factory=dict)
    """A verdict on the replies, or the fault of a request that got no reply."""
    attempts: dict[int, Attempt] = field(default_factory=dict)
    doubts: dict[int, Sequence[Doubt]] = field(default_factory=dict)

    async def all_stand(self, decisive: bool) -> bool:
        """Wait until each failed attempt is blamed on the input or on a server. True if none has to be asked again."""
        count = len(self.results)
        while self.doubts:
            rung, doubts = self.doubts.popitem()
            if not all([await doubt.stands(decisive) for doubt in doubts]):
                del self.results[rung]
        return len(self.results) == count


class Asker:
    def __init__(
        self,
        teacher: Teacher,
        config: TeacherConfig,
        prompts: dict[str, Prompt],
        recipes: Mapping[str, Recipe],
        checker: Checker,
        store: ReplyWriter,
        on_reply: Callable[[Reply], None],
        twins: Twins | None,
    ) -> None:
        self._twins = twins
        self._teacher = teacher
        self._prompts = prompts
        self._recipes = recipes
        self._checker = checker
        self._store = store
        self._on_reply = on_reply
        self.refusals: Counter[str] = Counter()
        """The first tries that have failed, by their first fault."""
        self._ladder = [rung._replace(by_unit=rung.by_unit or config.ask == "units") for rung in LADDER]
        self._sampling = [_sampling(config, rung) for rung in self._ladder]
        self._revision_sampling = {
            by_unit: _sampling(config, REVISION._replace(by_unit=by_unit)) for by_unit in (False, True)
        }

    def first_try(self, job: Job) -> Trial:
        return self._trial(job, self._key(job, 0), None)

    async def settle(self, job: Job, history: History) -> Verdict | Fault:
        """Continue from the stored replies. Returns the usable verdict, or why the input is dropped.

        The new attempts are added to `history`.
        """
        progress = _Progress()
        while True:
            result = await self._try_rungs(job, progress)
            if await progress.all_stand(decisive=isinstance(result, Fault)):
                break
        first = progress.results.get(0)
        if fault := next(iter(first.faults), None) if isinstance(first, Verdict) else first:
            self.refusals[fault.reason] += 1
        if isinstance(result, Fault):
            self._store.gave_up(self._recipes[job.kind].id, job.input_id, job.round, result)
        for rung in progress.attempts.keys() & progress.results.keys():
            history.attempts[job.round, rung] = progress.attempts[rung]
        return result

    async def revise(self, job: Job, revision: Revision) -> Attempt:
        """Ask again for what a judge doubts, and return the new replies. Raises Unanswerable."""
        key = AttemptKey(self._recipes[job.kind].id, job.input_id, revision.round, revision.rung)
        units, text = list(revision.notes), escape_tokens(job.shown_text, self._checker.schema.tokens)
        sampling = self._revision_sampling[None not in units]

        def is_usable(replies: Sequence[Reply]) -> bool:
            revised = ({**revision.replies, unit: reply} for unit, reply in zip(units, replies, strict=True))
            return any((verdict := self._checker.attempt(attempt, job)) and verdict.usable for attempt in revised)

        async def ask(unit: int | None, request: Request) -> Answer:
            answer = await self._teacher.ask(key, request)
            self._store.reply(Key(*key, unit), answer.reply, {**answer.sent, "note": revision.notes[unit]})
            self._on_reply(answer.reply)
            return answer

        requests = [self._request(job, text, Key(*key, unit), note, sampling) for unit, note in revision.notes.items()]
        while True:
            answers = await all_of(map(ask, units, requests), Unanswerable)
            replies = [answer.reply for answer in answers]
            doubts = self._teacher.checked(key, Trial(requests, is_usable), answers, passed=is_usable(replies))
            if all([await doubt.stands(decisive=False) for doubt in doubts]):
                return dict(zip(units, replies, strict=True))

    async def _try_rungs(self, job: Job, progress: _Progress) -> Verdict | Fault:
        fault = self._fault_before(job, job.history) if job.history else None
        # Rung 0 is the first try, and an input has only one.
        for rung in range(1 if fault else 0, len(LADDER)):
            result = await self._result(job, rung, fault, progress)
            if isinstance(result, Verdict):
                if result.usable:
                    return result
                fault = result.faults[0]
            elif result and (not fault or result.reason in BEYOND_REPAIR):  # or else this rung's wording is at fault
                return result
        assert fault
        return fault

    def _fault_before(self, job: Job, history: History) -> Fault | None:
        earlier = (history.attempts[key] for key in sorted(history.attempts, reverse=True) if key[0] < job.round)
        verdicts = (self._checker.attempt(attempt, job) for attempt in earlier)
        return next((verdict.faults[0] for verdict in verdicts if verdict), None)

    async def _result(self, job: Job, rung: int, fault: Fault | None, progress: _Progress) -> Verdict | Fault | None:
        """None for a rung that the teacher cannot serve."""
        stored = job.history.attempts.get((job.round, rung), {}) if job.history else {}
        if stored and (verdict := self._checker.attempt(stored, job)):
            return verdict
        while rung not in progress.results:
            if self._ladder[rung].constrained and not await self._teacher.can_constrain():
                return None
            progress.attempts[rung] = dict(stored)
            try:
                progress.results[rung], doubts = await self._complete(progress.attempts[rung], job, rung, fault)
            except Unanswerable as error:
                progress.results[rung], doubts = error.fault, ()
            # Repair goes on beside a slight doubt, and waits for a grave one.
            if not any(doubt.urgent for doubt in doubts):
                progress.doubts[rung] = doubts
            elif not all([await doubt.stands(decisive=False) for doubt in doubts]):
                del progress.results[rung]
        return progress.results[rung]

    async def _complete(
        self, attempt: Attempt, job: Job, rung: int, fault: Fault | None
    ) -> tuple[Verdict, Sequence[Doubt]]:
        """Ask for what the attempt lacks. Each reply is stored as it arrives, whatever becomes of its verdict."""
        note = FAULT_NOTES.get(fault.reason) if fault and self._ladder[rung].names_fault else None
        key = self._key(job, rung)
        trial, verdict = self._trial(job, key, note), None

        async def ask(unit: int | None) -> Answer:
            nonlocal verdict
            answer = await self._teacher.ask(key, trial.requests[unit or 0])
            attempt[unit] = answer.reply
            try:
                verdict = self._checker.attempt(attempt, job)
            finally:
                usable = verdict.evidence if verdict and verdict.usable else None
                usable_by, image = usable and self._checker.fingerprint, usable and described(job, usable.units)
                sent = {**answer.sent, "note": note} if note else answer.sent
                self._store.reply(Key(*key, unit), answer.reply, sent, usable_by, image)
            self._on_reply(answer.reply)
            if image and self._twins and job.jpegs_base64:
                self._twins.add(key, image, job.jpegs_base64[0], self._store)
            return answer

        answers = await all_of([ask(unit) for unit in self._units(rung) if unit not in attempt], Unanswerable)
        assert verdict is not None
        # Where a repair gives the form away, even a broken server's nonsense may be usable.
        is_helped = LADDER[rung].constrained or LADDER[rung].by_unit
        return verdict, self._teacher.checked(key, trial, answers, passed=verdict.usable and not is_helped)

    def _key(self, job: Job, rung: int) -> AttemptKey:
        return AttemptKey(self._recipes[job.kind].id, job.input_id, job.round, rung)

    def _units(self, rung: int) -> Sequence[int | None]:
        return range(len(self._checker.schema.units)) if self._ladder[rung].by_unit else (None,)

    def _trial(self, job: Job, key: AttemptKey, note: str | None) -> Trial:
        units, text = self._units(key.rung), escape_tokens(job.shown_text, self._checker.schema.tokens)

        def is_usable(replies: Sequence[Reply]) -> bool:
            verdict = self._checker.attempt(dict(zip(units, replies, strict=True)), job)
            return verdict is not None and verdict.usable

        sampling, constrained = self._sampling[key.rung], self._ladder[key.rung].constrained
        requests = [self._request(job, text, Key(*key, unit), note, sampling, constrained) for unit in units]
        return Trial(requests, is_usable)

    def _request(
        self, job: Job, text: str, key: Key, note: str | None, sampling: Sampling, constrained: bool = False
    ) -> Request:
        prompt, schema = self._prompts[job.kind], self._checker.schema
        opening, user = (prompt.system, prompt.user) if key.unit is None else ("", prompt.questions[key.unit])
        if note:  # a small teacher answers whatever comes last, so there the question stays last
            user = f"{user}\n\n{note}" if key.unit is None else f"{note}\n{user}"
        return Request(
            with_text(opening, TEXT_MARKER, text),
            with_text(user, TEXT_MARKER, text),
            job.jpegs_base64,
            sampling,
            seed=int(digest("seed", *key)[:8], 16) >> 1,
            grammar=grammar(schema, key.unit) if constrained else None,
        )


def _sampling(config: TeacherConfig, rung: Rung) -> Sampling:
    sampling = config.sampling_for_repairs() if rung.repair_sampling else config.sampling
    changes = {}
    if rung.by_unit and sampling.unit_max_tokens:
        changes["max_tokens"] = sampling.unit_max_tokens
    if rung.constrained and sampling.thinking_budget_tokens:
        changes["thinking_budget_tokens"] = max(1, sampling.thinking_budget_tokens // 4)
    if rung.repair_sampling and not rung.names_fault:  # to the server, an honest row of zeros is a loop too
        changes["detect_repetition"] = False
    return sampling.model_copy(update=changes)


def whole_request(job: Job, prompt: Prompt, config: TeacherConfig) -> Request:
    """Like a first try, for a job whose reply is not stored."""
    opening, user = ("", prompt.questions[-1]) if config.ask == "units" else (prompt.system, prompt.user)
    opening, user = (with_text(text, TEXT_MARKER, job.shown_text) for text in (opening, user))
    return Request(opening, user, job.jpegs_base64, config.sampling, seed=0)
