"""This process's share of each batch, made in a thread while the step before it trains."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import torch

from distill.store.listing import ROLES
from distill.student import processes
from distill.student.batches import batch_order
from distill.student.collator import Collator
from distill.student.record import Record
from distill.student.shards import Shards

Batch = dict[str, torch.Tensor]


class Feed(torch.utils.data.IterableDataset):  # type: ignore[misc]
    def __init__(self, shards: Shards, collator: Collator, record: Record, first_step: int) -> None:
        self._rows, self._collator, self._settings = shards.rows, collator, record.settings
        self._paths = shards.rows.select_columns([f"{role}_image_path" for role in ROLES])
        order = batch_order(shards.subsets, record.contrastive_pool, record.settings.seed)
        self._order = islice(
            order, first_step * self._settings.accumulation, record.steps * self._settings.accumulation
        )

    def __iter__(self) -> Iterator[Batch]:
        batches = self._step()
        with ThreadPoolExecutor(1) as thread:
            while batches:
                self._next = thread.submit(self._step)
                yield from batches
                batches = self._next.result()

    def fault(self) -> BaseException | None:
        """What the next step would fail on, while there is still time to save."""
        return self._next.exception()

    def _step(self) -> list[Batch]:
        return [self._batch(pool) for pool in islice(self._order, self._settings.accumulation)]

    def _batch(self, pool: list[int]) -> Batch:
        size = self._settings.batch_size
        own = pool[processes.rank() * size :][:size]
        # Sharded weights are fetched by all processes together, so if one runs the vision encoder, all must.
        blank = self._has_images(pool) and not self._has_images(own)
        return self._collator._batch([self._rows[number] for number in own], blank)

    def _has_images(self, numbers: list[int]) -> bool:
        return any(map(any, self._paths[numbers].values()))
