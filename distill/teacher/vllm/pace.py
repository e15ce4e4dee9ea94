"""When the next request may leave: no sooner than `--rpm` allows, and not while the server has asked for a pause."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from time import monotonic

from distill.teacher.vllm.faults import FaultSettings
from distill.teacher.vllm.http import RateLimited

_MARGIN = 1.02  # requests that leave evenly do not arrive evenly
_EASING = 0.9
_REMEMBERED = 20_000
_LONG_PAUSE_S = 5  # the server then counts by the minute


class Pace:
    def __init__(self, rpm: float | None, faults: FaultSettings) -> None:
        self._rpm, self._faults = rpm, faults
        self._gap_s = 60 * _MARGIN / rpm if rpm else 0
        self._easing_s = 0.0
        """A gap that shrinks after a pause, so that a refusal comes back before all that waited has left."""
        self._next_at = self._paused_at = 0.0
        self._pauses = self._tokens = self._replies = 0
        self._accepted: deque[float] = deque(maxlen=_REMEMBERED)
        self._recoveries: deque[tuple[float, float]] = deque(maxlen=100)
        """For each time that the limit was met: when, and when the next request that got through had left."""
        self.cause = ""
        self.limited_since: float | None = None
        """Since when no request has got through the server's limit."""

    @property
    def wait_s(self) -> float:
        return self._next_at - monotonic()

    @property
    def is_free(self) -> bool:
        return not (self._gap_s or self._easing_s) and self.wait_s <= 0

    def leave(self) -> float:
        now = monotonic()
        self._next_at = now + max(self._gap_s, self._easing_s)
        self._easing_s = self._easing_s * _EASING if self._easing_s > 1e-3 else 0
        return now

    def refused(self, sent_at: float, fault: RateLimited) -> None:
        """Requests that had left before the latest pause do not lengthen the next."""
        now, pause_s, self.cause = monotonic(), fault.retry_after_s, str(fault)
        if sent_at >= self._paused_at:
            pause_s = pause_s or self._faults.pause_s(self._pauses)
            self._paused_at, self._pauses, self._easing_s = now, self._pauses + 1, min(pause_s / 16, 0.1)
            self.limited_since = self.limited_since or now
        self._next_at = max(self._next_at, now + pause_s)

    def answered(self, sent_at: float, tokens: int) -> None:
        self._accepted.append(sent_at)
        self._tokens, self._replies = self._tokens + tokens, self._replies + 1
        if self.limited_since and sent_at >= self.limited_since:
            self._recoveries.append((self.limited_since, sent_at))
            self.limited_since, self._pauses = None, 0

    def most_rpm(self, headers: Mapping[str, str]) -> float:
        """The lowest of the limits that were given, announced or met. Infinite if there is none."""
        limits = [self._rpm or math.inf, self._met_rpm()]
        for name, each in (("requests", 1), ("tokens", self._tokens / max(1, self._replies))):
            with suppress(ValueError, ZeroDivisionError):
                limits.append(float(headers.get(f"x-ratelimit-limit-{name}", "")) / each)
        return min(limit for limit in limits if limit > 0)

    def _met_rpm(self) -> float:
        """From one recovery to another, a server lets through just what its limit allows."""
        if not self._recoveries:
            return math.inf
        accepted = sorted(self._accepted)
        (refused_at, start), (_, end) = self._recoveries[0], self._recoveries[-1]
        span_s = end - start
        if not span_s:
            least_s = 60 if end - refused_at > _LONG_PAUSE_S else 0
            start, span_s = accepted[0], max(end - accepted[0], least_s)
        start = max(start, accepted[0])
        count = bisect_left(accepted, end) - bisect_left(accepted, start)
        return 60 * count / (end - start if len(accepted) == _REMEMBERED else span_s) if count else math.inf
