"""Small requests that find out what a server takes, what it honours, and whether it is well."""

import base64
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from io import BytesIO
from typing import Any

import regex
from PIL import Image

from distill.core.errors import TeacherError, UsageError, log
from distill.core.records import Reply
from distill.core.settings import merged
from distill.core.teacher_settings import Sampling, TeacherConfig
from distill.teacher.api import OTHER, VLLM, apis
from distill.teacher.interface import Request
from distill.teacher.vllm import chat
from distill.teacher.vllm.chat import Dialect
from distill.teacher.vllm.command import IMAGE_LIMIT
from distill.teacher.vllm.http import Rejected, Transient
from distill.teacher.vllm.line import Line, lacking
from distill.teacher.vllm.models import ServedModel

PROBE_PROMPT = "Reply with the word ready."
NO_WHOLE_THINKING = "The cot variants are made of the teacher's whole thinking, and {}. Choose other --variants."

_SHORT = {"max_tokens": 24, "thinking_budget_tokens": 4}
_ROOM_TO_THINK = 768  # tokens
_GRAMMAR_TRIES = 3
_UNLIKELY = "7391"  # what only a grammar would make a model answer
_IMAGE_PX = 224
_PLACEHOLDER_TOKENS = 8  # what a server may leave in place of an image that it drops
_LENGTH_FIELDS = ("max_tokens", "max_completion_tokens")
_STREAMED = {"stream": True, "stream_options": {"include_usage": True}}

Ask = Callable[[Request, Dialect], Awaitable[Reply]]


class Probe:
    def __init__(self, line: Line, teacher: TeacherConfig, with_images: bool, thinking_trial: Request | None) -> None:
        self._line, self._teacher, self._with_images, self._thinking_trial = line, teacher, with_images, thinking_trial
        self._sampling, self._url = teacher.sampling, line.http.url

    async def known_good(self, ask: Ask, dialect: Dialect) -> None:
        """A request that a well server answers. If it fails too, the fault is not an input's."""
        await ask(self._request("grey" if self._with_images else None), dialect)

    async def require_room(self, ask: Ask, dialect: Dialect, images: int) -> None:
        """After a request with several images was refused. If their number is the cause, the input is not at fault."""
        try:
            await ask(replace(self._request(), jpegs_base64=(plain_jpeg("white"),) * images), dialect)
        except Rejected as error:
            await self.known_good(ask, dialect)
            raise TeacherError(
                f"{self._url} refuses {images} images in one request, and an input has so many: {error}. Start it with "
                f"`distill serve`, or with --limit-mm-per-prompt '{IMAGE_LIMIT}'. No pair was dropped."
            ) from None

    async def find_dialect(self, ask: Ask, model: ServedModel) -> Dialect:
        teacher, api = self._teacher, self._line.http.api
        system = teacher.thinking_prompt if teacher.think else None
        dialect = Dialect(model.id, api, model.context_tokens, api.length, always=teacher.fields, system=system)
        # A hosted API has least values of its own for the length and the budget.
        self._sampling = self._shortened(teacher.sampling, temperature=0 if api.name == VLLM else None)
        if teacher.think is not None and not teacher.thinking_prompt:
            dialect = await self._switched(ask, dialect)
        # With no image: after a 400, vLLM's processor cache answers the same image with a 500.
        dialect, reply = await self._fitted(ask, dialect, self._sampling)
        if api.name != VLLM or any(name in chat.SAMPLING for name, _ in dialect.refused):
            for sampling in dict.fromkeys((teacher.sampling, teacher.sampling_for_repairs())):
                if (shortened := self._shortened(sampling)) != self._sampling:
                    dialect, _ = await self._fitted(ask, dialect, shortened)
        if api.name == OTHER and {(chat.BUDGET, None), (chat.REPETITION, None)} <= dialect.refused:
            dialect = await self._with_another_budget(ask, dialect)
        ended_early = (
            dialect.api != api or api.is_hosted or (bool(reply.answer.strip()) and 0 < len(reply.thinking.split()) <= 6)
        )
        has_budget = chat.BUDGET in dialect.taken(chat.settings_of(self._request(), dialect))
        dialect = replace(dialect, honours_budget=has_budget and ended_early)
        if self._with_images:
            await self._require_images(ask, dialect, reply)
        if self._thinking_trial and (not reply.thinking or api.name != VLLM):
            await self._require_thinking(ask, dialect, self._thinking_trial)
        return dialect if api.is_hosted else replace(dialect, grammar_field=await self._grammar_field(ask, dialect))

    def say_what_it_lacks(self, dialect: Dialect) -> None:
        url, teacher, api = self._url, self._teacher, dialect.api
        if (tokens := dialect.max_tokens(teacher.sampling.max_tokens)) < teacher.sampling.max_tokens:
            log.warning(
                "%s has a short context: replies get %d tokens, not %d.", url, tokens, teacher.sampling.max_tokens
            )
        wanted = chat.settings_of(replace(self._request(), sampling=teacher.sampling), dialect)
        names = lacking(wanted, dialect.taken(wanted), teacher, api.name)
        if names := [name for name in names if name != chat.BUDGET or api.name != VLLM]:
            log.warning("%s does not take these settings, so they are not sent: %s.", url, ", ".join(names))
        if teacher.thinking != "none" and not dialect.honours_budget and not api.is_hosted:
            log.warning("%s honours no thinking budget, which needs a recent vLLM and --reasoning-parser.", url)
        if not dialect.grammar_field and not api.is_hosted:
            log.info("%s honours no grammar; repair goes on without one.", url)

    def _request(self, colour: str | None = None, opening: str = "", room: int = 0) -> Request:
        sampling = self._sampling.model_copy(update={"max_tokens": max(room, self._sampling.max_tokens)})
        return Request(opening, PROBE_PROMPT, (plain_jpeg(colour),) if colour else (), sampling, 0)

    def _shortened(self, sampling: Sampling, temperature: float | None = None) -> Sampling:
        if self._line.http.api.is_hosted:
            return sampling
        changes: dict[str, object] = {name: value for name, value in _SHORT.items() if getattr(sampling, name)}
        return sampling.model_copy(update=changes | ({} if temperature is None else {"temperature": temperature}))

    async def _fitted(self, ask: Ask, dialect: Dialect, sampling: Sampling) -> tuple[Dialect, Reply]:
        """Leave out what the server refuses. Most name the field, and for the others each is tried alone."""
        request = replace(self._request(), sampling=sampling)
        while True:
            try:
                return dialect, await ask(request, dialect)
            except Rejected as error:
                settings = dialect.taken(chat.settings_of(request, dialect))
                optional = {name: chat.refusal(name, settings) for name in settings if name in chat.OPTIONAL}
                spelled = {
                    name: (dialect.api.thinking.budget or "") if name == chat.BUDGET else name for name in optional
                }
                named = [name for name in optional if _names(error, spelled[name].partition(".")[0])]
            if len(named) != 1:
                break
            dialect = replace(dialect, refused=dialect.refused | {optional[named[0]]})
        dialect, reply = await self._minimal(
            ask, replace(dialect, refused=dialect.refused | {*optional.values()}), request
        )
        for refusal in optional.values():
            with suppress(Rejected):
                reply = await ask(request, wider := replace(dialect, refused=dialect.refused - {refusal}))
                dialect = wider
        return dialect, reply

    async def _minimal(self, ask: Ask, dialect: Dialect, request: Request) -> tuple[Dialect, Reply]:
        """With the length under either of its names, and streamed if the server insists."""
        errors = []
        for length in dict.fromkeys((dialect.length_field, *_LENGTH_FIELDS)):
            try:
                return (tried := replace(dialect, length_field=length)), await ask(request, tried)
            except Rejected as error:
                errors.append(error)
                if "stream" in str(error) and "stream" not in dialect.always:
                    return await self._minimal(ask, replace(tried, always={**tried.always, **_STREAMED}), request)
        own = f" It holds the teacher's fields {', '.join(self._teacher.fields)}." if self._teacher.fields else ""
        raise _NothingTaken(f"{self._url} refuses even a minimal request: {errors[0]}.{own}")

    async def _switched(self, ask: Ask, dialect: Dialect) -> Dialect:
        """With the first switch that works. Of a server that we do not know, every API's is tried."""
        think, api = self._teacher.think, dialect.api
        known = [api, *(apis().values() if api.name == OTHER else ())]
        switches: list[dict[str, Any]] = [each.thinking.on if think else each.thinking.off for each in known]
        if api.name == VLLM and (think or self._teacher.model_pattern):  # a preset knows its model's template
            return replace(dialect, always=merged(switches[0], dialect.always))
        request = self._request(room=_ROOM_TO_THINK)
        doubtful = (chat.BUDGET, chat.REPETITION) if api.name == VLLM else chat.OPTIONAL
        bare = replace(dialect, refused=frozenset((name, None) for name in doubtful))
        problem: Exception | None = None
        for switch in _distinct([*filter(None, switches), {}]):
            try:
                found, reply = await self._minimal(ask, replace(bare, always=merged(switch, dialect.always)), request)
            except _NothingTaken:
                if not switch and not problem:
                    raise
                continue
            thinks = bool(reply.thinking_tokens or _words(reply.thinking) or reply.thinking_summary)
            if thinks == think or (think and (api.name != OTHER or not switch)):
                return replace(found, refused=dialect.refused)
            problem = UsageError(
                f"{dialect.model} at {self._url} has no switch for --thinking off: it goes on thinking."
            )
        raise problem or AssertionError

    async def _with_another_budget(self, ask: Ask, dialect: Dialect) -> Dialect:
        """A server that refuses the fields that it does not know has a use for one that it takes."""
        for api in (api for api in reversed(apis().values()) if api.is_hosted and api.thinking.budget):
            borrowed = dialect.api.model_copy(update={"thinking": api.thinking})
            tried = replace(dialect, api=borrowed, refused=dialect.refused - {(chat.BUDGET, None)})
            with suppress(Rejected):
                await ask(self._request(), tried)
                return tried
        return dialect

    async def _require_images(self, ask: Ask, dialect: Dialect, without: Reply) -> None:
        try:
            added = (await ask(self._request("grey"), dialect)).prompt_tokens - without.prompt_tokens
        except Rejected as error:
            raise TeacherError(f"{self._url} refuses images, and the source has some: {error}") from None
        if added > _PLACEHOLDER_TOKENS:
            self._line.tile_tokens = added
            return
        # Its count may be made up, or leave images out. Then it does not grow with the text, or the model sees colours.
        for colour in ("red", "blue"):
            reply = await ask(self._request(colour, "First name the colour of the image.", _ROOM_TO_THINK), dialect)
            is_counted = reply.prompt_tokens > without.prompt_tokens + added
            if is_counted and not _names(reply.answer.lower(), colour):
                raise TeacherError(
                    f"{self._url} drops images: one adds {added} tokens to a prompt, and {dialect.model} cannot "
                    "name its colour. Choose a model that sees images, or start the server with its vision encoder."
                )

    async def _require_thinking(self, ask: Ask, dialect: Dialect, trial: Request) -> None:
        """On a real prompt, since a model may see no need to think about the probe's."""
        if not _words((reply := await ask(trial, dialect)).thinking):
            returns = "only a summary of it" if reply.thinking_summary else "none"
            raise UsageError(NO_WHOLE_THINKING.format(f"{dialect.model} at {self._url} returns {returns}"))

    async def _grammar_field(self, ask: Ask, dialect: Dialect) -> str | None:
        # A grammar starts after the thinking, so a server that cannot cut that short needs room to finish it.
        request = replace(self._request(room=_ROOM_TO_THINK), grammar=rf"\n{{0,2}}(<answer>)?{_UNLIKELY}")
        for field in chat.GRAMMAR_FIELDS:
            for _ in range(_GRAMMAR_TRIES):
                try:
                    if _UNLIKELY in (await ask(request, replace(dialect, grammar_field=field))).answer:
                        return field
                    break
                except (Rejected, Transient) as fault:
                    if _names(fault, field):
                        break
                    await ask(self._request(), dialect)  # raises if it is the server, and not the grammar
        return None


class _NothingTaken(TeacherError):
    pass


def _names(text: object, word: str) -> bool:
    return bool(regex.search(rf"\b{regex.escape(word)}\b", str(text)))


def _words(thinking: str) -> bool:
    """A model that does not think may still write the tags."""
    return bool(regex.sub(r"</?think>", "", thinking).strip())


def _distinct(switches: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [switch for at, switch in enumerate(switches) if switch not in switches[:at]]


@cache
def plain_jpeg(colour: str) -> bytes:
    buffer = BytesIO()
    Image.new("RGB", (_IMAGE_PX, _IMAGE_PX), colour).save(buffer, "JPEG")
    return base64.b64encode(buffer.getvalue())
