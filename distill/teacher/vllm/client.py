"""The teacher behind one or more servers: retrying requests, and deciding whose fault a failure is."""

import asyncio
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

from distill.core.errors import TeacherError, log
from distill.core.records import CONTENT_FILTER, CRASHES_SERVER, AttemptKey
from distill.core.teacher_settings import TeacherConfig
from distill.teacher.interface import Access, Answer, Doubt, Ledger, Request, Trial, Unanswerable
from distill.teacher.vllm.endpoint import Endpoint
from distill.teacher.vllm.faults import FaultSettings
from distill.teacher.vllm.http import Filtered, RateLimited, Rejected, ServerFault, Throttled, Transient, Unreachable
from distill.teacher.vllm.outages import Outages
from distill.teacher.vllm.own_server import OwnServer
from distill.teacher.vllm.slots import Slots
from distill.teacher.vllm.soundness import Soundness

# How many requests a server may have, with one that has been in flight at so many of its crashes. One crash more
# than this table has is proof. Two crashes slow nothing down, since servers also die for reasons of their own.
_MOST_IN_FLIGHT = (math.inf, math.inf, 16, 1, 1)
_LAST_CHECK_S = 2


@dataclass(slots=True)
class _Trouble:
    """What one request has met so far."""

    preferred: Endpoint | None = None
    strikes: Counter[Endpoint] = field(default_factory=Counter)
    last_tries: list[Endpoint] = field(default_factory=list)
    """Where it must still fail to be unanswerable: on each other server, then on one that has answered another."""
    alone: bool = False
    """Those tries are made on an empty server."""
    others_answered: tuple[Endpoint, float] | None = None


class VllmTeacher:
    def __init__(
        self,
        urls: Sequence[str],
        teacher: TeacherConfig,
        faults: FaultSettings,
        concurrency: int | None,
        with_images: bool,
        own_server: OwnServer | None,
        ledger: Ledger,
        access: Access | None = None,
    ) -> None:
        self._own_server = own_server
        self._faults = faults
        self._ledger = ledger
        self._servers = [Endpoint(url, teacher, faults, concurrency, with_images, access or Access()) for url in urls]
        self._slots = Slots(self._servers)
        self._soundness = Soundness(self._servers, self._slots, faults, ledger)
        self._outages = Outages(self._servers, faults, own_server)
        self._needed = asyncio.Event()
        self._unchecked: dict[Endpoint, set[AttemptKey]] = {server: set() for server in self._servers}
        self._last_crash: dict[AttemptKey, float] = {}

    @property
    def capacity(self) -> int:
        # Twice the slots, so that a request is ready for each that frees, even while some are backing off.
        return 2 * sum(server.limit.size for server in self._servers) + 16

    @property
    def status(self) -> str:
        return self._outages.status

    @property
    def most_rpm(self) -> float:
        return sum(server.line.pace.most_rpm(server.http.headers) for server in self._servers)

    async def ask(self, attempt: AttemptKey, request: Request, after: Answer | None = None) -> Answer:
        """The first try goes to the server that gave the answer `after`, since that one has their prefix cached."""
        self._needed.set()
        trouble = _Trouble(preferred=after.server if after and len(self._servers) > 1 else None)
        try:
            return await self._try(attempt, request, trouble)
        except ServerFault as fault:
            first = fault

        def pause(state: RetryCallState) -> float:
            return self._pause_s(state.outcome.exception() if state.outcome else None, state.attempt_number)

        # Tenacity is set up only now, because that costs a tenth of a request's whole work.
        await asyncio.sleep(self._pause_s(first, 0))
        retrying = AsyncRetrying(retry=retry_if_exception_type(ServerFault), wait=pause)
        return await retrying(self._try, attempt, request, trouble)

    def learn(self, trial: Trial, proven: bool) -> None:
        self._soundness.learn(trial, proven)

    def checked(self, attempt: AttemptKey, trial: Trial, answers: Sequence[Answer], passed: bool) -> Sequence[Doubt]:
        for answer in answers:
            self._unchecked[answer.server].discard(attempt)
        if not passed:
            return self._soundness.failed(attempt, trial.has_image, answers)
        self._soundness.succeeded(trial, answers)
        return ()

    async def can_constrain(self) -> bool:
        self._needed.set()
        server = await self._slots.take()
        self._slots.release(server)
        return bool(server.dialect.grammar_field) or server.dialect.honours_budget

    async def work_in_background(self) -> None:
        await self._needed.wait()  # a run with nothing left to ask sends nothing, not even a probe
        if self._own_server:
            await self._own_server.start()
        async with asyncio.TaskGroup() as group:
            for watch in (*(server.watch for server in self._servers), self._soundness.watch, self._outages.watch):
                group.create_task(watch())

    async def close(self) -> TeacherError | None:
        self._soundness.close()
        await asyncio.gather(*map(self._close, self._servers))
        return next((server.weights.change for server in self._servers if server.weights.change), None)

    async def _close(self, server: Endpoint) -> None:
        """A last check of its weights covers the last replies."""
        for attempt in self._unchecked[server] if server.is_set_aside else ():  # those that lack some units
            self._ledger.distrust(attempt, server.cause)
        try:
            if server.weights.unchecked:
                with suppress(ServerFault, TeacherError, TimeoutError):
                    async with asyncio.timeout(_LAST_CHECK_S):
                        await server.weights.check()
        finally:
            if server.weights.change and (unchecked := server.weights.unchecked):
                log.warning(
                    "%s has other weights, so its last %d attempts do not count.", server.http.url, len(unchecked)
                )
                for attempt in unchecked:
                    self._ledger.distrust(attempt, str(server.weights.change))
            await server.http.aclose()

    async def _try(self, attempt: AttemptKey, request: Request, trouble: _Trouble) -> Answer:
        server, most_in_flight = await self._slot(attempt, request, trouble)
        sent_at, failures = monotonic(), server.failures
        try:
            answer = await server.send(request)
        except Filtered as error:
            raise Unanswerable(CONTENT_FILTER, str(error)) from None
        except ServerFault as error:
            fault, failed_at = error, monotonic()
            is_well = await server.is_well_after(fault)  # holding the slot, so that no suspect goes to a dead server
        else:
            server.weights.answered(attempt)
            self._unchecked[server].add(attempt)
            return answer
        finally:
            self._slots.release(server, most_in_flight)
        if trouble.last_tries:
            if is_well and trouble.last_tries == [server]:
                rejected, times = isinstance(fault, Rejected), trouble.strikes.total() + 1
                raise Unanswerable("rejected" if rejected else "request_failed", f"{times} times: {fault}")
            del trouble.last_tries[0]
        elif is_well:
            # Behind a load balancer, a crash shows only as the failure of all that was in flight.
            all_failed = server.failures > failures + 1 and not server.has_request_from_before(failed_at)
            await self._blame(request, trouble, server, fault, in_a_crowd=all_failed and most_in_flight > 1)
        if not is_well and server.fell_at > sent_at and not isinstance(fault, Rejected | Unreachable):
            self._note_crash(attempt, server)
        raise fault

    async def _slot(self, attempt: AttemptKey, request: Request, trouble: _Trouble) -> tuple[Endpoint, float]:
        """A server for the request, and how many requests it may have meanwhile."""
        preferred, trouble.preferred = trouble.preferred, None
        if preferred and preferred.up and not preferred.paused and not self._ledger.crashes(attempt):
            return await self._slots.take_first(0, preferred), math.inf
        while (crashes := self._ledger.crashes(attempt)) < len(_MOST_IN_FLIGHT):
            while trouble.last_tries and not trouble.last_tries[0].up:
                del trouble.last_tries[0]
            chosen = next(iter(trouble.last_tries), None)
            most_in_flight = 1 if chosen and trouble.alone else _MOST_IN_FLIGHT[crashes]
            server = await (
                self._slots.take_first(crashes, chosen, most_in_flight) if crashes or chosen else self._slots.take()
            )
            # The last try decides, so the server must first show that it does not die of every request.
            unproven = crashes == len(_MOST_IN_FLIGHT) - 1 and trouble.others_answered != (server, server.fell_at)
            if not unproven and crashes == self._ledger.crashes(attempt):  # which another unit's request may change
                return server, most_in_flight
            self._slots.release(server, most_in_flight)
            if unproven and await self._soundness.answers_others(server, bool(request.jpegs_base64)):
                trouble.others_answered = server, server.fell_at
        raise Unanswerable(CRASHES_SERVER, f"the server went down {crashes} times with it, twice with nothing else")

    def _note_crash(self, attempt: AttemptKey, server: Endpoint) -> None:
        if self._last_crash.get(attempt) != server.fell_at:  # an attempt may have a request for each unit
            self._last_crash[attempt] = server.fell_at
            self._ledger.note_crash(attempt)
            if self._ledger.crashes(attempt) == len(_MOST_IN_FLIGHT):
                log.warning("Input %s crashes the server each time, and is dropped.", attempt.input)
                if self._own_server:
                    self._own_server.forgive(restarts=len(_MOST_IN_FLIGHT))

    async def _blame(
        self, request: Request, trouble: _Trouble, server: Endpoint, fault: ServerFault, in_a_crowd: bool
    ) -> None:
        """Count a fault against the request. Before its last tries, the server must show that it answers others."""
        trouble.strikes[server] += 1
        if isinstance(fault, Rejected) or trouble.strikes[server] >= self._faults.attempts - 1:
            if await self._soundness.answers_others(server, bool(request.jpegs_base64)):
                trouble.last_tries = sorted(self._servers, key=lambda other: other is server)
                trouble.alone = in_a_crowd and isinstance(fault, Transient)
            else:
                trouble.strikes.clear()

    def _pause_s(self, fault: BaseException | None, retries: int) -> float:
        if isinstance(fault, RateLimited) and all(server.line.pace.limited_since for server in self._servers):
            return 0  # it waits with the others
        asked_s = min(fault.retry_after_s, self._faults.outage_wait_s) if isinstance(fault, Throttled) else 0
        return self._faults.pause_s(retries) + asked_s
