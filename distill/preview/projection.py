"""Estimating the cost of the whole source from that of a sample, with an interval."""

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
    """The highest speed, which is before the server ran out of requests."""
    tokens: int
    """How many it was measured on."""
    most_rpm: float | None = None
    """The requests a minute that a rate limit allows, if the server has announced one or the sample has met one."""


def total(sampled: Mapping[Stratum, Sequence[float]], sizes: Mapping[Stratum, int]) -> Estimate:
    """The stratified estimate of a sum, with its 95% interval. The interval shrinks to 0 as the sample grows to all."""
    everything = [value for values in sampled.values() for value in values]
    # Of a single value the spread is unknown, and is taken to be as large as the value.
    spread = variance(everything) if len(everything) > 1 else everything[0] ** 2
    expected = uncertainty = 0.0
    for stratum, size in sizes.items():
        values = sampled.get(stratum, ())
        expected += size * fmean(values or everything)
        stratum_variance = variance(values) if len(values) >= _OWN_VARIANCE_FROM else spread
        uncertainty += size * max(0, size - len(values)) * stratum_variance / max(1, len(values))
    margin = _Z * math.sqrt(uncertainty)
    return Estimate(max(min(expected, sum(everything)), expected - margin), expected, expected + margin)


def speed(timeline: Sequence[Status]) -> Speed | None:
    last = timeline[-1]
    if not last.tokens or not last.seconds:
        return None
    rates = [
        status.tokens / status.seconds for status in timeline if status.seconds and 2 * status.tokens >= last.tokens
    ]
    return Speed(rates[-1], max(rates), last.tokens, None if last.most_rpm == math.inf else last.most_rpm)


def hours(tokens: Estimate, requests: Estimate, rate: Speed) -> Estimate:
    """By the speed, or by the rate limit if that is slower. A sample can be over before a limit shows in its speed."""
    by_speed = tokens.low / rate.best, tokens.expected / rate.mean, tokens.high / rate.mean
    by_limit = (60 * count / (rate.most_rpm or math.inf) for count in requests)
    return Estimate(*(max(seconds) / 3600 for seconds in zip(by_speed, by_limit, strict=True)))
