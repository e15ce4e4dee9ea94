"""One server: whether it is up, what it honours, and how many requests it should have."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic

from distill.core.teacher_settings import TeacherConfig
from distill.teacher.interface import Answer, Request
from distill.teacher.vllm import chat, load, logprobs, probe
from distill.teacher.vllm.faults import FaultSettings
from distill.teacher.vllm.http import Http, NotFound, ServerFault, Throttled, Transient
from distill.teacher.vllm.weights import Weights

_POLL_S = 0.5
_RAMP_POLL_S = 0.1


class _SharedCheck:
    """Runs a check for many callers at once. Each gets the result of a check that began after its call."""

    def __init__(self, check: Callable[[], Awaitable[bool]]) -> None:
        self._check = check
        self._turn = asyncio.Lock()
        self._began_at, self._result = -math.inf, False

    async def __call__(self) -> bool:
        asked_at = monotonic()
        async with self._turn:
            if self._began_at <= asked_at:
                self._began_at = monotonic()
                self._result = await self._check()
            return self._result


class Endpoint:
    def __init__(
        self, url: str, teacher: TeacherConfig, faults: FaultSettings, concurrency: int | None, with_images: bool
    ) -> None:
        self.http = Http(url)
        self.weights = Weights(self.http, teacher)
        self.dialect = chat.Dialect(teacher.model)
        self.limit = load.Limit(concurrency)
        self.in_flight = self.failures = 0
        self.up = self.paused = self.is_set_aside = False
        self.cause = ""
        self.fell_at = 0.0
        """When it last went down."""
        self.refused_at = 0.0
        """When it last turned a request away, or 0 if it has given a reply since."""
        self._down_since: float | None = None
        self._refusing_since: float | None = None
        self._teacher = teacher
        self._faults = faults
        self._with_images = with_images
        self.on_change: Callable[[], None] = lambda: None
        self._decoded_pairs = self._has_metrics = False
        self._progress_at = monotonic()
        self._tokens = self._slowest_reply_s = 0.0
        self._probe_s = 2 * faults.stall_s
        self._sent_at: dict[asyncio.Timeout, float] = {}  # the requests in flight, oldest first
        self._probe_deadline: asyncio.Timeout | None = None
        self._passes_probe, self._is_listening = _SharedCheck(self._probe), _SharedCheck(self._list_models)

    @property
    def silent_since(self) -> float | None:
        """When its outage began, or None. A full queue is no outage while one of our requests is in that queue."""
        refusing = self._refusing_since
        since = (self._down_since, None if refusing and self.has_request_from_before(refusing) else refusing)
        return min(filter(None, since), default=None)

    def has_request_from_before(self, time: float) -> bool:
        return next(iter(self._sent_at.values()), math.inf) < time

    async def send(self, request: Request) -> Answer:
        dialect, thinking, sent_at = self.dialect, self._teacher.thinking, monotonic()
        sent, prefill = logprobs.fields(dialect, thinking) if request.logprobs else (chat.fields(request, dialect), "")
        deadline = asyncio.timeout(self._faults.request_timeout_s)
        try:
            async with deadline:
                self._sent_at[deadline] = sent_at
                response = await self.http.json(chat.PATH, chat.body(request, sent, prefill))
        except TimeoutError:
            raise Transient("timed out") from None
        except Throttled as fault:
            self.limit.refused(len(self._sent_at) - 1)
            self.turned_away(str(fault))
            raise
        finally:
            self._sent_at.pop(deadline, None)
        reply = chat.read_reply(response, thinking == "opened_by_template" and not (request.grammar or prefill))
        first_tokens = logprobs.first_tokens(response) if request.logprobs else None
        self.limit.replied()
        self._progress_at = now = monotonic()
        self._slowest_reply_s = max(self._slowest_reply_s, now - sent_at)
        self._refusing_since, self.refused_at = None, 0
        self._down_since = self._down_since and now
        return Answer(reply, sent, self, sent_at, first_tokens)

    async def is_well_after(self, fault: ServerFault) -> bool:
        """Whether a probe, sent from now on, succeeds. Only then can the fault be the request's own."""
        if isinstance(fault, Throttled):
            if fault.may_be_down:
                await self._is_listening()
            return False
        self.failures += 1
        return await self._passes_probe() and self.up

    def turned_away(self, cause: str) -> None:
        self.refused_at = monotonic()
        self._refusing_since = self._refusing_since or self.refused_at
        self.cause = cause if self.up else self.cause

    def set_aside(self, cause: str) -> None:
        """For the rest of the run."""
        self.go_down(cause)
        self.is_set_aside = True

    def go_down(self, cause: str) -> None:
        if not self.is_set_aside:
            self.fell_at = monotonic() if self.up else self.fell_at
            self.up, self.cause, self._down_since = False, cause, self._down_since or monotonic()
            self.on_change()

    def restarted(self) -> None:
        """The new process has its own time to pass the probes."""
        self._down_since = self._refusing_since = None

    async def watch(self) -> None:
        async with asyncio.TaskGroup() as group:
            for watcher in (self._watch_health, self._watch_load, self._watch_weights):
                group.create_task(watcher())

    async def _watch_health(self) -> None:
        while not self.is_set_aside:
            if not self.up:
                await self._examine()
                continue
            await asyncio.sleep(min(self._faults.stall_s / 4, _RAMP_POLL_S))
            if not self.in_flight:
                self._progress_at = monotonic()
            if monotonic() - self._progress_at > self._faults.stall_s and not await self._passes_probe():
                await asyncio.sleep(_POLL_S if self.up else 0)

    async def _watch_weights(self) -> None:
        while not self.is_set_aside:
            await asyncio.sleep(self._faults.weights_check_s)
            with suppress(ServerFault, NotFound, TimeoutError):
                async with asyncio.timeout(self._faults.stall_s):
                    await self.weights.check()

    async def _watch_load(self) -> None:
        while not self.is_set_aside:
            size, now = self.limit.size, None
            with suppress(ServerFault, TimeoutError):
                async with asyncio.timeout(10):
                    now = load.read_load((await self.http.fetch("/metrics"))[1])
            self._has_metrics |= now is not None
            if now and now.tokens != self._tokens:
                self._tokens, self._progress_at = now.tokens, monotonic()
                if self._probe_deadline and not self._probe_deadline.expired():  # the probes queue behind others' work
                    self._probe_deadline.reschedule(asyncio.get_running_loop().time() + self._probe_s)
            if self.up and (now or not self._has_metrics):
                self.limit.follow(now, self.in_flight)
            self.on_change()
            ramping = not self.up or self.limit.size >= 1.5 * size
            await asyncio.sleep(_RAMP_POLL_S if ramping and self._down_since is None else _POLL_S)

    async def _probe(self) -> bool:
        if not self.up:
            return False
        started = monotonic()
        try:
            async with asyncio.timeout(self._faults.stall_s):
                await probe.known_good(self.http, self.dialect, self._with_images)
            self._progress_at = monotonic()
        except TimeoutError:
            # The probe queues behind the others, so a busy server is slow too. Only a hung one makes no progress.
            still_s = monotonic() - self._progress_at
            if self._progress_at < started and (self._has_metrics or still_s > self._patience_s):
                self.go_down(f"no reply and no new token for {still_s:.0f} s; it seems hung")
                self._shorten_timeouts()
        except Throttled as fault:
            return await self.is_well_after(fault)
        except ServerFault as fault:
            self.go_down(str(fault))
        return self.up

    async def _list_models(self) -> bool:
        """Tells a full queue from a gateway that has lost its server."""
        started = monotonic()
        try:
            async with asyncio.timeout(self._faults.stall_s):
                await self.weights.check()
        except (ServerFault, NotFound, TimeoutError) as fault:
            is_busy = isinstance(fault, Throttled) and (not fault.may_be_down or self.has_request_from_before(started))
            if not is_busy:
                self.go_down(str(fault) or "timed out")
        return self.up

    async def _examine(self) -> None:
        """Probe a server that is new to us or was away: it may have come back with another model or other flags."""
        pause_s = 0.0
        try:
            async with asyncio.timeout(self._probe_s) as self._probe_deadline:
                dialect = await probe.find_dialect(self.http, await self.weights.check(), self._with_images)
        except TimeoutError:
            self.go_down("it takes connections, but gives no reply; it seems hung")
            if not self._has_metrics:  # it may only be slow
                self._probe_s = min(2 * self._probe_s, self._faults.request_timeout_s)
        except ServerFault as fault:
            self.go_down(str(fault))
            pause_s = fault.retry_after_s if isinstance(fault, Throttled) else 0
        else:
            self._go_up(dialect)
            return
        finally:
            self._probe_deadline = None
        down_s = monotonic() - (self._down_since or monotonic())
        await asyncio.sleep(max(pause_s, min(down_s / 4 + 0.02, self._faults.stall_s / 4, 5)))

    def _go_up(self, dialect: chat.Dialect) -> None:
        if not self._decoded_pairs or dialect != self.dialect:
            probe.say_what_it_lacks(self.http.url, dialect, self._teacher)
        if self._down_since is not None and monotonic() - self._down_since > self._faults.stall_s / 2:
            self._shorten_timeouts()
        self.dialect, self._decoded_pairs, self._probe_s = dialect, True, 2 * self._faults.stall_s
        self.up, self._down_since, self._progress_at = not self.is_set_aside, None, monotonic()
        self.on_change()

    @property
    def _patience_s(self) -> float:
        """Without vLLM's /metrics, a server shows no progress until it replies."""
        if self._has_metrics:
            return 2 * self._faults.stall_s
        return max(2 * self._faults.stall_s, 4 * self._slowest_reply_s or self._faults.request_timeout_s)

    def _shorten_timeouts(self) -> None:
        """Shorten the time-outs of the requests in flight, since an engine that hung may never answer them."""
        soon = asyncio.get_running_loop().time() + self._patience_s
        for deadline in self._sent_at:
            if not deadline.expired():
                deadline.reschedule(min(deadline.when() or 0, soon))
