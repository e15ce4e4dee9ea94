"""Asking for the log-probabilities of an answer's first token, with the model's thinking skipped."""

from typing import Any

import regex

from distill.teacher.vllm.chat import Dialect
from distill.teacher.vllm.http import Transient

_MOST_TOKENS = 20  # vLLM's default cap on `top_logprobs`
_ROOM_FOR_TAGS = 8  # tokens, for GLM's `<think></think><answer><|begin_of_box|>`
_BEFORE_THE_ANSWER = regex.compile(r"(?:[\s*]|<think>.*?</think>|</think>|<answer>|<\|\w+\|>)*", regex.DOTALL)


def fields(dialect: Dialect, thinking: str) -> tuple[dict[str, object], str]:
    """All of the body but its messages, and the text that the assistant's turn starts with, if any."""
    sent: dict[str, object] = {"model": dialect.model, "temperature": 0, "top_k": -1}
    sent |= {
        "max_tokens": _ROOM_FOR_TAGS if thinking == "tagged" else 1,
        "logprobs": True,
        "top_logprobs": _MOST_TOKENS,
    }
    if thinking == "none":
        return sent, ""
    # By default vLLM hands GLM's template a prefill as a list, which the template prints as one. So a budget is better.
    if thinking == "tagged" and dialect.honours_budget:
        return sent | {"thinking_token_budget": 0}, ""
    prefill = "<think></think><answer>" if thinking == "tagged" else "<think>\n\n</think>\n\n"
    return sent | {"continue_final_message": True, "add_generation_prompt": False}, prefill


def first_tokens(response: dict[str, Any]) -> list[tuple[str, float]] | None:
    """The likeliest tokens at the first place after the tags. Empty if the reply has no such place."""
    try:
        if not (places := (response["choices"][0].get("logprobs") or {}).get("content")):
            return None
        written = ""
        for place in places:
            token = _plain(place["token"])
            if token.strip(" \n*") and token.lstrip()[0] != "<" and _BEFORE_THE_ANSWER.fullmatch(written):
                return [(_plain(top["token"]), float(top["logprob"])) for top in place["top_logprobs"] or [place]]
            written += token
    except (LookupError, TypeError, AttributeError, ValueError):
        raise Transient("the body's log-probabilities cannot be read") from None
    return []


def _plain(token: str) -> str:
    """Some servers give a token as the tokenizer spells it, with marks for spaces and newlines."""
    return token.replace("Ġ", " ").replace("▁", " ").replace("Ċ", "\n")
