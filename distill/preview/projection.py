"""From a sample's cost to the whole source's, with a range."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, variance
from typing import NamedTuple

from distill.annotate.progress import Status
from distill.preview.survey import Stratum

_Z = 1.96
_OWN_VARIANCE_FROM = 5  # inputs; a smaller stratum takes the whole sample's


class Estimate(NamedTuple):
    low: float
    expected: float
    high: float


class Speed(NamedTuple):
    """In generated tokens a second."""

    mean: float
    best: float
    """Before the server drained, while its last replies came in."""
    tokens: int
    """How many it was measured on."""


def total(sampled: Mapping[Stratum, Sequence[float]], sizes: Mapping[Stratum, int]) -> Estimate:
    """The stratified estimate of a sum, with its 95% interval. It closes as the sample becomes the whole."""
    everything = [value for values in sampled.values() for value in values]
    # Of a single value the spread is unknown, and is taken to be as large as the value.
    spread = variance(everything) if len(everything) > 1 else everything[0] ** 2
    expected = uncertainty = 0.0
    for stratum, size in sizes.items():
        values = sampled.get(stratum, ())
        expected += size * fmean(values or everything)
        own = variance(values) if len(values) >= _OWN_VARIANCE_FROM else spread
        uncertainty += size * max(0, size - len(values)) * own / max(1, len(values))
    margin = _Z * math.sqrt(uncertainty)
    return Estimate(max(min(expected, sum(everything)), expected - margin), expected, expected + margin)


def speed(timeline: Sequence[Status]) -> Speed | None:
    last = timeline[-1]
    if not last.tokens or not last.seconds:
        return None
    rates = [each.tokens / each.seconds for each in timeline if each.seconds and 2 * each.tokens >= last.tokens]
    return Speed(rates[-1], max(rates), last.tokens)


def hours(tokens: Estimate, rate: Speed) -> Estimate:
    return Estimate(tokens.low / rate.best / 3600, tokens.expected / rate.mean / 3600, tokens.high / rate.mean / 3600)
