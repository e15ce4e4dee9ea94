"""The time and memory of the search for hard negatives, on random unit vectors. See docs/results.md."""

import argparse
import resource
import time

import numpy as np

from distill.metrics.recall import unit
from distill.negatives.search import CandidateIndex, ceiling

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--candidates", type=int, default=500_000)
parser.add_argument("--queries", type=int, default=10_000)
parser.add_argument("--width", type=int, default=768)
options = parser.parse_args()


def vectors(numbers):
    """Made on demand, as the stored ones are read on demand."""
    return unit(np.stack([np.random.default_rng(n).standard_normal(options.width, np.float32) for n in numbers]))


started = time.monotonic()
index = CandidateIndex(options.candidates, vectors)
indexed, too_few = time.monotonic(), 0
for first in range(0, options.queries, 1000):
    numbers = range(first, min(options.queries, first + 1000))
    positives = vectors(numbers)
    queries = unit(positives + vectors([options.candidates + n for n in numbers]))
    ceilings = [ceiling([score], 0.05) for score in (queries * positives).sum(axis=1)]
    too_few += sum(len(near) < 4 for near in index.nearest_under(queries, ceilings, [{n} for n in numbers], 4))
rate, peak = options.queries / (time.monotonic() - indexed), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
print(f"{options.candidates:,} candidates: indexed in {indexed - started:.0f} s; {rate:,.0f} queries/s; {peak:,.0f} MB")
print(f"{too_few:,} of {options.queries:,} queries have too few")
