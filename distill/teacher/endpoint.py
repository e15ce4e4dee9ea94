"""One server: whether it is up, what it honours, and how many requests it should have."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from time import monotonic

from pydantic import Field

from distill.errors import TeacherError
from distill.evidence.reply import Reply
from distill.settings import Settings
from distill.teacher import chat, load, probe
from distill.teacher.base import Request
from distill.teacher.config import TeacherConfig
from distill.teacher.http import Http, ServerFault, Throttled, Transient

log = logging.getLogger(__name__)

_POLL_S = 0.5
_RAMP_POLL_S = 0.1


class FaultSettings(Settings):
    outage_wait_s: float = Field(default=900, ge=0)
    """How long to wait while no server answers, before stopping."""
    request_timeout_s: float = Field(default=1800, gt=0)
    """From sending a request to its reply. Hanging up aborts the generation, so this is generous."""
    stall_s: float = Field(default=60, gt=0)
    """After this long without progress a known-good request is sent, and has as long again to return."""
    attempts: int = Field(default=8, ge=1)
    """How often a request may fail on a well server before its input is dropped."""
    backoff_s: float = Field(default=0.25, ge=0)
    """The first pause before a retry. It doubles, up to 32 times this."""
    restarts: int = Field(default=5, ge=0)
    """How often a run restarts a server of its own that has died or hung."""
    server_start_s: float = Field(default=3600, gt=0)
    """How long such a server may take to start. The first start downloads the weights."""


class Endpoint:
    def __init__(
        self,
        url: str,
        teacher: TeacherConfig,
        faults: FaultSettings,
        concurrency: int | None,
        with_images: bool,
        on_room: Callable[[], None],
    ) -> None:
        self.http = Http(url)
        self.dialect = chat.Dialect(teacher.model)
        self.limit = concurrency or load.START
        self.in_flight = 0
        self.up = False
        self.down_since: float | None = None
        self.cause = ""
        self._teacher = teacher
        self._faults = faults
        self._sized_by_load = concurrency is None
        self._with_images = with_images
        self._on_room = on_room
        self._examined = self._has_metrics = False
        self._progress_at = monotonic()
        self._tokens = 0.0
        self._deadlines: set[asyncio.Timeout] = set()
        self._probe_deadline: asyncio.Timeout | None = None
        self._check_wanted = asyncio.Event()
        self._check_waiters: list[asyncio.Future[None]] = []

    async def send(self, request: Request) -> tuple[Reply, Mapping[str, object]]:
        sent = chat.fields(request, self.dialect)
        deadline = asyncio.timeout(self._faults.request_timeout_s)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                response = await self.http.json(chat.PATH, chat.body(request, sent))
        except TimeoutError:
            raise Transient("timed out") from None
        finally:
            self._deadlines.discard(deadline)
        reply = chat.read_reply(response, self._teacher.thinking == "opened_by_template" and not request.grammar)
        self._progress_at = monotonic()
        return reply, sent

    async def is_well(self) -> bool:
        """Whether a known-good request, sent from now on, succeeds. All who ask meanwhile share one."""
        if not self.up:
            return False
        checked = asyncio.get_running_loop().create_future()
        self._check_waiters.append(checked)
        self._check_wanted.set()
        return await checked is None and self.up

    async def watch_health(self) -> None:
        while True:
            if not self.up:
                await self._examine()
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._faults.stall_s / 4):
                        await self._check_wanted.wait()
                if not self.in_flight:
                    self._progress_at = monotonic()
                if self._check_wanted.is_set() or monotonic() - self._progress_at > self._faults.stall_s:
                    await self._check()

    async def watch_load(self) -> None:
        while True:
            limit = self.limit
            with suppress(ServerFault, TimeoutError):
                async with asyncio.timeout(10):
                    self._follow(load.read_load((await self.http.fetch("/metrics"))[1]))
            if not self._has_metrics and self._sized_by_load and self.up:
                self.limit = load.WITHOUT_METRICS
            self._on_room()
            ramping = not self.up or self.limit >= 1.5 * limit
            await asyncio.sleep(_RAMP_POLL_S if ramping and self.down_since is None else _POLL_S)

    def _follow(self, now: load.Load | None) -> None:
        if now is None:
            return
        self._has_metrics = True
        if now.tokens != self._tokens:
            self._tokens, self._progress_at = now.tokens, monotonic()
            if self._probe_deadline and not self._probe_deadline.expired():  # the probes queue behind others' work
                self._probe_deadline.reschedule(self._soon())
        if self._sized_by_load and self.up:
            self.limit = load.next_limit(self.limit, self.in_flight, now)

    async def _check(self) -> None:
        waiters, self._check_waiters = self._check_waiters, []
        self._check_wanted.clear()
        started = monotonic()
        try:
            async with asyncio.timeout(self._faults.stall_s):
                await probe.known_good(self.http, self.dialect, self._with_images)
            self._progress_at = monotonic()
        except TimeoutError:
            # The request queues behind the others, so a busy server is slow too. Only a hung one makes no progress.
            if self._progress_at < started:
                self._go_down(f"no reply and no new token for {monotonic() - self._progress_at:.0f} s; it seems hung")
                if self._has_metrics:  # then it is sure, and another server can have its requests
                    self._hurry()
        except ServerFault as fault:
            self._go_down(str(fault))
        if not self.up:
            waiters, self._check_waiters = waiters + self._check_waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def _examine(self) -> None:
        """Probe a server that is new to us or was away: it may have come back with another model or other flags."""
        pause_s = 0.0
        try:
            async with asyncio.timeout(2 * self._faults.stall_s) as self._probe_deadline:
                dialect = await probe.find_dialect(self.http, await self._model(), self._with_images)
        except TimeoutError:
            self._go_down("it takes connections, but gives no reply; it seems hung")
        except ServerFault as fault:
            self._go_down(str(fault))
            pause_s = fault.retry_after_s if isinstance(fault, Throttled) else 0
        else:
            self._go_up(dialect)
            return
        finally:
            self._probe_deadline = None
        assert self.down_since is not None
        await asyncio.sleep(max(pause_s, min((monotonic() - self.down_since) / 4 + 0.02, self._faults.stall_s / 4, 5)))

    async def _model(self) -> probe.ServedModel:
        models = await probe.served_models(self.http, self._teacher.model)
        for model in models:
            if model.weights == self._teacher.weights or (self._teacher.same_as and model.id == self._teacher.model):
                return next((same for same in models if same.id == self._teacher.model), model)
        served = ", ".join(model.weights for model in models)
        raise TeacherError(f"{self.http.url} serves {served}, but this run's teacher is {self._teacher.weights}.")

    def _go_down(self, cause: str) -> None:
        self.up, self.cause = False, cause
        if self.down_since is None:
            self.down_since = monotonic()

    def _go_up(self, dialect: chat.Dialect) -> None:
        if not self._examined or dialect != self.dialect:
            self._say_what_it_lacks(dialect)
        if self.down_since is not None and monotonic() - self.down_since > self._faults.stall_s / 2:
            self._hurry()
        self.dialect, self._examined = dialect, True
        self.up, self.down_since, self._progress_at = True, None, monotonic()
        self._on_room()

    def _hurry(self) -> None:
        """An engine that hung may never answer what it was sent before, so those requests time out soon."""
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(min(deadline.when() or 0, self._soon()))

    def _soon(self) -> float:
        return asyncio.get_running_loop().time() + 2 * self._faults.stall_s

    def _say_what_it_lacks(self, dialect: chat.Dialect) -> None:
        wanted, url = self._teacher.sampling.max_tokens, self.http.url
        if dialect.max_tokens(wanted) < wanted:
            log.warning(
                "%s has a short context: replies get %d tokens, not %d.", url, dialect.max_tokens(wanted), wanted
            )
        if self._teacher.thinking != "none" and not dialect.honours_budget:
            log.warning("%s honours no thinking budget, which needs a recent vLLM and --reasoning-parser.", url)
        if not dialect.grammar_field:
            log.info("%s honours no grammar; repair goes on without one.", url)
