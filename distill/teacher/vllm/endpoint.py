"""One server: whether it is up, what it honours, and how many requests it should have."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from typing import TypeVar

from distill.core.records import Reply
from distill.core.teacher_settings import TeacherConfig
from distill.teacher.api import VLLM
from distill.teacher.interface import Access, Answer, Request
from distill.teacher.vllm import chat, load, logprobs
from distill.teacher.vllm.faults import FaultSettings
from distill.teacher.vllm.http import NotFound, RateLimited, Rejected, ServerFault, Throttled, Transient
from distill.teacher.vllm.line import Exchange, Line
from distill.teacher.vllm.probe import Probe
from distill.teacher.vllm.weights import Weights

T = TypeVar("T")

_POLL_S = 0.5
_RAMP_POLL_S = 0.1
_WITHOUT_METRICS_POLL_S = 300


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
        self,
        url: str,
        teacher: TeacherConfig,
        faults: FaultSettings,
        concurrency: int | None,
        with_images: bool,
        access: Access,
    ) -> None:
        self.line = Line(url, teacher, faults, access)
        self.http = self.line.http
        self.weights = Weights(self.http, teacher)
        self.dialect = chat.Dialect(teacher.model, self.http.api)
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
        self._prober = Probe(self.line, teacher, with_images, access.thinking_trial)
        self._metrics_due_at = 0.0
        self.on_change: Callable[[], None] = lambda: None
        self._was_up = self._has_metrics = False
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
        try:
            try:
                reply, sent, response, sent_at = await self._exchange(request)
            except Rejected:
                if len(request.jpegs_base64) > 1:
                    await self._prober.require_room(self._ask_probe, self.dialect, len(request.jpegs_base64))
                raise
        except TimeoutError:
            raise Transient("timed out") from None
        except Throttled as fault:
            self.limit.refused(len(self._sent_at))
            if not self.line.pace.limited_since or not isinstance(fault, RateLimited):
                self.turned_away(str(fault))
            raise
        first_tokens = logprobs.first_tokens(response) if request.logprobs else None
        self.weights.named(reply.model)
        self.limit.replied()
        self._progress_at = now = monotonic()
        self._slowest_reply_s = max(self._slowest_reply_s, now - sent_at)
        self._refusing_since, self.refused_at = None, 0
        self._down_since = self._down_since and now
        return Answer(reply, sent, self, sent_at, first_tokens)

    async def _exchange(self, request: Request) -> Exchange:
        dialect = self.dialect
        if request.logprobs:  # its values are not those that were probed, so what was refused once stays out
            wanted, prefill = logprobs.fields(dialect, self._teacher.thinking)
            dialect = replace(dialect, refused=frozenset((name, None) for name, _ in dialect.refused))
            return await self.line.ask(request, wanted, dialect, self._in_time, prefill)
        wanted = chat.settings_of(request, dialect)
        try:
            return await self.line.ask(request, wanted, dialect, self._in_time)
        except Rejected as fault:
            if not (room := chat.room_left(str(fault), dialect.max_tokens(request.sampling.max_tokens))):
                raise
        return await self._exchange(replace(request, sampling=request.sampling.model_copy(update={"max_tokens": room})))

    async def _in_time(self, call: Awaitable[T]) -> T:
        async with asyncio.timeout(self._faults.request_timeout_s) as deadline:
            self._sent_at[deadline] = monotonic()
            try:
                return await call
            finally:
                del self._sent_at[deadline]

    async def _ask_probe(self, request: Request, dialect: chat.Dialect) -> Reply:
        """One of a server that is up."""

        async def in_time(call: Awaitable[T]) -> T:
            async with asyncio.timeout(self._faults.stall_s):
                return await call

        return (await self.line.ask(request, chat.settings_of(request, dialect), dialect, in_time, is_probe=True)).reply

    async def _ask_first_probe(self, request: Request, dialect: chat.Dialect) -> Reply:
        """It waits out a rate limit, since starting again would only meet it again."""
        settings = chat.settings_of(request, dialect)
        while True:
            try:
                return (await self.line.ask(request, settings, dialect, self._probing, is_probe=True)).reply
            except RateLimited:
                if not self.line.pace.limited_since:
                    raise

    async def _probing(self, call: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(self._probe_s) as self._probe_deadline:
                return await call
        finally:
            self._probe_deadline = None

    async def is_well_after(self, fault: ServerFault) -> bool:
        """Whether a probe, sent from now on, succeeds. Only then can the fault be the request's own."""
        if isinstance(fault, Throttled):
            if not isinstance(fault, RateLimited):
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
            if not self._sent_at:
                self._progress_at = monotonic()
            if monotonic() - self._progress_at > self._faults.stall_s and not await self._passes_probe():
                await asyncio.sleep(_POLL_S if self.up else 0)

    async def _watch_weights(self) -> None:
        while not self.is_set_aside:
            await asyncio.sleep(self._faults.weights_check_s)
            if self.http.api.is_hosted:  # its list says nothing of weights
                continue
            with suppress(ServerFault, NotFound, TimeoutError):
                async with asyncio.timeout(self._faults.stall_s):
                    await self.weights.check()

    async def _watch_load(self) -> None:
        while not self.is_set_aside:
            size, now = self.limit.size, await self._load()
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

    async def _load(self) -> load.Load | None:
        """A server that has answered without metrics is seldom asked again, and a hosted API never."""
        if self.http.api.is_hosted or monotonic() < self._metrics_due_at:
            return None
        with suppress(ServerFault, TimeoutError):
            async with asyncio.timeout(10):
                response, text = await self.http.fetch("/metrics")
            if now := load.read_load(text):
                return now
            if not self._has_metrics:
                pause_s = _WITHOUT_METRICS_POLL_S if response.status < 500 else self._faults.weights_check_s
                self._metrics_due_at = monotonic() + pause_s
        return None

    async def _probe(self) -> bool:
        if not self.up:
            return False
        started = monotonic()
        try:
            await self._prober.known_good(self._ask_probe, self.dialect)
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
            is_busy = isinstance(fault, RateLimited) or (
                isinstance(fault, Throttled) and self.has_request_from_before(started)
            )
            if not is_busy:
                self.go_down(str(fault) or "timed out")
        return self.up

    async def _examine(self) -> None:
        """Probe a server that is new to us or was away: it may have come back with another model or other flags."""
        pause_s = 0.0
        try:
            model = await self._probing(self.weights.check())
            dialect = await self._prober.find_dialect(self._ask_first_probe, model)
        except TimeoutError:
            self.go_down("it takes connections, but gives no reply; it seems hung")
            if not self._has_metrics:  # it may only be slow
                self._probe_s = min(2 * self._probe_s, self._faults.request_timeout_s)
        except ServerFault as fault:
            if isinstance(fault, RateLimited) and self.http.api.name != VLLM:  # of the list of models
                self.line.pace.refused(monotonic(), fault)
            else:
                self.go_down(str(fault))
            pause_s = max(self.line.pace.wait_s, fault.retry_after_s if isinstance(fault, Throttled) else 0)
        else:
            self._go_up(dialect)
            return
        down_s = monotonic() - (self._down_since or monotonic())
        await asyncio.sleep(max(pause_s, min(down_s / 4 + 0.02, self._faults.stall_s / 4, 5)))

    def _go_up(self, dialect: chat.Dialect) -> None:
        if not self._was_up or dialect != self.dialect:
            self._prober.say_what_it_lacks(dialect)
        if self._down_since is not None and monotonic() - self._down_since > self._faults.stall_s / 2:
            self._shorten_timeouts()
        self.dialect, self._was_up, self._probe_s = dialect, True, 2 * self._faults.stall_s
        self._metrics_due_at = 0  # a proxy may have answered for it while it was away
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
