"""The teacher behind one or more vLLM servers: sharing out requests, retrying, and waiting out outages."""

import asyncio
import logging
import random
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from time import monotonic

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

from distill.errors import TeacherError
from distill.evidence.reply import Reply
from distill.teacher.base import Request, Unanswerable
from distill.teacher.config import TeacherConfig
from distill.teacher.endpoint import Endpoint, FaultSettings
from distill.teacher.http import Rejected, ServerFault, Throttled
from distill.teacher.server import OwnServer

log = logging.getLogger(__name__)

_TICK_S = 0.1
_QUIET_S = 0.5  # a shorter outage is not worth a message


@dataclass(slots=True)
class _Trouble:
    """What one request has met so far."""

    strikes: int = 0
    throttled_since: float | None = None


class VllmTeacher:
    def __init__(
        self,
        urls: Sequence[str],
        teacher: TeacherConfig,
        faults: FaultSettings,
        concurrency: int | None,
        with_images: bool,
        own_server: OwnServer | None,
    ) -> None:
        self._own_server = own_server
        self._faults = faults
        self._endpoints = [Endpoint(url, teacher, faults, concurrency, with_images, self._hand_out) for url in urls]
        self._waiting: deque[asyncio.Future[Endpoint]] = deque()
        self._needed = asyncio.Event()
        self._reported: set[Endpoint] = set()

    @property
    def capacity(self) -> int:
        # Twice the slots, so that a request is ready for each that frees, even while some are backing off.
        return 2 * sum(endpoint.limit for endpoint in self._endpoints) + 16

    @property
    def status(self) -> str:
        return "; ".join(f"{endpoint.http.url}: {endpoint.cause}" for endpoint in self._reported)

    async def ask(self, request: Request) -> tuple[Reply, Mapping[str, object]]:
        trouble = _Trouble()
        try:
            return await self._try(request, trouble)
        except ServerFault as fault:
            first = fault

        async def again() -> tuple[Reply, Mapping[str, object]]:
            return await self._try(request, trouble)

        def pause(state: RetryCallState) -> float:
            return self._pause_s(state.outcome.exception() if state.outcome else None, state.attempt_number)

        # Tenacity is set up only now, because that costs a tenth of a request's whole work.
        await asyncio.sleep(self._pause_s(first, 0))
        return await AsyncRetrying(retry=retry_if_exception_type(ServerFault), wait=pause)(again)

    async def can_constrain(self) -> bool:
        endpoint = await self._slot()
        self._release(endpoint)
        return bool(endpoint.dialect.grammar_field) or endpoint.dialect.honours_budget

    async def keep(self) -> None:
        try:
            await self._needed.wait()  # a run with nothing left to ask sends nothing, not even a probe
            if self._own_server:
                await self._own_server.start()
            async with asyncio.TaskGroup() as group:
                for endpoint in self._endpoints:
                    group.create_task(endpoint.watch_health())
                    group.create_task(endpoint.watch_load())
                while True:
                    await asyncio.sleep(_TICK_S)
                    if self._own_server:
                        await self._mind_own(self._own_server, self._endpoints[0])
                    else:
                        self._mind_outages()
        finally:
            for endpoint in self._endpoints:
                await endpoint.http.aclose()

    async def _try(self, request: Request, trouble: _Trouble) -> tuple[Reply, Mapping[str, object]]:
        """One try. A fault counts against the request only if the server proves well right after it."""
        endpoint = await self._slot()
        try:
            try:
                return await endpoint.send(request)
            finally:
                self._release(endpoint)
        except Throttled as fault:
            trouble.throttled_since = trouble.throttled_since or monotonic()
            if monotonic() - trouble.throttled_since > self._faults.outage_wait_s:
                raise TeacherError(f"{endpoint.http.url} keeps turning requests away: {fault}") from None
            raise
        except ServerFault as fault:
            trouble.throttled_since = None
            if await endpoint.is_well():
                trouble.strikes += 1
                if isinstance(fault, Rejected):
                    raise Unanswerable("rejected", str(fault)) from None
                if trouble.strikes >= self._faults.attempts:
                    raise Unanswerable("request_failed", f"{trouble.strikes} times: {fault}") from None
            raise

    def _pause_s(self, fault: BaseException | None, retries: int) -> float:
        backoff = self._faults.backoff_s * 2.0 ** min(retries, 5) * random.uniform(0.5, 1)
        return backoff + (min(fault.retry_after_s, self._faults.outage_wait_s) if isinstance(fault, Throttled) else 0)

    async def _slot(self) -> Endpoint:
        """Time spent here is the client's, and counts towards no time-out."""
        if not self._waiting and (endpoint := self._take()):
            return endpoint
        self._needed.set()
        slot: asyncio.Future[Endpoint] = asyncio.get_running_loop().create_future()
        self._waiting.append(slot)
        return await slot

    def _take(self) -> Endpoint | None:
        free = [endpoint for endpoint in self._endpoints if endpoint.up and endpoint.in_flight < endpoint.limit]
        if not free:
            return None
        emptiest = min(free, key=lambda endpoint: endpoint.in_flight / endpoint.limit)
        emptiest.in_flight += 1
        return emptiest

    def _release(self, endpoint: Endpoint) -> None:
        endpoint.in_flight -= 1
        self._hand_out()

    def _hand_out(self) -> None:
        while self._waiting:
            if not self._waiting[0].cancelled():
                if not (endpoint := self._take()):
                    return
                self._waiting[0].set_result(endpoint)
            self._waiting.popleft()

    async def _mind_own(self, server: OwnServer, endpoint: Endpoint) -> None:
        """A server of our own is not waited for, but restarted."""
        since = endpoint.down_since
        if server.ended or (since is not None and monotonic() - since > self._faults.stall_s):
            self._reported.add(endpoint)
            await server.restart("it ended" if server.ended else endpoint.cause)
            self._reported.clear()
            endpoint.down_since = None  # the new one has its own time to pass the probes

    def _mind_outages(self) -> None:
        down_s = {each: monotonic() - each.down_since for each in self._endpoints if each.down_since is not None}
        for endpoint in self._reported - down_s.keys():
            self._reported.remove(endpoint)
            log.info("%s is back.", endpoint.http.url)
        wait_s = self._faults.outage_wait_s
        for endpoint, seconds in down_s.items():
            if seconds > _QUIET_S and endpoint not in self._reported:
                self._reported.add(endpoint)
                log.warning("%s is down (%s). Waiting for it, up to %g s.", endpoint.http.url, endpoint.cause, wait_s)
        if len(self._reported) == len(self._endpoints) and min(down_s.values()) > wait_s:
            raise TeacherError(f"No server has answered for {wait_s:g} s. {self.status}.")
