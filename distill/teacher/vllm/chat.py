"""What to send to a chat API. Settings have vLLM's names until `Dialect.spelled` gives them the server's own."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

import orjson
import regex

from distill.core.settings import merged
from distill.teacher.api import VLLM, Api
from distill.teacher.interface import Request

PATH = "/chat/completions"
GRAMMAR_FIELDS = ("structured_outputs", "guided_regex", "regex")  # vLLM's, vLLM 0.10's and SGLang's
BUDGET, REPETITION = "thinking_token_budget", "repetition_detection"
SAMPLING = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty", "presence_penalty")
OPTIONAL = ("seed", *SAMPLING, BUDGET, REPETITION)
Settings = dict[str, Any]
Refusal = tuple[str, object]  # a setting, with its value if that may be why

_PROMPT_ROOM_TOKENS = 2048
_LEAST_ROOM_TOKENS = 128
# vLLM tries every size at every token, in its scheduler's Python loop: 8 µs a token up to 16, and 34 µs up to 64.
_REPETITION = {"min_pattern_size": 3, "max_pattern_size": 16, "min_count": 8}
_CONTEXT = regex.compile(r"context length (?:is|of) (\d+)")
_PROMPT = regex.compile(r"(?<!at least |for |\d)(\d+) (?:input tokens|in the messages|tokens from the input)")


@dataclass(frozen=True)
class Dialect:
    """What one server takes. vLLM ignores a field that it does not know and others refuse it, so a probe finds out."""

    model: str
    api: Api
    context_tokens: int | None = None
    length_field: str = "max_tokens"
    refused: frozenset[Refusal] = frozenset()
    always: Mapping[str, Any] = field(default_factory=dict)
    """The thinking switch, and the teacher's own fields."""
    system: str | None = None
    honours_budget: bool = False
    grammar_field: str | None = None

    def max_tokens(self, wanted: int) -> int:
        """More than the context holds gets a 400."""
        context = self.context_tokens
        return min(wanted, max(context - _PROMPT_ROOM_TOKENS, context // 2)) if context else wanted

    def taken(self, settings: Settings) -> Settings:
        """Those that the server takes."""
        if not self._lacking and not self.refused:
            return settings
        lacking = self._lacking | {name for name, value in self.refused if value in (None, settings.get(name))}
        return {name: value for name, value in settings.items() if name not in lacking}

    @cached_property
    def _lacking(self) -> set[str]:
        return {*OPTIONAL} - {*self.api.takes, self.api.thinking.budget and BUDGET}

    def spelled(self, settings: Settings) -> Settings:
        """All of a request's body but its messages."""
        if self.api.name == VLLM and self.length_field == "max_tokens" and not self.always:
            return settings
        sent, thinking = dict(settings), self.api.thinking
        if self.length_field != "max_tokens":
            sent[self.length_field] = sent.pop("max_tokens")
        if sent.get("top_k") == -1:
            sent["top_k"] = self.api.all_tokens
        if BUDGET in sent and thinking.budget and thinking.budget != BUDGET:
            tokens = sent.pop(BUDGET)
            value = next((effort for effort, most in thinking.efforts.items() if tokens <= most), tokens)
            sent |= reduce(lambda inner, name: {name: inner}, reversed(thinking.budget.split(".")), value)
        return merged(sent, self.always) if self.always else sent


def refusal(name: str, settings: Settings) -> Refusal:
    """A server may take one temperature and refuse another."""
    return name, settings[name] if name in SAMPLING else None


def settings_of(request: Request, dialect: Dialect) -> Settings:
    sampling = request.sampling
    max_tokens = dialect.max_tokens(sampling.max_tokens)
    wanted: Settings = {
        "model": dialect.model,
        "seed": request.seed,
        "max_tokens": max_tokens,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": sampling.top_k or -1,  # vLLM and SGLang read -1 as "all", and SGLang refuses 0
        "min_p": sampling.min_p,
        "repetition_penalty": sampling.repetition_penalty,
        "presence_penalty": sampling.presence_penalty,
    }
    if sampling.thinking_budget_tokens:
        # The answer must still fit once the thinking is ended.
        wanted[BUDGET] = min(sampling.thinking_budget_tokens, max(max_tokens - 512, max_tokens // 2))
    if sampling.detect_repetition:
        wanted[REPETITION] = _REPETITION
    if request.grammar and (name := dialect.grammar_field):
        wanted[name] = {"regex": request.grammar} if name == "structured_outputs" else request.grammar
    return wanted


def body(request: Request, sent: Settings, system: str | None, prefill: str = "") -> bytes:
    content = request.parts(_image_part)
    told = [{"role": "system", "content": system}] if system else []
    started = [{"role": "assistant", "content": prefill}] if prefill else []
    return orjson.dumps({**sent, "messages": [*told, {"role": "user", "content": content}, *started]})


def _image_part(jpeg_base64: bytes) -> dict[str, object]:
    return {"type": "image_url", "image_url": {"url": orjson.Fragment(b'"data:image/jpeg;base64,%b"' % jpeg_base64)}}


def room_left(refusal: str, max_tokens: int) -> int | None:
    """A lower `max_tokens` to try, if a prompt was refused for leaving less room than that."""
    if not (context := _CONTEXT.search(refusal)):
        return None
    # vLLM may have stopped counting, and then says "at least".
    room = int(context[1]) - int(prompt[1]) if (prompt := _PROMPT.search(refusal)) else max_tokens // 2
    return room if _LEAST_ROOM_TOKENS <= room < max_tokens else None
