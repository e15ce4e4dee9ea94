"""Asking a run's endpoints which model they serve, which decides the teacher's settings."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing, suppress
from time import monotonic

import regex

from distill.core.errors import TeacherError, log
from distill.core.teacher_settings import TeacherConfig
from distill.core.versions import NOT_RECORDED
from distill.teacher.api import SHARED_KEY, VLLM, Api
from distill.teacher.choice import TeacherChoice, presets
from distill.teacher.prices import listed_price
from distill.teacher.vllm.faults import FaultSettings
from distill.teacher.vllm.http import Http, RateLimited, ServerFault, Transient
from distill.teacher.vllm.models import ServedModel, served_models

_MOST_NAMED = 8


async def discover(
    urls: Sequence[str],
    choice: TeacherChoice,
    faults: FaultSettings,
    earlier_teacher: TeacherConfig | None,
    key: str = SHARED_KEY,
) -> TeacherConfig:
    """All servers that answer must have one model. Any other is held to it when it comes up.

    If none answers, a resumed run goes on `earlier_teacher`: it may have nothing left to ask.
    """
    started = monotonic()
    said = ""
    while True:
        answers = dict(zip(urls, await asyncio.gather(*(_ask(url, choice, faults, key) for url in urls)), strict=True))
        found = {url: answer for url, answer in answers.items() if not isinstance(answer, ServerFault)}
        models = {url: model for url, (model, _) in found.items()}
        # With `same_as`, the user vouches for servers that give their model one name.
        if len({model.id if choice.overrides.get("same_as") else model.weights for model in models.values()}) > 1:
            listed = "; ".join(f"{url} serves {model.weights}" for url, model in models.items())
            raise TeacherError(f"The servers have different models: {listed}. For copies of one, see `same_as`.")
        for url, (model, api) in found.items():
            teacher = choice.resolve(model.id, model.weights)
            listed_at = None if api.name == VLLM else model.price or listed_price(url, api, model.id)
            price = choice.overrides.get("price") and teacher.price
            return teacher.model_copy(
                update={"weights": model.weights, "served_by": api.name, "price": price or listed_at}
            )
        cause, waited_s = "; ".join(f"{url}: {why}" for url, why in answers.items()), monotonic() - started
        if earlier_teacher:
            return earlier_teacher
        if waited_s >= faults.outage_wait_s:
            raise TeacherError(f"No server has answered for {faults.outage_wait_s:g} s. {cause}.")
        if cause != said and not all(isinstance(why, RateLimited) for why in answers.values()):
            log.warning("Waiting up to %g s for a server. %s.", faults.outage_wait_s, said := cause)
        await asyncio.sleep(min(waited_s / 4 + 0.1, 5))


async def server_versions(urls: Sequence[str]) -> str:
    """vLLM tells its version at `/version`."""

    async def ask(url: str) -> str:
        with suppress(ServerFault, TeacherError, TimeoutError, LookupError, TypeError):
            async with aclosing(Http(url)) as http, asyncio.timeout(3):
                version = str((await http.json("/version", api_path=""))["version"])[:40]
                is_vllm = (await http.json("/models"))["data"][0].get("owned_by") == "vllm"
                return f"vLLM {version}" if is_vllm else f"version {version}"
        return NOT_RECORDED

    return " and ".join(sorted(set(await asyncio.gather(*map(ask, urls)))))


async def _ask(
    url: str, choice: TeacherChoice, faults: FaultSettings, key: str
) -> tuple[ServedModel, Api] | ServerFault:
    """The server's model and its API, or why it does not tell."""
    try:
        async with aclosing(Http(url, api=choice.overrides.get("api"), key=key)) as http:
            # A preset may have the very name that a hosted API gives its model.
            typed = choice.model or (choice.preset if http.api.is_hosted else None)
            async with asyncio.timeout(min(faults.stall_s, 15)):
                models = await served_models(http, typed or (choice.resolve().model if choice.is_named else None))
    except TimeoutError:
        return Transient("timed out")
    except ServerFault as fault:
        return fault
    return _choose(url, models, choice), http.api


def _choose(url: str, models: Sequence[ServedModel], choice: TeacherChoice) -> ServedModel:
    served = ", ".join(model.id for model in models[:_MOST_NAMED]) + " and more" * (len(models) > _MOST_NAMED)
    if wanted := choice.model:
        fitting = [model for model in models if model.id in (wanted, f"models/{wanted}")]  # as Gemini lists them
        fitting = fitting or [model for model in models if model.weights == wanted]
        if not fitting:
            raise TeacherError(f"{url} serves {served}, not {wanted}. The presets are {', '.join(presets())}.")
        return fitting[0]
    if preset := choice.preset:
        models = [model for model in models if model.id == preset] or models
        pattern = presets()[preset]["model_pattern"]
        models = [model for model in models if regex.search(pattern, f"{model.id} {model.weights}", regex.I)]
        if not models:
            raise TeacherError(
                f"{url} serves {served}, which is not the model of {preset}. "
                "To use the preset anyway, give `preset` and `model` in a teacher file."
            )
    if len({model.weights for model in models}) > 1:
        raise TeacherError(f"{url} serves several models ({served}). Name one with --teacher.")
    return models[0]
