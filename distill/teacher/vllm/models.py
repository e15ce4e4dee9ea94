"""Which models a server has."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import regex

from distill.core.money import Price
from distill.teacher.vllm.http import Http, NotFound, ServerFault, Transient, Unreachable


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
    errors: list[ServerFault | NotFound] = []
    for path in [http.api_path] if http.api_path is not None else http.likely_api_paths:
        try:
            models = _models(http, await http.json("/models", api_path=path))
        except (ServerFault, NotFound) as error:
            errors.append(error)
            if named and http.api.is_hosted and not isinstance(error, Unreachable):
                return [ServedModel(named, named)]
        else:
            http.api_path = path
            is_missing = named and http.api.is_hosted and all(model.id != named for model in models)
            return [ServedModel(named, named), *models] if named and is_missing else models
    if named and http.api_path is None and all(isinstance(error, NotFound) for error in errors):
        return [ServedModel(named, named)]
    raise min(errors, key=lambda error: isinstance(error, NotFound))  # the right path may only be down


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
