"""How far the asking is, and the bar that shows it: inputs, usable share, tokens per second, cost and time left."""

import math
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from time import monotonic, time
from typing import NamedTuple

from tqdm import tqdm

from distill.annotate.feeder.batches import Batch
from distill.annotate.feeder.reader import Findings
from distill.core.money import money
from distill.core.records import Reply

_LOG_EVERY_S = 30  # where standard error is a file
_RATE_WINDOW = 60  # calls of `show`


class Status(NamedTuple):
    to_ask: int = 0
    settled: int = 0
    usable: int = 0
    requests: int = 0
    tokens: int = 0
    """Generated."""
    seconds: float = 0
    """From the first input to the latest reply."""
    waiting_for: str = ""
    cost: float | None = None
    """Of the whole folder."""
    most_rpm: float = math.inf
    """What a rate limit allows."""


Watcher = Callable[[Status], None]  # called twice a second and at the end, on the event loop: it must not block


def combined(statuses: Iterable[Status]) -> Status:
    *counts, seconds, waiting_for, costs, _ = zip(Status(), *statuses, strict=True)
    waiting, cost = "; ".join(dict.fromkeys(filter(None, waiting_for))), max(filter(None, costs), default=None)
    return Status._make([*map(sum, counts), max(seconds), waiting, cost, math.inf])


class Progress:
    def __init__(self, pairs: int, partitions: int) -> None:
        self._pairs, self._partitions = pairs, partitions
        self._jobs = self._settled = self._usable = self._requests = self._tokens = self.prompt_tokens = 0
        self._clock_at_start = self._replied_at = 0.0
        self.started_at, self.findings = time(), Findings()

    def read(self, batch: Batch) -> None:
        """Count inputs from the feeder. Those that need no request leave the total, so that the time left is right."""
        if not self._jobs:
            self._clock_at_start = self._replied_at = monotonic()
            self.started_at = time()
        self._jobs += len(batch.jobs)
        self.findings = batch.findings

    def reply(self, reply: Reply) -> None:
        self._requests += 1
        self._tokens += reply.completion_tokens
        self.prompt_tokens += reply.prompt_tokens
        self._replied_at = monotonic()

    def settled(self, usable: bool) -> None:
        self._settled += 1
        self._usable += usable

    def status(self, waiting_for: str = "") -> Status:
        to_ask = self._jobs + 2 * (self._pairs - self.findings.pairs) // self._partitions
        seconds = max(0, self._replied_at - self._clock_at_start)
        return Status(to_ask, self._settled, self._usable, self._requests, self._tokens, seconds, waiting_for)


class Bar(AbstractContextManager["Bar"]):
    def __init__(self, total: int, visible: bool) -> None:
        self._bar = tqdm(total=total, desc="asking", unit="input", disable=not visible, dynamic_ncols=True)
        self._every_s = 0 if sys.stderr.isatty() else _LOG_EVERY_S
        self._shown_at = monotonic()
        self._marks = deque([(monotonic(), 0)], _RATE_WINDOW)

    def show(self, status: Status) -> None:
        now, (since, tokens_then) = monotonic(), self._marks[0]
        self._marks.append((now, status.tokens))
        rate = max(0, status.tokens - tokens_then) / max(now - since, 1e-9)
        usable = f"{status.usable / status.settled:.1%}" if status.settled else "-"
        waiting = status.waiting_for and f", waiting for {status.waiting_for}"
        self._bar.total, self._bar.n = status.to_ask, status.settled
        cost = "" if status.cost is None else f", {money(status.cost)}"
        self._bar.set_postfix_str(f"usable {usable}, {rate:,.0f} tok/s{cost}{waiting}", refresh=False)
        if now - self._shown_at >= self._every_s:
            self._shown_at = now
            self._bar.refresh()

    def __exit__(self, *_: object) -> None:
        self._bar.close()
