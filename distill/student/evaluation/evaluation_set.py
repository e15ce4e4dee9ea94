"""What a student is evaluated on, and encoding those of its inputs that are not stored yet."""

import sys
import time
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property, partial
from itertools import compress
from pathlib import Path

import numpy as np
from tqdm import tqdm

from distill.core.errors import UsageError
from distill.core.ids import digest, digest_bytes
from distill.core.records import ROLES, PerImage, each_image, per_image
from distill.images.folder import ImageFolder
from distill.metrics.estimates import Queries, linked
from distill.sources.inputs import possible_ids
from distill.sources.retrieval_tasks import Item, Task, read_tasks
from distill.sources.source import Source
from distill.student.backend import Backend
from distill.student.data.images import read_image
from distill.student.generations import StoredGenerations
from distill.training import processes
from distill.training.seen import Keys, keys_of


class EvaluationSet:
    """Tasks, with a key for each input. Every image is read here, so a missing one costs no training or encoding."""

    def __init__(self, source: Source, limit: int | None = None, seed: int = 0) -> None:
        self.split, self._images = source.split_name, ImageFolder(source.image_root)
        self._digests: dict[str, str] = {}
        with tqdm(desc="reading", unit="image", delay=2, disable=_hidden()) as self._bar:
            tasks = list(read_tasks(source, limit, seed, self._key))
        self.tasks, self.without_rival = (
            [task for task in tasks if task.size],
            sum(task.without_rival for task in tasks),
        )
        if not any(task.queries for task in tasks):
            raise UsageError("The source holds no query to evaluate, with a right and a wrong candidate.")
        self.keys = {item: self._key(item) for task in self.tasks for item in (*task.queries, *task.candidates)}

    @cached_property
    def fingerprint(self) -> str:
        def parts(task: Task) -> list[object]:
            pools = [digest_bytes(pool.astype("<i8").tobytes()) for pool in task.pools or ()]
            keys = [self.keys[item] for item in (*task.queries, *task.candidates)]
            others = [right[1:] for right in task.right]
            more: list[object] = [others, task.unreadable] if any(others) or task.unreadable else []
            more += [task.gains] if task.gains else []
            return [task.name, keys, pools, [right[0] for right in task.right], *more]

        return digest("exam", *map(parts, self.tasks))

    def queries(self, tasks: Sequence[Task]) -> Queries:
        """Those of the tasks in turn, each task's unreadable ones last."""
        things = (
            each
            for task in tasks
            for each in (*map(partial(self._things, task), task.queries, task.right), *[()] * task.unreadable)
        )
        return Queries(linked(things), [number for number, task in enumerate(tasks) for _ in range(task.size)])

    def trained_on(self, seen: Keys) -> set[Item]:
        """The inputs that stood in a student's training pairs, on either side."""
        items, ids = [], []
        for item in self.keys:
            for image in dict.fromkeys((self._digest(item), item.image_path)):  # an import knows only the path
                ids += (own := list(possible_ids(ROLES, item.text, image)))
                items += [item] * len(own)
        return set(compress(items, np.isin(keys_of(ids), seen)))

    def _things(self, task: Task, query: Item, right: Sequence[int]) -> Iterator[Hashable]:
        """What a query has in common with those that are not independent of it.

        Where both sides are images, each side counts by itself, or one chain of pairs would join a whole task.
        """
        sides = [("qry", query), *(("pos", task.candidates[each]) for each in right)]
        both = all(item.image_path for _, item in sides)
        return ((both and role, self._digest(item) or item.text) for role, item in sides)

    def encoded(self, backend: Backend, cache: Path) -> StoredGenerations:
        """Each process encodes its share of what the cache lacks."""
        with StoredGenerations(folder := cache / backend.id) as kept:
            if lacking := {key: item for item, key in self.keys.items() if key not in kept and processes.owns(key)}:
                with processes.fitting_in_memory("Encode with a smaller batch."):
                    self._encode(lacking, backend, kept)
        if processes.count() > 1:
            processes.wait_for_all()
            kept = StoredGenerations(folder)
        if any(key not in kept for key in self.keys.values()):
            raise UsageError(f"Some generations are not in {folder}. All processes must share it: see --cache.")
        return kept

    def _encode(self, items: dict[str, Item], backend: Backend, kept: StoredGenerations) -> None:
        backend.load()  # or the first batch's time would include it
        # Inputs of one length run together, which spares attention some work.
        keys = sorted(items, key=lambda key: (items[key].image_path is None, -len(items[key].text)))
        inputs = ((key, (items[key].text, self._image(items[key]), _name(items[key]))) for key in keys)
        every_s, hidden = 0.1 if sys.stderr.isatty() else 30, bool(processes.rank())
        bar = tqdm(
            backend.encode(inputs), "encoding", len(keys), unit="input", mininterval=every_s, delay=2, disable=hidden
        )
        size, last = min(backend.at_once, len(keys)), time.monotonic()
        for key, generation in bar:
            seconds, last = time.monotonic() - last, time.monotonic()
            kept.keep(key, generation._asdict() | {"batch_size": size, "batch_seconds": size * seconds})

    def _image(self, item: Item) -> list[bytes]:
        return [read_image(self._images, path) for path in each_image(item.image_path)]

    def _digest(self, item: Item) -> PerImage | None:
        for path in each_image(item.image_path):
            if path not in self._digests:
                self._digests[path] = digest_bytes(read_image(self._images, path))
                self._bar.update()
        return per_image(map(self._digests.__getitem__, each_image(item.image_path)))

    def _key(self, item: Item) -> str:
        return digest("encoded", item.text, self._digest(item))


def _name(item: Item) -> str:
    return ", ".join(each_image(item.image_path)) or repr(item.text[:40])


def _hidden() -> bool | None:
    return True if processes.rank() else None
