"""Asking for the log-probabilities of a one-word answer, with the model's thinking skipped where that can be done."""

from typing import Any

import regex

from distill.teacher.vllm.chat import Dialect
from distill.teacher.vllm.http import Transient

_MOST_TOKENS = 20  # vLLM's default cap on `top_logprobs`
_ROOM_FOR_A_BOX = 64  # tokens, for GLM's `<think></think><answer>`, a few words, and `<|begin_of_box|>`
_ROOM_FOR_THINKING = 2048
_BOX = "<|begin_of_box|>"
_BEFORE_THE_ANSWER = regex.compile(r"(?:[\s*]|<think>.*?</think>|</think>|<answer>|<\|\w+\|>)*", regex.DOTALL)


def fields(dialect: Dialect, thinking: str) -> tuple[dict[str, object], str]:
    """All of the body but its messages, and the text that the assistant's turn starts with, if any."""
    sent: dict[str, object] = {"model": dialect.model, "temperature": 0, "top_k": -1}
    sent |= {"max_tokens": 1, "logprobs": True, "top_logprobs": _MOST_TOKENS}
    if thinking == "none":
        return sent, ""
    if thinking != "tagged":
        return sent | {"continue_final_message": True, "add_generation_prompt": False}, "<think>\n\n</think>\n\n"
    # vLLM hands GLM's template a prefill as a list, which the template prints as one. So without a budget it thinks.
    if dialect.honours_budget:
        return sent | {"max_tokens": _ROOM_FOR_A_BOX, "thinking_token_budget": 0}, ""
    return sent | {"max_tokens": _ROOM_FOR_THINKING}, ""


def first_tokens(response: dict[str, Any]) -> list[tuple[str, float]] | None:
    """The likeliest tokens at the place of the verdict: in a box, or else the first word. Empty if there is none."""
    try:
        if not (places := (response["choices"][0].get("logprobs") or {}).get("content")):
            return None
        written, first, boxed = "", None, None
        for place in places:
            token, (_, opens, thought) = _plain(place["token"]), written.rpartition("<think>")
            if token.strip(" \n*") and token.lstrip()[0] != "<" and (not opens or "</think>" in thought):
                first = first or (place if _BEFORE_THE_ANSWER.fullmatch(written) else None)
                boxed = place if written.rstrip(" \n*").endswith(_BOX) else boxed
            written += token
        if not (place := boxed or first):
            return []
        if place is not places[-1] and _plain(place["token"]).strip(" \n*.").lower() not in ("yes", "no"):
            return []  # the verdict may come anywhere in the words that follow
        return [(_plain(top["token"]), float(top["logprob"])) for top in place["top_logprobs"] or [place]]
    except (LookupError, TypeError, AttributeError, ValueError):
        raise Transient("the body's log-probabilities cannot be read") from None


def _plain(token: str) -> str:
    """Some servers give a token as the tokenizer spells it, with marks for spaces and newlines."""
    return token.replace("Ġ", " ").replace("▁", " ").replace("Ċ", "\n")
