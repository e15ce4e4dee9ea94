"""How many requests to keep in flight, from what vLLM's /metrics says."""

import math
from collections import defaultdict
from typing import NamedTuple

import regex

_START = 16
_WITHOUT_METRICS = 256  # one H100 holds 140 to 500 requests of the large teachers
_LEAST, _MOST = 4, 8192
_HEADROOM = 1.5  # half as many waiting as running

_SAMPLE = regex.compile(
    rb"\nvllm:(num_requests_running|num_requests_waiting|generation_tokens_total|prompt_tokens_total)"
    rb"(?:\{[^\n]*\})? +([\d.]+(?:e[+-]?\d+)?)"
)


class Load(NamedTuple):
    running: float
    waiting: float
    tokens: float
    """Stands still on a hung engine."""


def read_load(metrics: bytes) -> Load | None:
    totals: defaultdict[bytes, float] = defaultdict(float)
    for name, value in _SAMPLE.findall(b"\n" + metrics):  # one sample for each engine
        totals[name] += float(value)
    if not {b"num_requests_running", b"num_requests_waiting"} <= totals.keys():
        return None
    tokens = totals[b"generation_tokens_total"] + totals[b"prompt_tokens_total"]
    return Load(totals[b"num_requests_running"], totals[b"num_requests_waiting"], tokens)


def next_limit(limit: int, in_flight: int, load: Load) -> int:
    """Double until a queue forms, then hold that queue at half of what runs."""
    if not load.waiting:
        return min(max(limit, int(2 * load.running)), _MOST)
    # Scaling our own count leaves other clients their share, and allows for requests on their way.
    wanted = in_flight * _HEADROOM * load.running / (load.running + load.waiting)
    return max(_LEAST, min(math.ceil(wanted), int(2 * load.running), _MOST))


class Limit:
    """How many requests a server may have. It follows the load or --concurrency, and drops while the server refuses."""

    def __init__(self, fixed: int | None) -> None:
        self.size = fixed or _START
        self._is_fixed = fixed is not None
        self._ceiling = math.inf

    @property
    def now(self) -> int:
        return int(min(self.size, self._ceiling))

    def refused(self, in_flight: int) -> None:
        self._ceiling = max(1, in_flight)

    def replied(self) -> None:
        self._ceiling += 0.25

    def follow(self, load: Load | None, in_flight: int) -> None:
        """Called about twice a second, with None for a server that has no metrics."""
        self._ceiling = 1.25 * self._ceiling + 1
        if not self._is_fixed:
            self.size = next_limit(self.size, in_flight, load) if load else _WITHOUT_METRICS
