"""The order of the batches. It depends on the rows' subsets, the pool and the seed, so matched variants share it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from distill.core.ids import digest


def batches_per_epoch(subsets: Sequence[str], pool: int) -> int:
    return sum(size // pool for size in Counter(subsets).values())


def batch_order(subsets: Sequence[str], pool: int, seed: int) -> Iterator[list[int]]:
    """Batches of `pool` row numbers, each from one subset, epoch after epoch. A subset's last few rows are skipped."""
    rows = defaultdict(list)
    for number, subset in enumerate(subsets):
        rows[subset].append(number)
    for epoch in count():
        # NumPy promises this generator's stream for good, so a training resumes under any version.
        random = np.random.RandomState(int(digest("batches", seed, epoch)[:8], 16))
        whole = [
            random.permutation(subset_rows)[: len(subset_rows) - len(subset_rows) % pool].reshape(-1, pool)
            for subset_rows in rows.values()
        ]
        yield from random.permutation(np.concatenate(whole)).tolist()
