"""Asking a run's endpoints which model they serve, which decides the teacher's settings."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing, suppress
from time import monotonic

import regex

from distill.core.errors import TeacherError, log
from distill.core.teacher_settings import TeacherConfig
from distill.core.versions import NOT_RECORDED
from distill.teacher.choice import TeacherChoice, presets
from distill.teacher.vllm.faults import FaultSettings
from distill.teacher.vllm.http import Http, ServerFault
from distill.teacher.vllm.probe import ServedModel, served_models


async def discover(
    urls: Sequence[str], choice: TeacherChoice, faults: FaultSettings, earlier_teacher: TeacherConfig | None
) -> TeacherConfig:
    """All servers that answer must have one model. Any other is held to it when it comes up.

    If none answers, a resumed run goes on `earlier_teacher`: it may have nothing left to ask.
    """
    started = monotonic()
    said = ""
    named = choice.resolve().model if choice.is_named else None
    while True:
        answers = dict(zip(urls, await asyncio.gather(*(_ask(url, named, faults) for url in urls)), strict=True))
        models = {url: _choose(url, found, choice) for url, found in answers.items() if not isinstance(found, str)}
        # With `same_as`, the user vouches for servers that give their model one name.
        if len({model.id if choice.overrides.get("same_as") else model.weights for model in models.values()}) > 1:
            listed = "; ".join(f"{url} serves {model.weights}" for url, model in models.items())
            raise TeacherError(f"The servers have different models: {listed}. For copies of one, see `same_as`.")
        for model in models.values():
            return choice.resolve(model.id, model.weights).model_copy(update={"weights": model.weights})
        cause, waited_s = "; ".join(f"{url}: {why}" for url, why in answers.items()), monotonic() - started
        if earlier_teacher:
            return earlier_teacher
        if waited_s >= faults.outage_wait_s:
            raise TeacherError(f"No server has answered for {faults.outage_wait_s:g} s. {cause}.")
        if cause != said:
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


async def _ask(url: str, named: str | None, faults: FaultSettings) -> Sequence[ServedModel] | str:
    """The server's models, or why it does not tell."""
    try:
        async with aclosing(Http(url)) as http, asyncio.timeout(min(faults.stall_s, 15)):
            return await served_models(http, named)
    except (ServerFault, TimeoutError) as fault:
        return str(fault) or "timed out"


def _choose(url: str, models: Sequence[ServedModel], choice: TeacherChoice) -> ServedModel:
    served = ", ".join(model.id for model in models)
    if wanted := choice.model:
        fitting = [model for model in models if model.id == wanted] or [m for m in models if m.weights == wanted]
        if not fitting:
            raise TeacherError(f"{url} serves {served}, not {wanted}. The presets are {', '.join(presets())}.")
        return fitting[0]
    if preset := choice.preset:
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
