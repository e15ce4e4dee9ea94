"""Small requests that find out what a server serves, what it honours, and whether it is well."""

import base64
from dataclasses import dataclass, replace
from functools import cache
from io import BytesIO
from typing import Any

import regex
from PIL import Image

from distill.core.errors import TeacherError, log
from distill.core.records import Reply
from distill.core.teacher_settings import Sampling, TeacherConfig
from distill.teacher.interface import Request
from distill.teacher.vllm import chat
from distill.teacher.vllm.chat import Dialect
from distill.teacher.vllm.http import Http, NotFound, Rejected, ServerFault, Transient

PROBE_PROMPT = "Reply with the word ready."

_SHORT = Sampling(temperature=0, max_tokens=24, thinking_budget_tokens=4)
_GRAMMAR_TRIES = 3
_UNLIKELY = "7391"  # what only a grammar would make a model answer


@dataclass(frozen=True)
class ServedModel:
    id: str
    weights: str
    """What was loaded, whatever name it is served under."""
    context_tokens: int | None


async def served_models(http: Http, named: str | None) -> list[ServedModel]:
    """Also finds out where the API is. One that has no list of models is taken to serve the one that is `named`."""
    errors: list[ServerFault | NotFound] = []
    for path in [http.api_path] if http.api_path is not None else http.likely_api_paths:
        try:
            models = _models(await http.json("/models", api_path=path))
        except (ServerFault, NotFound) as error:
            errors.append(error)
        else:
            http.api_path = path
            return models
    if named and http.api_path is None and all(isinstance(error, NotFound) for error in errors):
        return [ServedModel(named, named, None)]
    raise min(errors, key=lambda error: isinstance(error, NotFound))  # the right path may only be down


def _models(listing: dict[str, Any]) -> list[ServedModel]:
    try:
        models = [ServedModel(str(card["id"]), _weights(card), card.get("max_model_len")) for card in listing["data"]]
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


async def known_good(http: Http, dialect: Dialect, with_image: bool) -> Reply:
    """A request that a well server answers. If it fails too, the fault is not an input's."""
    return await _ask(http, dialect, Request("", PROBE_PROMPT, _grey_jpeg() if with_image else None, _SHORT, 0))


async def find_dialect(http: Http, model: ServedModel, with_image: bool) -> Dialect:
    refusal = None
    for budget, repetition in ((True, True), (False, True), (True, False), (False, False)):
        dialect = Dialect(model.id, model.context_tokens, takes_budget=budget, takes_repetition=repetition)
        try:
            # With no image: after a 400, vLLM's processor cache answers the same image with a 500.
            reply = await known_good(http, dialect, with_image=False)
        except Rejected as error:  # a budget gets a 400 from a server that has no reasoning parser
            refusal = error
            continue
        ended_early = bool(reply.answer.strip()) and 0 < len(reply.thinking.split()) <= 6
        dialect = replace(dialect, honours_budget=budget and ended_early)
        if with_image:
            await _require_images(http, dialect)
        return replace(dialect, grammar_field=await _grammar_field(http, dialect))
    raise TeacherError(f"{http.url} refuses even a minimal request: {refusal}")


def say_what_it_lacks(url: str, dialect: Dialect, teacher: TeacherConfig) -> None:
    wanted = teacher.sampling.max_tokens
    if dialect.max_tokens(wanted) < wanted:
        log.warning("%s has a short context: replies get %d tokens, not %d.", url, dialect.max_tokens(wanted), wanted)
    if teacher.thinking != "none" and not dialect.honours_budget:
        log.warning("%s honours no thinking budget, which needs a recent vLLM and --reasoning-parser.", url)
    if not dialect.grammar_field:
        log.info("%s honours no grammar; repair goes on without one.", url)


async def _require_images(http: Http, dialect: Dialect) -> None:
    try:
        await known_good(http, dialect, with_image=True)
    except Rejected as error:
        raise TeacherError(f"{http.url} refuses images, and the source has some: {error}") from None


async def _grammar_field(http: Http, dialect: Dialect) -> str | None:
    # A grammar starts after the thinking, so a server that cannot cut that short needs room to finish it.
    sampling = _SHORT.model_copy(update={"max_tokens": 768})
    request = Request("", PROBE_PROMPT, None, sampling, 0, rf"\n{{0,2}}(<answer>)?{_UNLIKELY}")
    for field in chat.GRAMMAR_FIELDS:
        for _ in range(_GRAMMAR_TRIES):
            try:
                if _UNLIKELY in (await _ask(http, replace(dialect, grammar_field=field), request)).answer:
                    return field
                break
            except (Rejected, Transient):
                await known_good(http, dialect, with_image=False)  # raises if it is the server, and not the grammar
    return None


async def _ask(http: Http, dialect: Dialect, request: Request) -> Reply:
    return chat.read_reply(await http.json(chat.PATH, chat.body(request, chat.fields(request, dialect))), False)


@cache
def _grey_jpeg() -> bytes:
    buffer = BytesIO()
    Image.new("RGB", (64, 64), "grey").save(buffer, "JPEG")
    return base64.b64encode(buffer.getvalue())
