"""Strict stand-ins for hosted APIs, on loopback. They follow the providers' documents, and keep their own bill."""

import asyncio
import json
import time
from collections import Counter, deque

from aiohttp import web

from distill.teacher.vllm.probe import PROBE_PROMPT

from .server import Call, StandIn, evidence_for

THINKING = "First I look for what stands out, and then for where it is. " * 4


def failure(status, body, **headers):
    return web.json_response(body, status=status, headers=headers)


def openai_error(status, message, kind="invalid_request_error", code=None, param=None, **headers):
    return failure(status, {"error": {"message": message, "type": kind, "param": param, "code": code}}, **headers)


class Hosted(StandIn):
    """It lets `limit` requests through in each `window_s`, and filters those whose text holds "forbidden"."""

    path, default_model, lists = "/v1", "", True
    fields = frozenset()
    """Beside the model and the messages. None takes all."""
    thinking_field = "reasoning_content"

    def __init__(self):
        super().__init__()
        self.stop()
        self.api_path, self.model = self.path, self.default_model
        self.version_named = f"{self.model}-0101"
        self.price, self.bill, self.credit = (2.0, 10.0), 0.0, float("inf")
        self.limit, self.window_s, self._times = None, 0.3, deque()
        self.thinking_tokens, self.has_switch, self.headers = lambda call: 60, True, {}
        self.paths, self.turned_away, self.keys = Counter(), 0, set()
        self.start()

    @property
    def base(self):
        return self.url + self.path

    @web.middleware
    async def _mortal(self, request, handler):
        self.paths[request.path] += 1
        self.keys.add(request.headers.get("Authorization"))
        return await handler(request)

    async def _models(self, request):
        if not self.lists:
            return self.no_list()
        return web.json_response({"data": [self.card(name) for name in ("another-model", self.model)]})

    def no_list(self):
        return failure(404, {"error": "Not Found"})

    def card(self, name):
        return {"id": name, "object": "model", "owned_by": "system"}

    async def _chat(self, request):
        self._unauthorized(request)
        call, now = Call(await request.json(), dict(request.headers)), time.monotonic()
        while self._times and self._times[0] < now - self.window_s:
            self._times.popleft()
        if self.limit and len(self._times) >= self.limit:
            self.turned_away += 1
            return self.rate_limit(round(self._times[0] + self.window_s - now + 0.002, 3))
        self._times.append(now)
        unknown = sorted(call.body.keys() - {"model", "messages", *self.fields}) if self.fields is not None else []
        if (
            refusal := self.unknown(unknown) if unknown or not call.body["messages"] else self.invalid(call.body)
        ) is not None:
            return refusal
        if call.body["model"].removeprefix("models/") != self.model:
            return openai_error(404, "The model does not exist.", code="model_not_found")
        if self.bill >= self.credit:
            return self.no_money()
        is_probe = call.text == PROBE_PROMPT
        (self.probes if is_probe else self.calls).append(call)
        if "forbidden" in call.text:
            return self.filtered()
        content = "ready" if is_probe else self.script(call)
        if not isinstance(content, str | None):
            return content
        body = self._completion(call, evidence_for(call) if content is None else content)  # it is charged from now on
        await asyncio.sleep(0 if is_probe else self.delay_s(call) if callable(self.delay_s) else self.delay_s)
        return self.response(call, body)

    def _completion(self, call, content):
        prompt = len(call.opening + call.text) // 4 + (self.image_tokens if call.image else 0)
        thinks = not (self.has_switch and self.is_off(call.body))
        answer, room = len(content) // 4, call.body.get("max_tokens") or call.body["max_completion_tokens"]
        thinking = self.thinking_tokens(call) if thinks else 0
        finish = "stop"
        if thinking + answer > room and not isinstance(self, DashScope):
            thinking, answer, content, finish = room, 0, "", "length"
        cost = (prompt * self.price[0] + (thinking + answer) * self.price[1]) / 1e6
        self.bill += cost
        message = {"role": "assistant", "content": content}
        if thinks and self.thinking_field:
            message[self.thinking_field] = THINKING
        choice = {"message": message, "finish_reason": finish}
        return {"model": self.version_named, "choices": [choice], "usage": self.usage(prompt, thinking, answer, cost)}

    def usage(self, prompt, thinking, answer, cost):
        counts = {"prompt_tokens": prompt, "completion_tokens": thinking + answer}
        counts["total_tokens"] = prompt + thinking + answer
        return counts | {"completion_tokens_details": {"reasoning_tokens": thinking}}

    def response(self, call, body):
        return web.json_response(body, headers=self.headers)

    def invalid(self, body):
        return None


class OpenAI(Hosted):
    default_model, thinking_field = "gpt-5.1", None
    fields = {"seed", "temperature", "top_p", "presence_penalty", "max_tokens", "max_completion_tokens"}
    fields |= {"reasoning_effort"}

    def unknown(self, names):
        return openai_error(400, f"Unknown parameter: '{names[0]}'.", code="unknown_parameter", param=names[0])

    def invalid(self, body):
        for name in ("max_tokens", "presence_penalty", *(() if self.is_off(body) else ("top_p",))):
            if name in body:
                message = f"Unsupported parameter: '{name}' is not supported with this model."
                return openai_error(400, message, code="unsupported_parameter", param=name)
        if body.get("temperature", 1) != 1 and not self.is_off(body):
            return openai_error(
                400, "Unsupported value: only the default (1).", "invalid_request_error", None, "temperature"
            )

    def is_off(self, body):
        return body.get("reasoning_effort") == "none"

    def rate_limit(self, wait_s):
        headers = {"Retry-After": "1", "retry-after-ms": str(int(1000 * wait_s))}
        return openai_error(429, "Rate limit reached.", "requests", "rate_limit_exceeded", **headers)

    def no_money(self):
        return openai_error(429, "You exceeded your current quota.", "insufficient_quota", "insufficient_quota")

    def filtered(self):
        return openai_error(400, "Your prompt was flagged.", code="invalid_prompt")


class Gemini(Hosted):
    path, default_model, thinking_field = "/v1beta/openai", "gemini-2.5-flash", None
    fields = {"temperature", "top_p", "max_tokens", "reasoning_effort", "extra_body"}

    def card(self, name):
        return {"id": f"models/{name}", "object": "model", "owned_by": "google"}

    def error(self, code, status, message, details=()):
        return failure(code, [{"error": {"code": code, "status": status, "message": message, "details": details}}])

    def unknown(self, names):
        said = (f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.' for name in names)
        return self.error(400, "INVALID_ARGUMENT", "\n".join(said))

    def invalid(self, body):
        if "reasoning_effort" in body and "extra_body" in body:
            return self.error(400, "INVALID_ARGUMENT", "Expected one of either effort or a custom config; found both.")

    def is_off(self, body):
        return body.get("reasoning_effort") == "none"

    def usage(self, prompt, thinking, answer, cost):
        return {"prompt_tokens": prompt, "completion_tokens": answer, "total_tokens": prompt + thinking + answer}

    def exhausted(self, quota, wait_s):
        details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": f"{wait_s}s"}]
        return self.error(429, "RESOURCE_EXHAUSTED", "You exceeded your current quota, check your billing.", details)

    def rate_limit(self, wait_s):
        return self.exhausted("GenerateRequestsPerMinutePerProjectPerModel", wait_s)

    def no_money(self):
        return self.exhausted("GenerateRequestsPerDayPerProjectPerModel", 20)

    def filtered(self):
        return web.json_response({"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT", "index": 0}]})


class OpenRouter(Hosted):
    path, default_model, fields, thinking_field = "/api/v1", "maker/vision-model", None, "reasoning"

    def card(self, name):
        return {"id": name, "pricing": {"prompt": str(self.price[0] / 1e6), "completion": str(self.price[1] / 1e6)}}

    def error(self, code, message, metadata=None, **headers):
        return failure(code, {"error": {"code": code, "message": message, "metadata": metadata}}, **headers)

    def invalid(self, body):
        return self.error(400, "Expected a number of at least 0") if body.get("top_k", 0) < 0 else None

    def is_off(self, body):
        return body.get("reasoning", {}).get("effort") == "none"

    def usage(self, prompt, thinking, answer, cost):
        return super().usage(prompt, thinking, answer, cost) | {"cost": cost}

    def rate_limit(self, wait_s):
        if self.turned_away % 2:
            return self.error(402, "Too much is in flight for your credits.", **{"Retry-After": str(wait_s)})
        return web.json_response({"error": {"code": 429, "message": "Rate limited upstream."}})

    def no_money(self):
        return self.error(402, "Add more using the settings page.")

    def filtered(self):
        return self.error(403, "Your input was flagged.", {"reasons": ["violence"], "flagged_input": "…"})


class DashScope(Hosted):
    path, default_model, lists = "/compatible-mode/v1", "qwen3-vl-plus", False
    fields = {"seed", "temperature", "top_p", "top_k", "repetition_penalty", "presence_penalty", "max_tokens"}
    fields |= {"enable_thinking", "thinking_budget", "stream", "stream_options"}
    must_stream = False

    def unknown(self, names):
        return openai_error(400, "Required parameter missing or invalid.", code="InvalidParameter")

    def invalid(self, body):
        if body.get("top_k", 0) < 0:
            return openai_error(400, "Parameter top_k be greater than or equal to 0", code="InvalidParameter")
        if self.must_stream and not body.get("stream") and not self.is_off(body):
            return openai_error(400, "This model only support stream mode.", code="InvalidParameter")

    def is_off(self, body):
        return body.get("enable_thinking") is False

    def response(self, call, body):
        if not call.body.get("stream"):
            return super().response(call, body)
        (choice,) = body["choices"]
        deltas = [
            {name: text[at : at + 9]} for name, text in choice["message"].items() for at in range(0, len(text), 9)
        ]
        chunks = [{"model": body["model"], "choices": [{"delta": delta, "finish_reason": None}]} for delta in deltas]
        chunks += [{"choices": [{"delta": {}, "finish_reason": "stop"}]}, {"choices": [], "usage": body["usage"]}]
        events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
        return web.Response(text=events, content_type="text/event-stream")

    def rate_limit(self, wait_s):
        return openai_error(429, "You exceeded your current quota.", "insufficient_quota", "insufficient_quota")

    def no_money(self):
        return openai_error(400, "Access denied, make sure your account is in good standing.", "Arrearage", "Arrearage")

    def filtered(self):
        return openai_error(400, "Input data may contain inappropriate content.", code="data_inspection_failed")


class Zai(Hosted):
    path, default_model, lists = "/api/paas/v4", "glm-4.6v", False
    fields = {"temperature", "top_p", "max_tokens", "thinking"}

    def error(self, status, code, message):
        return failure(status, {"error": {"code": code, "message": message}})

    def unknown(self, names):
        return self.error(400, "1210", "Invalid API parameter, please check the documentation.")

    def invalid(self, body):
        return self.unknown(()) if body.get("temperature", 0) > 1 else None

    def is_off(self, body):
        return body.get("thinking") == {"type": "disabled"}

    def rate_limit(self, wait_s):
        return self.error(429, "1302", "High concurrency usage of this API.")

    def no_money(self):
        return self.error(429, "1113", "Please recharge.")

    def filtered(self):
        return self.error(400, "1301", "Potentially unsafe or sensitive content.")


class Stranger(Hosted):
    """No file of the product describes it. It never names a field that it refuses, and answers in parts."""

    path, default_model, lists = "/inference/v2", "sightseer-large", False
    fields = {"temperature", "min_p", "max_completion_tokens", "thinking", "safe_mode"}

    def no_list(self):
        return web.Response(status=404, text="<html>Not Found</html>")

    def unknown(self, names):
        return failure(422, {"detail": "The body does not match the schema."})

    def is_off(self, body):
        return body.get("thinking") == {"type": "disabled"}

    def response(self, call, body):
        (choice,) = body["choices"]
        text, thinking = choice["message"]["content"], choice["message"].pop(self.thinking_field, "")
        parts = [{"type": "thinking", "thinking": [{"type": "text", "text": thinking}]}] if thinking else []
        choice["message"]["content"] = parts + [{"type": "text", "text": half} for half in (text[:20], text[20:])]
        choice["finish_reason"] = choice["finish_reason"].replace("stop", "eos")
        return super().response(call, body)

    def rate_limit(self, wait_s):
        return web.Response(status=429, text="Slow down")

    def no_money(self):
        return failure(403, {"message": "Insufficient balance in this wallet."})

    def filtered(self):
        return failure(400, {"error": {"type": "blocked", "message": "Stopped by our content policy."}})


APIS = {kind.__name__: kind for kind in (OpenAI, Gemini, OpenRouter, DashScope, Zai, Stranger)}
