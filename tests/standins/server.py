"""A stand-in for vLLM, on loopback: real HTTP, scripted replies."""

import asyncio
import json
import re
import threading
import time
from collections import Counter
from dataclasses import dataclass
from hashlib import sha256

from aiohttp import web

from distill.teacher.vllm.probe import PROBE_PROMPT

WORDS = "amber brisk copper dusty eager faded glossy hollow ivory jagged knotted lean mossy narrow oval pale".split()


@dataclass
class Call:
    body: dict
    headers: dict

    @property
    def parts(self):
        return next(message for message in self.body["messages"] if message["role"] == "user")["content"]

    @property
    def opening(self):
        """The fixed wording. A question about one unit has none."""
        texts = (part.get("text", "") for part in self.parts[:-1])
        return "".join(text for text in texts if not re.fullmatch(r"\s*Image \d+: ", text)).strip()

    @property
    def text(self):
        return self.parts[-1]["text"]

    @property
    def images(self):
        return [part["image_url"]["url"] for part in self.parts if "image_url" in part]

    @property
    def image(self):
        return next(iter(self.images), None)

    @property
    def grammar(self):
        body = self.body
        return body.get("guided_regex") or body.get("regex") or body.get("structured_outputs", {}).get("regex")

    @property
    def rung(self):
        """Of a teacher that is asked for all units at once."""
        return 3 if not self.opening else 2 if self.grammar else 1 if "Your last" in self.text else 0

    @property
    def key(self):
        return sha256(json.dumps(self.body, sort_keys=True).encode()).hexdigest()


def evidence_for(call, **changes):
    """Usable evidence that depends on all that was asked, seed included. `detail="…"` sets that unit's text."""
    names = iter(sha256((call.key + str(n)).encode()).hexdigest() for n in range(99))

    def phrase():
        name = next(names)
        return f"{WORDS[int(name[0], 16)]} kettle {name[1:7]} on a {WORDS[int(name[7], 16)]} hob"

    units = re.findall(r"^(\[[^]]+\]) .* (<\S+>)$", call.opening, re.MULTILINE)
    lines = (
        f"{label} {changes.get(label[1:-1].lower(), made)} {token}"
        for (label, token), made in zip(units, iter(phrase, None), strict=False)
    )
    return "\n".join(lines) or phrase()


def completion(content, finish_reason="stop", thinking_tokens=None, prompt_tokens=200, **message):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 60}
    usage["completion_tokens_details"] = {"reasoning_tokens": thinking_tokens}
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish_reason}
    return web.json_response({"choices": [choice], "usage": usage})


def error(status, message="it broke", **headers):
    return web.json_response({"error": {"message": message, "code": status}}, status=status, headers=headers)


RESET, HANG, ENDLESS = object(), object(), object()


class StandIn:
    """`script(call)` returns content, a response, RESET, HANG, ENDLESS, or None for usable evidence.

    Probes bypass it and are not among `calls`; `outage(call)` comes before both.
    """

    def __init__(self):
        self.model, self.root, self.context = "teacher", None, 16384
        self.grammar_field, self.budget = "structured_outputs", "honoured"  # or "ignored", or "refused"
        self.key = self.version = None
        self.api_path, self.lists_models, self.takes_top_k_0 = "/v1", True, True
        self.slots = None  # with a number, there are /metrics
        self.delay_s = self.probe_delay_s = 0
        self.making_tokens, self.image_tokens, self.most_images = False, 64, 16
        self.dead_until = 0
        self.script = self.outage = lambda call: None
        self.calls, self.probes, self.answered = [], [], Counter()
        self.open = self.most_open = self.port = 0
        self._gate = self._runner = None
        self._refused_images = set()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.start()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def start(self):
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()

    def stop(self):
        runner, self._runner = self._runner, None
        if runner:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), self._loop).result()

    def close(self):
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _start(self):
        app = web.Application(client_max_size=1 << 26, middlewares=[self._mortal])
        app.router.add_get(f"{self.api_path}/models", self._models)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/version", self._version)
        app.router.add_get("/health", self._health)
        app.router.add_post(f"{self.api_path}/chat/completions", self._chat)
        app.router.add_route("*", "/{other:.*}", self._not_found)
        self._runner = web.AppRunner(app, shutdown_timeout=0.01, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=2048).start()
        self.port = self._runner.addresses[0][1]

    def crash(self, seconds):
        """From a script: all connections break, and so does each new one for a while."""
        self.dead_until = time.monotonic() + seconds
        for connection in self._runner.server.connections:
            if connection.transport:
                connection.transport.abort()
        return HANG

    @web.middleware
    async def _mortal(self, request, handler):
        if time.monotonic() < self.dead_until:
            request.transport.abort()
            return web.Response()
        return await handler(request)

    def _unauthorized(self, request):
        given = request.headers.get("Authorization")
        if self.key and given != f"Bearer {self.key}":
            raise web.HTTPUnauthorized(text=json.dumps({"error": f"Unauthorized: {given}"}))

    async def _health(self, request):
        return web.Response()

    async def _version(self, request):
        return web.json_response({"version": self.version}) if self.version else await self._not_found(request)

    async def _not_found(self, request):
        return web.json_response({"detail": "Not Found"}, status=404)

    async def _models(self, request):
        self._unauthorized(request)
        if not self.lists_models:
            return await self._not_found(request)
        card = {"id": self.model, "root": self.root or self.model, "max_model_len": self.context, "owned_by": "vllm"}
        return web.json_response({"data": [card]})

    async def _metrics(self, request):
        if not self.slots:
            raise web.HTTPNotFound
        running = min(self.open, self.slots)
        counts = {"running": running, "waiting": self.open - running}
        lines = [f'vllm:num_requests_{name}{{engine="0"}} {count}.0' for name, count in counts.items()]
        lines.append(f"vllm:generation_tokens_total {self._loop.time() if self.making_tokens else 0}")
        return web.Response(text="\n".join(lines))

    async def _chat(self, request):
        self._unauthorized(request)
        call = Call(await request.json(), dict(request.headers))
        is_probe = call.text == PROBE_PROMPT
        (self.probes if is_probe else self.calls).append(call)
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        try:
            result = self.outage(call)
            if result is None:
                result = self._refusal(call)
            if result is None:
                result = await self._probe(call) if is_probe else await self._work(call)
            if result is HANG:
                await asyncio.Event().wait()
        finally:
            self.open -= 1
        if result is ENDLESS:
            response = web.StreamResponse()
            await response.prepare(request)
            while True:
                await response.write(b" " * (1 << 16))
                await asyncio.sleep(0)
        if result is RESET:
            request.transport.abort()
            return web.Response()
        response = completion(result) if isinstance(result, str) else result
        if response.status == 200 and not is_probe:
            self.answered[call.key] += 1
        return response

    async def _work(self, call):
        self._gate = self._gate or asyncio.Semaphore(self.slots or 1 << 20)
        async with self._gate:
            await asyncio.sleep(self.delay_s(call) if callable(self.delay_s) else self.delay_s)
        result = self.script(call)
        return evidence_for(call) if result is None else result

    def _refusal(self, call):
        if call.body["model"] != self.model:
            return error(404, "The model does not exist.")
        if call.body["max_tokens"] > self.context:
            return error(400, "max_tokens is too large")
        if len(call.images) > self.most_images:
            return error(400, f"At most {self.most_images} image(s) may be provided in one prompt.")
        if call.body["top_k"] == 0 and not self.takes_top_k_0:
            return error(400, "top_k must be -1 (disable) or at least 1, got 0.")
        if self.budget == "refused" and "thinking_token_budget" in call.body:
            self._refused_images.add(call.image)
            return error(400, "thinking_token_budget is set but there is no reasoning parser")
        if call.image and call.image in self._refused_images:  # as vLLM 0.32 does with its processor cache on
            self._refused_images.remove(call.image)
            return error(500, "Multi-modal cache miss")
        return None

    async def _probe(self, call):
        await asyncio.sleep(self.probe_delay_s)
        content = re.search(r"\d{3,}", call.grammar)[0] if self.grammar_field in call.body else "ready"
        tokens = len(f"{call.opening} {call.text}".split()) + (self.image_tokens if call.image else 0)
        return completion(content, prompt_tokens=tokens, reasoning="Hm" if self.budget == "honoured" else None)
