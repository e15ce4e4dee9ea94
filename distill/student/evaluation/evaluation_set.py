"""What a student is evaluated on, and encoding those of its inputs that are not stored yet."""

import sys
import time
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from tqdm import tqdm

from distill.core.errors import UsageError
from distill.core.ids import digest, digest_bytes
from distill.images.folder import ImageFolder
from distill.runtime.workers import batched
from distill.sources.retrieval_tasks import Item, Task
from distill.student.backend import Backend
from distill.student.data.images import read_image
from distill.student.generations import StoredGenerations
from distill.training import processes


class EvaluationSet:
    """Tasks, with a key for each input. Every image is read here, so a missing one costs no training or encoding."""

    def __init__(self, tasks: Iterable[Task], image_root: Path) -> None:
        self.tasks = [task for task in tasks if task.queries]
        if not self.tasks:
            raise UsageError("The source holds no queries to evaluate.")
        self._images = ImageFolder(image_root)
        items = dict.fromkeys(item for task in self.tasks for item in (*task.queries, *task.candidates))
        self.keys = {item: self._key(item) for item in tqdm(items, "reading", unit="input", delay=2, disable=_hidden())}

    @cached_property
    def fingerprint(self) -> str:
        def parts(task: Task) -> list[object]:
            pools = [digest_bytes(pool.astype("<i8").tobytes()) for pool in task.pools or ()]
            keys = [self.keys[item] for item in (*task.queries, *task.candidates)]
            return [task.name, keys, pools, list(map(int, task.positives)), *filter(None, [task.also_right()])]

        return digest("exam", *map(parts, self.tasks))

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
        keys = sorted(items, key=lambda key: (items[key].image_path is None, -len(items[key].text)))  # less padding
        every_s = 0.1 if sys.stderr.isatty() else 30
        bar = tqdm(keys, "encoding", unit="input", mininterval=every_s, delay=2, disable=bool(processes.rank()))
        for batch in batched(bar, backend.at_once):
            inputs = [(item.text, self._image(item), _name(item)) for item in map(items.__getitem__, batch)]
            began = time.monotonic()
            generations = backend.encode(inputs)
            cost = {"batch_size": len(batch), "batch_seconds": time.monotonic() - began}
            for key, generation in zip(batch, generations, strict=True):
                kept.keep(key, generation._asdict() | cost)

    def _image(self, item: Item) -> bytes | None:
        return read_image(self._images, item.image_path) if item.image_path else None

    def _key(self, item: Item) -> str:
        image = self._image(item)
        return digest("encoded", item.text, None if image is None else digest_bytes(image))


def _name(item: Item) -> str:
    return item.image_path or repr(item.text[:40])


def _hidden() -> bool | None:
    return True if processes.rank() else None
