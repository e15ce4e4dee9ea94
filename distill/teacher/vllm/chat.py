"""The chat API of vLLM's versions and of SGLang: what to send, and how to read what comes back."""

from dataclasses import dataclass
from typing import Any

import orjson

from distill.core.records import Reply
from distill.evidence.think_tags import split_thinking
from distill.teacher.interface import Request
from distill.teacher.vllm.http import Transient

PATH = "/chat/completions"
GRAMMAR_FIELDS = ("structured_outputs", "guided_regex", "regex")  # vLLM's, vLLM 0.10's and SGLang's

_PROMPT_ROOM_TOKENS = 2048
# vLLM tries every size at every token, in its scheduler's Python loop: 8 µs a token up to 16, and 34 µs up to 64.
_REPETITION = {"min_pattern_size": 3, "max_pattern_size": 16, "min_count": 8}


@dataclass(frozen=True)
class Dialect:
    """What one server takes. Fields that it does not know get a 200 and are ignored, so a probe must find out."""

    model: str
    context_tokens: int | None = None
    takes_budget: bool = True
    honours_budget: bool = False
    takes_repetition: bool = True
    grammar_field: str | None = None

    def max_tokens(self, wanted: int) -> int:
        """More than the context holds gets a 400."""
        context = self.context_tokens
        return min(wanted, max(context - _PROMPT_ROOM_TOKENS, context // 2)) if context else wanted


def fields(request: Request, dialect: Dialect) -> dict[str, object]:
    """All of a request's body but its messages."""
    sampling = request.sampling
    max_tokens = dialect.max_tokens(sampling.max_tokens)
    sent: dict[str, object] = {
        "model": dialect.model,
        "seed": request.seed,
        "max_tokens": max_tokens,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": sampling.top_k or -1,  # both servers read -1 as "all", and SGLang refuses 0
        "min_p": sampling.min_p,
        "repetition_penalty": sampling.repetition_penalty,
        "presence_penalty": sampling.presence_penalty,
    }
    if sampling.thinking_budget_tokens and dialect.takes_budget:
        # The answer must still fit once the thinking is ended.
        sent["thinking_token_budget"] = min(sampling.thinking_budget_tokens, max(max_tokens - 512, max_tokens // 2))
    if sampling.detect_repetition and dialect.takes_repetition:
        sent["repetition_detection"] = _REPETITION
    if request.grammar and (field := dialect.grammar_field):
        sent[field] = {"regex": request.grammar} if field == "structured_outputs" else request.grammar
    return sent


def body(request: Request, sent: dict[str, object], prefill: str = "") -> bytes:
    url = orjson.Fragment(b'"data:image/jpeg;base64,%b"' % (request.jpeg_base64 or b""))
    content = request.parts({"type": "image_url", "image_url": {"url": url}})
    started = [{"role": "assistant", "content": prefill}] if prefill else []
    return orjson.dumps({**sent, "messages": [{"role": "user", "content": content}, *started]})


def read_reply(response: dict[str, Any], starts_thinking: bool) -> Reply:
    try:
        choice = response["choices"][0]
        message, finish_reason = choice["message"], str(choice["finish_reason"])
        answer = message.get("content") or ""
        thinking = message.get("reasoning") or message.get("reasoning_content") or ""
        usage = response.get("usage") or {}
        thinking_tokens = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
        counts = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
        if not isinstance(answer, str) or not isinstance(thinking, str):
            raise TypeError
    except (LookupError, TypeError, AttributeError, ValueError):
        raise Transient("the body is not a chat completion") from None
    if finish_reason in ("abort", "error"):
        # The engine is going down. That says nothing of the input, and must not use up one of its attempts.
        raise Transient(f"the server ended the reply with {finish_reason!r}")
    if not thinking:
        thinking, answer = split_thinking(answer)
    if not thinking and starts_thinking and finish_reason != "stop":
        thinking, answer = answer, ""
    return Reply(answer, thinking, finish_reason, *counts, thinking_tokens)
