"""The embedded teacher: a SmolVLM in this process, with no server."""

import asyncio
import base64
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property, lru_cache
from io import BytesIO
from typing import Any

from PIL import Image

from distill.core.errors import TeacherError, first_line
from distill.core.records import AttemptKey, Reply
from distill.teacher.interface import Answer, Request, Teacher, Unanswerable

_SAMPLING_FIELDS = {"temperature", "top_p", "top_k", "min_p", "repetition_penalty", "max_tokens"}


class EmbeddedTeacher(Teacher):
    """Works on one input at a time, and answers all the questions about it as one batch."""

    capacity = 1
    status = ""

    def __init__(self, model: str) -> None:
        self._model = _Model(model)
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
                for future, reply in zip(waiting, await self._in_thread(requests), strict=True):
                    future.set_result(reply)
            except Unanswerable as error:
                for future in waiting:
                    future.set_exception(error)

    async def close(self) -> None:
        self._model.stop.set()

    def _in_thread(self, requests: Sequence[Request]) -> asyncio.Future[list[Reply]]:
        """A daemon thread and no executor, since an interrupted run must not wait for a download."""
        result: Future[list[Reply]] = Future()

        def work() -> None:
            with suppress(Exception):  # cancelled meanwhile
                try:
                    result.set_result(self._model.generate(requests))
                except (TeacherError, Unanswerable) as error:
                    result.set_exception(error)
                except Exception as error:
                    cause = first_line(error)
                    result.set_exception(TeacherError(f"The embedded teacher {self._model.name} failed: {cause}"))

        threading.Thread(target=work, daemon=True).start()
        return asyncio.wrap_future(result)


class _Model:
    def __init__(self, name: str) -> None:
        self.name = name
        self.stop = threading.Event()
        # The vision encoder costs more than the answers, so an image passes it once for all units and repairs.
        self._encoded = lru_cache(maxsize=256)(self._encode)

    @cached_property
    def _processor(self) -> Any:
        from transformers import AutoProcessor

        return AutoProcessor.from_pretrained(self.name, do_image_splitting=False)

    @cached_property
    def _network(self) -> Any:
        import torch
        from transformers import AutoModelForImageTextToText
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        # Left to itself, transformers may fetch compiled kernels from the hub.
        network = AutoModelForImageTextToText.from_pretrained(self.name, dtype=torch.float32, use_kernels=False)
        return network.to("cuda" if torch.cuda.is_available() else "cpu").eval()

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        """The requests share their image and their sampling."""
        import torch

        network, tokenizer, sampling = self._network, self._processor.tokenizer, requests[0].sampling
        inputs = tokenizer(
            [self._prompt(request) for request in requests],
            add_special_tokens=False,
            padding=True,
            padding_side="left",
            return_tensors="pt",
        ).to(network.device)
        if inputs.input_ids.shape[1] + sampling.max_tokens > network.config.text_config.max_position_embeddings:
            raise Unanswerable("rejected", "the prompt is longer than the model's context")
        choices = (
            sampling.model_dump(include={"temperature", "top_p", "top_k", "min_p"}) if sampling.temperature else {}
        )
        with torch.inference_mode(), torch.random.fork_rng():
            torch.manual_seed(requests[0].seed)
            embeddings = network.get_input_embeddings()(inputs.input_ids)
            if jpeg := requests[0].jpeg_base64:
                is_image = inputs.input_ids == self._processor.image_token_id
                embeddings[is_image] = self._encoded(jpeg).repeat(len(requests), 1)
            generated = network.generate(
                inputs_embeds=embeddings,
                attention_mask=inputs.attention_mask,
                max_new_tokens=sampling.max_tokens,
                do_sample=bool(choices),
                repetition_penalty=sampling.repetition_penalty,
                stopping_criteria=[lambda *_, **__: self.stop.is_set()],
                **choices,
            )
        end = network.generation_config.eos_token_id
        replies = []
        for ids, prompt_tokens in zip(generated.tolist(), inputs.attention_mask.sum(1).tolist(), strict=True):
            ids = ids[: ids.index(end) + 1] if end in ids else ids
            answer = tokenizer.decode(ids, skip_special_tokens=True)
            replies.append(Reply(answer, "", "stop" if ids[-1] == end else "length", prompt_tokens, len(ids)))
        return replies

    def _prompt(self, request: Request) -> str:
        messages = [{"role": "user", "content": request.parts({"type": "image"})}]
        prompt: str = self._processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        return prompt.replace(self._processor.image_token, self._image_tokens)

    @cached_property
    def _image_tokens(self) -> str:
        """What the processor writes for an image. Without splitting, it is the same for all."""
        blank = Image.new("RGB", (64, 64))
        ids = self._processor(text=self._processor.image_token, images=[blank], add_special_tokens=False).input_ids[0]
        return "".join(self._processor.tokenizer.convert_ids_to_tokens(ids))

    def _encode(self, jpeg_base64: bytes) -> Any:
        image = Image.open(BytesIO(base64.b64decode(jpeg_base64))).convert("RGB")
        pixels = self._processor.image_processor([[image]], return_tensors="pt").to(self._network.device)
        return self._network.get_image_features(pixels.pixel_values, pixels.pixel_attention_mask).pooler_output[0]
