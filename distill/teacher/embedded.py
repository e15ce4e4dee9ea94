"""The embedded teacher: a SmolVLM in this process, with no server."""

import asyncio
import threading
from collections.abc import Sequence
from functools import partial

from distill.core.errors import TeacherError, first_line
from distill.core.records import AttemptKey, Reply
from distill.runtime.event_loop import in_daemon_thread
from distill.teacher.interface import Answer, Request, Teacher, Unanswerable
from distill.teacher.smolvlm import SmolVlm, smolvlm

_SAMPLING_FIELDS = {"temperature", "top_p", "top_k", "min_p", "repetition_penalty", "max_tokens"}


class EmbeddedTeacher(Teacher):
    """Works on one input at a time, and answers all the questions about it as one batch."""

    capacity = 1
    status = ""

    def __init__(self, model: str) -> None:
        self._model, self._stop = smolvlm(model), threading.Event()
        self._queue: asyncio.Queue[tuple[Request, asyncio.Future[Reply]]] = asyncio.Queue()

    async def ask(self, attempt: AttemptKey, request: Request) -> Answer:
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._queue.put_nowait((request, reply))
        sampling = request.sampling.model_dump(include=_SAMPLING_FIELDS)
        return Answer(await reply, {"model": self._model.name, "seed": request.seed, **sampling})

    async def work_in_background(self) -> None:
        while True:
            batch = [await self._queue.get()]
            await asyncio.sleep(0)  # lets the input's other questions arrive
            batch += [self._queue.get_nowait() for _ in range(self._queue.qsize())]
            requests, waiting = zip(*batch, strict=True)
            try:
                replies = await in_daemon_thread(partial(self._generate, requests))
            except Unanswerable as error:
                for future in waiting:
                    future.set_exception(error)
            except Exception as error:
                raise TeacherError(f"The embedded teacher {self._model.name} failed: {first_line(error)}") from None
            else:
                for future, reply in zip(waiting, replies, strict=True):
                    future.set_result(reply)

    async def close(self) -> None:
        self._stop.set()

    def _generate(self, requests: Sequence[Request]) -> list[Reply]:
        with self._model.lock:
            return _generate(self._model, requests, self._stop)


def _generate(model: SmolVlm, requests: Sequence[Request], stop: threading.Event) -> list[Reply]:
    """The requests share their image and their sampling."""
    import torch

    network, tokenizer, sampling = model.network, model.processor.tokenizer, requests[0].sampling
    inputs = tokenizer(
        [model.prompt(request.parts({"type": "image"})) for request in requests],
        add_special_tokens=False,
        padding=True,
        padding_side="left",
        return_tensors="pt",
    ).to(network.device)
    if inputs.input_ids.shape[1] + sampling.max_tokens > network.config.text_config.max_position_embeddings:
        raise Unanswerable("rejected", "the prompt is longer than the model's context")
    choices = sampling.model_dump(include={"temperature", "top_p", "top_k", "min_p"}) if sampling.temperature else {}
    with torch.inference_mode(), torch.random.fork_rng():
        torch.manual_seed(requests[0].seed)
        generated = network.generate(
            inputs_embeds=model.embeddings(inputs.input_ids, requests[0].jpeg_base64),
            attention_mask=inputs.attention_mask,
            max_new_tokens=sampling.max_tokens,
            do_sample=bool(choices),
            repetition_penalty=sampling.repetition_penalty,
            stopping_criteria=[lambda *_, **__: stop.is_set()],
            **choices,
        )
    end = network.generation_config.eos_token_id
    replies = []
    for ids, prompt_tokens in zip(generated.tolist(), inputs.attention_mask.sum(1).tolist(), strict=True):
        ids = ids[: ids.index(end) + 1] if end in ids else ids
        answer = tokenizer.decode(ids, skip_special_tokens=True)
        replies.append(Reply(answer, "", "stop" if ids[-1] == end else "length", prompt_tokens, len(ids)))
    return replies
