"""A stand-in for vLLM that costs as little CPU as it can: python server.py [SLOTS [MEDIAN_S SIGMA]].

It prints its port. With SLOTS it runs that many requests at a time, for log-normal spans, and has /metrics.
Without, it answers at once.
"""

import asyncio
import itertools
import math
import random
import re
import sys
import time
from collections import deque

import data
import orjson

from distill.teacher.vllm.probe import PROBE_PROMPT

LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


def response(body, status=b"200 OK"):
    return b"HTTP/1.1 %b\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)


def completion(content, thinking, prompt_tokens=400):
    choice = {"index": 0, "message": {"role": "assistant", "content": content, "reasoning": thinking}}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 600, "total_tokens": prompt_tokens + 600}
    return response(orjson.dumps({"choices": [choice | {"finish_reason": "stop"}], "usage": usage}))


class Engine:
    def __init__(self, slots=0, median_s=1, sigma=0):
        self.slots, self.spans, self.chance = slots, (math.log(median_s), sigma), random.Random(0)
        replies = [completion(data.evidence(self.chance), data.prose(self.chance, 2000)) for _ in range(1009)]
        self.replies = itertools.cycle(replies)
        self.running, self.waiting = 0, deque()
        self.stats = {"replies": 0, "first_request": None, "last_reply": None, "full": None}
        self.clock, self.sums = None, {"seconds": 0, "running": 0, "waiting": 0}

    def get(self, path):
        if path == b"/v1/models":
            return response(b'{"data": [{"id": "teacher", "max_model_len": 16384}]}')
        if path == b"/stats":
            return response(orjson.dumps(self.stats))
        if path == b"/metrics" and self.slots:
            lines = b"vllm:num_requests_running %d\nvllm:num_requests_waiting %d\n"
            return response(lines % (self.running, len(self.waiting)))
        return response(b"{}", b"404 Not Found")

    def post(self, send):
        self.stats["first_request"] = self.stats["first_request"] or time.time()
        if not self.slots:
            return self.reply(send)
        self.account()
        self.stats |= self.sums  # so they cover the time up to the last request: the source has then run dry
        self.waiting.append(send)
        self.admit()

    def reply(self, send):
        send(next(self.replies))
        self.stats["replies"] += 1
        self.stats["last_reply"] = time.time()
        if self.stats["replies"] == 100:
            self.stats["hundredth_reply"] = time.time()

    def admit(self):
        while self.waiting and self.running < self.slots:
            self.running += 1
            seconds = self.chance.lognormvariate(*self.spans)
            asyncio.get_running_loop().call_later(seconds, self.finish, self.waiting.popleft())
        if self.running == self.slots and not self.clock:  # the ramp-up is over
            self.clock = self.stats["full"] = time.time()

    def finish(self, send):
        self.account()
        self.running -= 1
        self.reply(send)
        self.admit()

    def account(self):
        if self.clock:
            before, self.clock = self.clock, time.time()
            for name, level in (("seconds", 1), ("running", self.running), ("waiting", len(self.waiting))):
                self.sums[name] += level * (self.clock - before)


class Connection(asyncio.Protocol):
    def __init__(self, engine):
        self.engine, self.buffer = engine, b""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, chunk):
        self.buffer += chunk
        head, blank, body = self.buffer.partition(b"\r\n\r\n")
        length = LENGTH.search(head)
        if not blank or (length and len(body) < int(length[1])):
            return
        self.buffer, self.closing = b"", b"connection: close" in head.lower()
        if head.startswith(b"GET"):
            self.send(self.engine.get(head.split()[1]))
        elif PROBE_PROMPT.encode() in body[-200:]:
            self.send(completion("ready", None, 80 if b"image_url" in body else 16))
        else:
            self.engine.post(self.send)

    def send(self, reply):
        self.transport.write(reply)
        if self.closing:
            self.transport.close()


async def main(*settings):
    engine = Engine(*settings)
    server = await asyncio.get_running_loop().create_server(lambda: Connection(engine), "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # it ends with the benchmark


if __name__ == "__main__":
    asyncio.run(main(*map(float, sys.argv[1:])))
