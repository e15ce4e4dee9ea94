"""This process's share of each batch. A thread prepares the next while the current one trains."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import torch

from distill.core.records import ROLES
from distill.student import processes
from distill.student.data.batches import batch_order
from distill.student.data.collator import Collator
from distill.student.data.shards import Shards
from distill.student.record import StudentRecord

Batch = dict[str, torch.Tensor]


class Feed(torch.utils.data.IterableDataset):  # type: ignore[misc]
    def __init__(self, shards: Shards, collator: Collator, record: StudentRecord, first_step: int) -> None:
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
        """The error that the next step would raise, if any. It is known early, so a checkpoint can be saved."""
        return self._next.exception()

    def _step(self) -> list[Batch]:
        return [self._batch(pool) for pool in islice(self._order, self._settings.accumulation)]

    def _batch(self, pool: list[int]) -> Batch:
        size = self._settings.batch_size
        share = pool[processes.rank() * size :][:size]
        # Sharded weights are fetched by all processes together, so if one runs the vision encoder, all must.
        blank = self._has_images(pool) and not self._has_images(share)
        return self._collator._batch([self._rows[number] for number in share], blank)

    def _has_images(self, numbers: list[int]) -> bool:
        return any(map(any, self._paths[numbers].values()))
