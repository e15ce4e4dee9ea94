"""This process's share of each pool. A thread prepares the next step's while the current one trains."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from distill.runtime.workers import batched
from distill.shards.variant_folder import NEG_IDS
from distill.student.data.collator import Collator
from distill.student.data.shards import Shards
from distill.student.record import StudentRecord
from distill.student.training.loss import Batch, Pool
from distill.training import processes
from distill.training.batches import batch_order
from distill.training.seen import Keys


class Feed(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """Yields each `pool` once for each of its batches, with that batch's `number`."""

    def __init__(self, shards: Shards, collator: Collator, record: StudentRecord, first_step: int) -> None:
        self._rows, self._collator, self._settings, self._chunks = shards.rows, collator, record.settings, record.chunks
        self._row_of: dict[str, int] = {}
        self._positives = defaultdict[int, set[int]](set)
        if record.settings.negatives:
            self._row_of = {key: number for number, key in enumerate(shards.rows.data["pos_id"].to_pylist())}
            for query, positive in shards.keys.T.tolist():
                self._positives[query].add(positive)
        self._shards = shards
        self._pools = partial(batch_order, shards.subsets, record.contrastive_pool, record.settings.seed)
        self._order = islice(
            self._pools(), first_step * self._settings.accumulation, record.steps * self._settings.accumulation
        )

    def __iter__(self) -> Iterator[dict[str, Any]]:
        pools = self._step()
        with ThreadPoolExecutor(1) as thread:
            while pools:
                self._next = thread.submit(self._step)
                yield from ({"pool": pool, "number": number} for pool in pools for number in range(self._chunks))
                pools = self._next.result()

    def fault(self) -> BaseException | None:
        """The error that the next step would raise, if any. It is known early, so a checkpoint can be saved."""
        return self._next.exception()

    def seen(self, steps: int) -> Keys:
        """The inputs of the pairs that all processes have had after so many steps."""
        had = np.zeros(len(self._rows), bool)
        for pool in islice(self._pools(), steps * self._settings.accumulation):
            had[pool] = True
        return self._shards.content_keys[:, had].ravel()

    def _step(self) -> list[Pool]:
        size, negatives = self._settings.batch_size * processes.count(), self._settings.negatives
        pools = islice(self._order, self._settings.accumulation)
        return [
            Pool([self._batch(together) for together in batched(pool, size)], negatives, self._positives)
            for pool in pools
        ]

    def _batch(self, together: Sequence[int]) -> Batch:
        """`together` are the rows that all processes work on at one time."""
        shares = [[self._rows[number] for number in share] for share in batched(together, self._settings.batch_size)]
        mined = [self._mined(rows) for rows in shares]
        has_images = [
            any(row["qry_image_path"] for row in rows) or any(row and row["pos_image_path"] for row in (*rows, *more))
            for rows, more in zip(shares, mined, strict=True)
        ]
        # Sharded weights are fetched by all processes together, so if one runs the vision encoder, all must.
        own = processes.rank()
        return self._collator.batch(shares[own], any(has_images) and not has_images[own], mined[own])

    def _mined(self, rows: Sequence[Any]) -> list[Any]:
        """The row of each query's hardest negative, then of each one's next, and so on. None where it has too few."""
        found = [[self._row_of[key] for key in row.get(NEG_IDS, ()) if key in self._row_of] for row in rows]
        places = range(self._settings.negatives)
        return [self._rows[numbers[at]] if at < len(numbers) else None for at in places for numbers in found]
