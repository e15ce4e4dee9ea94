"""Which models a server has."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson
import regex

from distill.core.errors import TeacherError
from distill.core.money import Price
from distill.teacher.vllm import chat
from distill.teacher.vllm.http import Http, NotFound, RateLimited, Rejected, ServerFault, Transient, Unreachable


@dataclass(frozen=True)
class ServedModel:
    id: str
    weights: str
    """What was loaded, whatever name it is served under."""
    context_tokens: int | None = None
    price: Price | None = None


async def served_models(http: Http, named: str | None) -> list[ServedModel]:
    """Also finds out where the API is. One that has no list of models is taken to serve the one that is `named`.

    So is a hosted API, whose list lacks aliases.
    """
    errors: list[ServerFault | TeacherError] = []
    for path in [http.api_path] if http.api_path is not None else http.likely_api_paths:
        try:
            models = _models(http, await http.json("/models", api_path=path))
        except (ServerFault, TeacherError) as error:
            errors.append(error)
            if named and await _goes_without_a_list(http, path, error, named):
                return [ServedModel(named, named)]
            if isinstance(error, TeacherError) and not isinstance(error, NotFound):
                raise
        else:
            http.api_path = path
            is_missing = named and http.api.is_hosted and all(model.id != named for model in models)
            return [ServedModel(named, named), *models] if named and is_missing else models
    if named and http.api_path is None and all(isinstance(error, NotFound) for error in errors):
        return [ServedModel(named, named)]
    raise min(errors, key=lambda error: isinstance(error, NotFound))  # the right path may only be down


async def _goes_without_a_list(http: Http, path: str, error: ServerFault | TeacherError, named: str) -> bool:
    if http.api.is_hosted:  # a key may lack the right to list
        status = (error.status or 500) if isinstance(error, ServerFault) else 400
        return status < 500 or (http.is_api_certain and not isinstance(error, Unreachable))
    if isinstance(error, Transient) and error.status in (404, 405):  # so says a proxy with nothing behind it, too
        try:
            await http.json(chat.PATH, orjson.dumps({"model": named, "messages": []}), path)
        except (ServerFault, NotFound) as fault:
            if isinstance(fault, Rejected | RateLimited):
                http.api_path = path
                return True
    return False


def _models(http: Http, listing: dict[str, Any]) -> list[ServedModel]:
    try:
        cards = listing["data"]
        if any(card.get("owned_by") in ("vllm", "sglang") or "max_model_len" in card for card in cards):
            http.found_vllm()
        models = [
            ServedModel(str(card["id"]), _weights(card), card.get("max_model_len"), _price(card)) for card in cards
        ]
    except (LookupError, TypeError, AttributeError):
        raise Transient("/models does not list models") from None
    if not models:
        raise Transient("/models lists no model yet")
    return models


def _weights(card: dict[str, object]) -> str:
    root = str(card.get("root") or card["id"]).rstrip("/")
    # Offline, vLLM reports its folder in the hub's cache, and that differs from machine to machine.
    cached = regex.search(r"/models--([^/]+)/snapshots/", root)
    return cached[1].replace("--", "/") if cached else root


def _price(card: dict[str, Any]) -> Price | None:
    """As OpenRouter gives it, for one token."""
    with suppress(LookupError, TypeError, ValueError):
        return Price.model_validate([round(1e6 * float(card["pricing"][name]), 9) for name in ("prompt", "completion")])
    return None
