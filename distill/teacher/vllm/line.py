"""The one way that a request takes to a server, be it an input, a control or a probe: paced, paid for, and read."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from io import BytesIO
from time import monotonic
from typing import Any, NamedTuple

from PIL import Image
from pybase64 import b64decode

from distill.core.errors import OutOfMoney, TeacherError, log
from distill.core.money import Usage
from distill.core.records import Reply
from distill.core.teacher_settings import TeacherConfig
from distill.teacher.api import VLLM
from distill.teacher.interface import Access, Request
from distill.teacher.vllm import chat
from distill.teacher.vllm.faults import FaultSettings
from distill.teacher.vllm.http import Http, RateLimited, ServerFault
from distill.teacher.vllm.pace import Pace
from distill.teacher.vllm.reading import read_reply, read_usage

_TEMPLATE_TOKENS, _NUMBERING_TOKENS = 64, 12
_TILE_PX, _PATCH_PX = 448, 14  # the smallest in use
_TILE_TOKENS, _TILE_TOKENS_OF_4O_MINI = 1500, 5700  # at most
_LONGEST_THINKING_TOKENS = 81_920
_TICK_S = 0.02
_FREE = Usage()


class Exchange(NamedTuple):
    reply: Reply
    sent: Mapping[str, object]
    """The body without its messages. Where the server spells them otherwise, `settings` has vLLM's names."""
    response: dict[str, Any]
    sent_at: float


class Line:
    def __init__(self, url: str, teacher: TeacherConfig, faults: FaultSettings, access: Access) -> None:
        self.http = Http(url, api=teacher.api, key=access.key)
        self.pace: Pace = access.paces.setdefault(url, Pace(access.rpm, faults))
        self.tile_tokens = _TILE_TOKENS_OF_4O_MINI if "4o-mini" in teacher.model else _TILE_TOKENS
        """What a small image adds to a prompt. The probe measures it."""
        self._teacher, self._faults, self._account = teacher, faults, access.account
        self._queue = asyncio.Lock()
        self._in_flight = 0
        self._overrun = 1.0
        """The most that a bill has been of its bound. A server may ignore `max_tokens`, or route to a dearer model."""
        self._no_money: OutOfMoney | None = None
        self._has_met_the_limit = False

    async def ask(
        self,
        request: Request,
        wanted: chat.Settings,
        dialect: chat.Dialect,
        in_time: Callable[[Awaitable[dict[str, Any]]], Awaitable[dict[str, Any]]],
        prefill: str = "",
        is_probe: bool = False,
    ) -> Exchange:
        """`in_time` sets the time-out as the request leaves, so waiting for the pace or for money does not count."""
        settings, account = dialect.taken(wanted), self._account
        sent = dialect.spelled(settings)
        bound = account.price.of(self._most(request, settings, dialect)) if account and account.price else 0
        held = 0 if not bound and self.pace.is_free and not self._queue.locked() else await self._turn(bound, is_probe)
        sent_at, self._in_flight = self.pace.leave(), self._in_flight + 1
        usage: Usage | None = _FREE
        try:
            if self._no_money:
                raise self._no_money
            usage = None  # until the server says what it charges
            response = await in_time(self.http.json(chat.PATH, chat.body(request, sent, dialect.system, prefill)))
            usage = read_usage(response)
            is_open = self._teacher.thinking == "opened_by_template" and not (is_probe or request.grammar or prefill)
            reply = read_reply(self.http, response, usage or _FREE, is_open)
        except (ServerFault, TeacherError) as fault:
            usage = usage or (_FREE if isinstance(fault, TeacherError) or fault.is_free else None)
            failure = fault
        else:
            self.pace.answered(sent_at, reply.prompt_tokens + reply.completion_tokens)
            if account and account.price and usage:
                reply = replace(reply, cost=(cost := account.price.of(usage)))
                self._overrun = max(self._overrun, 1.25 * cost / bound if cost > bound > 0 else 1)
            return Exchange(reply, self._on_record(wanted, settings, sent), response, sent_at)
        finally:
            self._in_flight -= 1
            if account:
                account.settle(held, usage)
        await self._heed(failure, sent_at)
        raise failure

    async def _turn(self, bound: float, is_probe: bool) -> float:
        """Wait until it may leave, and return the money held for it. A probe goes before those that wait."""
        if not is_probe and (self._queue.locked() or not self.pace.is_free):
            async with self._queue:
                return await self._leave(bound, is_probe)
        return await self._leave(bound, is_probe)

    async def _leave(self, bound: float, is_probe: bool) -> float:
        await self._keep_pace(is_probe)
        held = bound * self._overrun
        if held and self._account:
            await self._account.hold(held, first=is_probe)
            try:
                await self._keep_pace(is_probe)
            except asyncio.CancelledError:
                self._account.settle(held, _FREE)
                raise
        return held

    async def _keep_pace(self, is_probe: bool) -> None:
        while (wait_s := self.pace.wait_s) > 0 and not self._no_money:
            await asyncio.sleep(wait_s + (0 if is_probe else 0.002))

    async def _heed(self, fault: ServerFault | TeacherError, sent_at: float) -> None:
        # From vLLM, a bare 429 is a full queue, and a pause would leave the GPU idle.
        if isinstance(fault, RateLimited) and (fault.retry_after_s or self.http.api.name != VLLM):
            self.pace.refused(sent_at, fault)
            if not self._has_met_the_limit:
                self._has_met_the_limit = True
                log.info("%s has a rate limit, so the run slows down (%s). --rpm sets a pace.", self.http.url, fault)
        elif isinstance(fault, OutOfMoney):  # what is in flight has been paid for, so it may still arrive
            self._no_money, until = fault, monotonic() + self._faults.stall_s
            while self._in_flight and monotonic() < until:
                await asyncio.sleep(_TICK_S)

    def _most(self, request: Request, settings: chat.Settings, dialect: chat.Dialect) -> Usage:
        """The most tokens that the request can be charged for. A token has at least one byte."""
        prompt = _TEMPLATE_TOKENS + len(f"{dialect.system}{request.opening}{request.text}".encode(errors="replace"))
        is_one_of_several = len(request.jpegs_base64) > 1
        for jpeg in request.jpegs_base64:
            width, height = Image.open(BytesIO(b64decode(jpeg))).size
            tiles = math.ceil(width / _TILE_PX) * math.ceil(height / _TILE_PX) + 1
            prompt += (
                max(width * height // _PATCH_PX**2, tiles * self.tile_tokens) + _NUMBERING_TOKENS * is_one_of_several
            )
        is_beside = dialect.api.thinking.beside_max_tokens and self._teacher.think is not False
        thinking = settings.get(chat.BUDGET, _LONGEST_THINKING_TOKENS) if is_beside else 0
        return Usage(prompt, settings["max_tokens"] + thinking)

    def _on_record(self, wanted: chat.Settings, settings: chat.Settings, sent: chat.Settings) -> chat.Settings:
        if sent is wanted:
            return sent
        beside = {} if settings.keys() <= sent.keys() else {"settings": settings}
        not_sent = lacking(wanted, settings, self._teacher, self.http.api.name)
        return sent | beside | ({"not_sent": not_sent} if not_sent else {})


def lacking(wanted: chat.Settings, taken: chat.Settings, teacher: TeacherConfig, api: str) -> list[str]:
    """The sampling settings that a server does not take. To vLLM, a teacher that does not think needs no budget."""
    idle = (chat.REPETITION, chat.BUDGET if api == VLLM and teacher.thinking == "none" else "")
    return [name for name in wanted if name not in taken and name not in idle]
