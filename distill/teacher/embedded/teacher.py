"""The embedded teacher: it gathers the requests that wait into batches."""

import asyncio
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from distill.core.errors import TeacherError, first_line
from distill.core.records import AttemptKey, Reply
from distill.runtime.event_loop import in_daemon_thread
from distill.teacher.embedded.generation import Draft, steps
from distill.teacher.embedded.packing import Tree
from distill.teacher.embedded.smolvlm import smolvlm
from distill.teacher.interface import Answer, Request, Teacher, Unanswerable

_SAMPLING_FIELDS = {"temperature", "top_p", "top_k", "min_p", "repetition_penalty", "max_tokens"}
_GATHERING_S = 0.05
_MOST_TOKENS = 8192  # of a batch's prompts, with their padding


class _Waiting(NamedTuple):
    input_id: str
    request: Request
    deliver: Callable[[Reply | None], None]
    """None if the prompt is too long. Any thread may call it."""


class EmbeddedTeacher(Teacher):
    capacity = 16
    status = ""

    def __init__(self, model: str) -> None:
        self._model, self._stop = smolvlm(model), threading.Event()
        self._waiting: deque[_Waiting] = deque()

    async def ask(self, attempt: AttemptKey, request: Request) -> Answer:
        loop, delivered = asyncio.get_running_loop(), asyncio.Queue[Reply | None]()

        def deliver(reply: Reply | None) -> None:
            with suppress(RuntimeError):  # the run has been stopped
                loop.call_soon_threadsafe(delivered.put_nowait, reply)

        self._waiting.append(_Waiting(attempt.input, request, deliver))
        if not (reply := await delivered.get()):
            raise Unanswerable("rejected", "the prompt is longer than the model's context")
        sampling = request.sampling.model_dump(include=_SAMPLING_FIELDS)
        return Answer(reply, {"model": self._model.name, "seed": request.seed, **sampling})

    async def work_in_background(self) -> None:
        while True:
            await asyncio.sleep(_GATHERING_S)
            try:
                if self._waiting:
                    await in_daemon_thread(self._answer_a_batch)
            except Exception as error:
                raise TeacherError(f"The embedded teacher {self._model.name} failed: {first_line(error)}") from None

    async def close(self) -> None:
        self._stop.set()

    def _answer_a_batch(self) -> None:
        import torch

        with self._model.lock, torch.inference_mode():
            trees, drafts = self._take_a_batch()
            for _ in steps(self._model, trees, drafts) if trees else ():
                if self._stop.is_set():
                    return

    def _take_a_batch(self) -> tuple[list[Tree], list[list[Draft]]]:
        """The requests about one input share a tree."""
        context = self._model.network.config.text_config.max_position_embeddings
        trees: dict[str, Tree] = {}
        drafts: defaultdict[str, list[Draft]] = defaultdict(list)
        while self._waiting and not self._stop.is_set():
            input_id, request, deliver = self._waiting[0]
            prompt = self._model.prompt(request.parts(lambda _: {"type": "image"}))
            longest = max([len(prompt) + len(trees.get(input_id, ())), *map(len, trees.values())])
            if trees and longest * len(trees.keys() | {input_id}) > _MOST_TOKENS:
                break
            self._waiting.popleft()
            if len(prompt) + request.sampling.max_tokens > context:
                deliver(None)
                continue
            path = trees.setdefault(input_id, Tree(request.jpegs_base64)).add(prompt)
            drafts[input_id].append(Draft(request, path, deliver))
        return list(trees.values()), list(drafts.values())
