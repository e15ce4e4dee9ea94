"""A student behind vLLM. One server generates the evidence, and a pooling server gives the states of its tokens.

It takes both, since a vLLM server either generates or pools.
"""

import asyncio
import re
from collections.abc import Coroutine, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack
from io import BytesIO
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import orjson
from pybase64 import b64decode, b64encode
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from distill.core.errors import TeacherError, UsageError, log
from distill.runtime.event_loop import run_to_end
from distill.runtime.workers import batched
from distill.student.data.images import fitted
from distill.student.data.prompts import NamedInput, Prompter
from distill.student.generations import Generation
from distill.student.processor import load_processor
from distill.student.record import ASK_WEIGHTS, StudentRecord, read_record
from distill.student.written import Written
from distill.teacher.vllm.http import Http, NotFound, Rejected, ServerFault, Throttled, Transient
from distill.training.folder import STUDENT_RECORD

T = TypeVar("T")

# Left to itself, vLLM wants memory for the model's whole context, and pools in float16, where Qwen2-VL overflows.
SERVING_FLAGS = "--max-model-len 8192 --dtype bfloat16"
POOLING_FLAGS = "--runner pooling --convert embed --pooler-config.task token_embed"

_MOST_BODY_BYTES = 1 << 30  # the pooling server sends a state for every token
_POOLED_AT_ONCE = 16
_REPLY_S = 3600  # a request may queue behind its whole batch
_WEIGHTS_ID = re.compile(r"[0-9a-f]{32}")
_MARK = "\ue000"  # stands for the words while the chat template is taken apart


class _Server(NamedTuple):
    url: str
    model: str
    weights: str
    pools: bool


class ServedStudent:
    def __init__(self, folder: Path, record: StudentRecord, urls: Sequence[str]) -> None:
        if record.settings.lora_rank:
            merge = f"Embedder.from_pretrained({str(folder)!r}, bf16=False).save_pretrained(NEW_DIR)"
            raise UsageError(f"vLLM cannot serve these adapters. Merge them with {merge}, and serve and name NEW_DIR.")
        self._record, self._servers = record, [_in_vllms_form(_discover(url), [url]) for url in urls]
        self.weights = sorted({server.weights for server in self._servers})
        if not any(server.pools for server in self._servers):
            raise UsageError(
                f"No endpoint gives hidden states. Add one: vllm serve {folder} {SERVING_FLAGS} {POOLING_FLAGS}"
            )
        if not record.fixed_ids and all(server.pools for server in self._servers):
            raise UsageError(f"No endpoint generates. Add one: vllm serve {folder} {SERVING_FLAGS}")
        limits = record.settings.max_text_tokens, record.settings.max_pixels
        self._prompter = Prompter(load_processor(str(folder)), record.instruction, *limits)
        self._tokenizer = self._prompter.tokenizer
        self._after_words = self._prompter.rendered(_MARK, 0).partition(_MARK)[2]
        self._compared: set[int] = set()
        self._folder, self._is_signed = folder, ASK_WEIGHTS in str(self._prompter.processor.chat_template)
        for server in self._unconfirmed():
            self._compare_folders(server)

    def generate_each(
        self, inputs: Iterable[tuple[T, NamedInput]], at_once: int, limit: int
    ) -> Iterator[tuple[T, Generation]]:
        for batch in batched(inputs, at_once):
            tags, given = zip(*batch, strict=True)
            made = _in_vllms_form(self._encode_all(given, limit), [server.url for server in self._servers])
            self._unconfirmed()  # a server may have been started anew
            yield from zip(tags, made, strict=True)

    def _unconfirmed(self) -> list[_Server]:
        """The servers that cannot say which weights they have loaded. One that has other weights is refused."""
        unconfirmed = []
        for server in self._servers:
            ids = _in_vllms_form(_signature(server), [server.url])
            said = _WEIGHTS_ID.search(self._tokenizer.decode(ids or []))
            if not said and (ids is None or not self._is_signed):
                unconfirmed.append(server)
            elif not said or said[0] != self._record.weights_id:
                raise self._other_weights(server)
        return unconfirmed

    def _compare_folders(self, server: _Server) -> None:
        if not (loaded := Path(server.weights)).is_absolute() or not (loaded / STUDENT_RECORD).is_file():
            log.warning(
                "%s has loaded %s. Unless that is a copy of %s, the vectors are wrong.",
                server.url,
                loaded,
                self._folder,
            )
        elif read_record(loaded).weights_id != self._record.weights_id:
            raise self._other_weights(server)

    def _other_weights(self, server: _Server) -> UsageError:
        return UsageError(
            f"{server.url} has loaded other weights, from {server.weights}, than those now in {self._folder}. "
            "Serve that folder, with its own chat template."
        )

    async def _encode_all(self, inputs: Sequence[NamedInput], limit: int) -> list[Generation]:
        async with AsyncExitStack() as stack:
            clients = {server: Http(server.url, _MOST_BODY_BYTES) for server in self._servers}
            for client in clients.values():
                stack.push_async_callback(client.aclose)
            turns = {pools: cycle([each for each in clients if each.pools == pools]) for pools in (False, True)}
            pooling = asyncio.Semaphore(_POOLED_AT_ONCE * sum(server.pools for server in clients))

            async def encode(given: NamedInput) -> Generation:
                words, image = await asyncio.to_thread(self._parts, given)
                ids = list(self._record.fixed_ids or ())
                if not ids:
                    server = next(turns[False])
                    ids = await self._generate(clients[server], server.model, words, image, limit)
                async with pooling:
                    server = next(turns[True])
                    return await self._read(clients[server], server.model, words, image, ids, given)

            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(encode(given)) for given in inputs]
        return [task.result() for task in tasks]

    def _parts(self, given: NamedInput) -> tuple[str, list[dict[str, Any]]]:
        """The images go as PNG, so that the server sees the pixels that transformers would."""
        (text, images, name), parts = given, []
        for image in fitted(images, self._record.settings.max_pixels, name):
            image.save(file := BytesIO(), "PNG", compress_level=1)
            url = f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"
            parts.append({"type": "image_url", "image_url": {"url": url}})
        return self._prompter.words(text, name), parts

    async def _generate(self, client: Http, model: str, words: str, image: list[Any], limit: int) -> list[int]:
        greedy = {"temperature": 0, "repetition_penalty": 1, "max_tokens": limit, "return_token_ids": True}
        ending = {"ignore_eos": True, "stop_token_ids": [self._tokenizer.eos_token_id]}  # the tokenizer's EOS alone
        reply = await _post(client, "/v1/chat/completions", _request(model, words, image) | greedy | ending)
        return list(reply["choices"][0]["token_ids"])

    async def _read(
        self, client: Http, model: str, words: str, image: list[Any], ids: list[int], given: NamedInput
    ) -> Generation:
        """The user's turn is left open, and holds the rest of the prompt too. A template would alter a second turn."""
        written = Written(self._record, self._tokenizer, ids)
        ending = (self._after_words + self._tokenizer.decode(written.ids, clean_up_tokenization_spaces=False)).rstrip()
        options = {"task": "token_embed", "use_activation": False, "encoding_format": "base64"}
        options |= {"continue_final_message": True, "add_generation_prompt": False}
        reply = await _post(client, "/pooling", _request(model, words + ending, image) | options)
        count = reply["usage"]["prompt_tokens"]
        states = np.frombuffer(b64decode(reply["data"][0]["data"]), np.float32).reshape(count, -1)
        last = self._tokenizer.encode(ending, add_special_tokens=False)
        if len(image) not in self._compared:
            self._compared.add(len(image))
            expected = len(self._prompter.prompt(*given, room=0).ids) + len(last)
            expected -= len(self._tokenizer.encode(self._after_words, add_special_tokens=False))
            if count != expected:
                found = f"makes {count} tokens of {given[2]}, and the student's processor {expected}"
                raise UsageError(f"{client.url} {found}. Serve this student, with no flag that changes its prompts.")
        return written.generation(states[-len(last) :][written.places(last)], given[2])


def _in_vllms_form(work: Coroutine[Any, Any, T], urls: Sequence[str]) -> T:
    try:
        return run_to_end(work)
    except (LookupError, TypeError, ValueError) as error:
        raise TeacherError(f"A reply of {' or '.join(urls)} is not in vLLM's form ({error!r:.100}).") from None


def _request(model: str, words: str, image: list[Any]) -> dict[str, Any]:
    return {"model": model, "messages": [{"role": "user", "content": [*image, {"type": "text", "text": words}]}]}


async def _discover(url: str) -> _Server:
    client = Http(url)
    try:
        served = (await _post(client, "/v1/models", None))["data"][0]
        try:
            pools = "data" in await _post(
                client, "/pooling", {"model": served["id"], "input": "a", "task": "token_embed"}
            )
        except (NotFound, UsageError):
            pools = False
        return _Server(url, served["id"], served.get("root") or served["id"], pools)
    finally:
        await client.aclose()


async def _signature(server: _Server) -> list[int] | None:
    """The tokens of a prompt that starts with the id of the weights. None where the server does not tokenize."""
    client, asking = Http(server.url), {"chat_template_kwargs": {ASK_WEIGHTS: True}}
    try:
        return list((await _post(client, "/tokenize", _request(server.model, "a", []) | asking))["tokens"])
    except (NotFound, UsageError):
        return None
    finally:
        await client.aclose()


async def _post(client: Http, path: str, body: dict[str, Any] | None) -> dict[str, Any]:
    again = retry_if_exception_type((Transient, Throttled))
    attempts = stop_after_attempt(8 if body else 2)  # a mistyped address is told at once
    patient = retry(retry=again, stop=attempts, wait=wait_exponential(0.5, max=30), reraise=True)

    async def call() -> dict[str, Any]:
        try:
            async with asyncio.timeout(_REPLY_S if body else 30):
                return await client.json(path, orjson.dumps(body) if body else None, api_path="")
        except TimeoutError:
            raise TeacherError(f"{client.url} has stopped answering.") from None

    try:
        return await patient(call)()
    except Rejected as error:
        raise UsageError(f"{client.url} refuses a request ({error}).") from None
    except ServerFault as error:
        raise TeacherError(f"{client.url} fails ({error}).") from None
