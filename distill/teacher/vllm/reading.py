"""Reading a chat completion, in the forms that servers give it."""

import math
from typing import Any

import regex

from distill.core.money import Usage
from distill.core.records import Reply
from distill.evidence.think_tags import split_thinking
from distill.teacher.api import OTHER, VLLM, Api
from distill.teacher.vllm.http import Filtered, Http, Transient

_FINISHES = {"eos": "stop", "end_turn": "stop", "stop_sequence": "stop", "max_tokens": "length"}
_BROKEN_OFF = ("abort", "error", "network_error")
_THOUGHT = regex.compile(r"\s*<thought>(.*?)(?:</thought>|\Z)", regex.DOTALL)  # Gemini's summary
_KEEPS_ITS_THINKING = regex.compile(r"(?:^|/)(?:gemini-|claude-|gpt-\d|o\d(?:$|-))")
_LONG_THINKING = 200  # tokens


def read_usage(response: dict[str, Any]) -> Usage | None:
    """Some servers count the thinking in the total alone."""
    try:
        usage = response["usage"]
        prompt, completion = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
        total = int(usage.get("total_tokens") or 0)
        cached = int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0)
    except (LookupError, TypeError, AttributeError, ValueError):
        return None
    cost = cost if isinstance(cost := usage.get("cost"), int | float) and 0 < cost < math.inf else None
    return Usage(prompt, max(completion, total - prompt), min(cached, prompt), cost) if prompt or completion else None


def read_reply(http: Http, response: dict[str, Any], usage: Usage, starts_thinking: bool) -> Reply:
    """Raises the fault that a 200 may hold in place of a reply."""
    try:
        choice = (response.get("choices") or [{}])[0]
        if error := response.get("error") or choice.get("error"):
            raise http.fault(200, {"error": error})
        finish = str(choice["finish_reason"])
        if finish != "stop" and http.api.meaning([finish]) == "filtered":
            raise Filtered(f"the server ended the reply with {finish[:80]!r}")
        finish = _FINISHES.get(finish.lower(), finish.lower())
        if finish in _BROKEN_OFF:  # that says nothing of the input, and must not use up one of its attempts
            raise Transient(f"the server ended the reply with {finish!r}")
        message = choice["message"]
        answer, thinking = _texts(message.get("content") or message.get("refusal") or "")
        thinking = thinking or message.get("reasoning") or message.get("reasoning_content") or ""
        if not isinstance(thinking, str):
            raise TypeError
        thinking_tokens = _thinking_tokens(response.get("usage") or {}, usage)
        is_summary = http.api.name != VLLM and _is_summary(http.api, response, thinking, thinking_tokens)
    except (LookupError, TypeError, AttributeError, ValueError):
        raise Transient("the body is not a chat completion") from None
    if not thinking and "<thought>" in answer and (found := _THOUGHT.match(answer)):
        thinking, answer, is_summary = found[1], answer[found.end() :], True
    if not thinking:
        thinking, answer = split_thinking(answer)
    if not thinking and starts_thinking and finish != "stop":
        thinking, answer = answer, ""
    whole, summary = ("", thinking) if is_summary else (thinking, "")
    model = str(model)[:200] if (model := response.get("model")) else None
    return Reply(answer, whole, finish, usage.prompt, usage.completion, thinking_tokens, summary, model, usage.cost)


def _texts(content: Any) -> tuple[str, str]:
    """(answer, thinking), from a text or a list of parts."""
    if isinstance(content, str):
        return content, ""
    if not isinstance(content, list):
        raise TypeError
    answer = thinking = ""
    for part in content:
        if isinstance(part, str):
            answer += part
        elif (kind := part.get("type")) in ("thinking", "reasoning"):
            thinking += _texts(part.get(kind) or part.get("text") or "")[0]
        else:
            answer += part.get("text") or part.get("refusal") or ""
    return answer, thinking


def _thinking_tokens(given: dict[str, Any], usage: Usage) -> int | None:
    named = (given.get("completion_tokens_details") or {}).get("reasoning_tokens")
    unnamed = usage.completion - int(given.get("completion_tokens") or 0)
    return unnamed if unnamed > 0 else None if named is None else int(named)


def _is_summary(api: Api, response: dict[str, Any], thinking: str, tokens: int | None) -> bool:
    kinds = {detail.get("type") for detail in response["choices"][0]["message"].get("reasoning_details") or ()}
    # Whole thinking has about four bytes for each token.
    is_too_short = api.name == OTHER and (tokens or 0) >= max(_LONG_THINKING, len(thinking.encode()))
    return (
        api.thinking.returned != "whole"
        or bool(kinds & {"reasoning.summary", "reasoning.encrypted"})
        or bool(_KEEPS_ITS_THINKING.search(str(response.get("model"))))
        or is_too_short
    )
