"""What a student is evaluated on, and encoding those of its inputs that are not stored yet."""

import time
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from tqdm import tqdm

from distill.core.errors import UsageError, log
from distill.core.ids import digest, digest_bytes
from distill.images.folder import ImageFolder
from distill.sources.retrieval_tasks import Item, Task
from distill.student import processes
from distill.student.backend import Backend
from distill.student.data.images import read_image
from distill.student.evaluation.encodings import StoredEncoding, read_parts, write_part

_SAVE_EVERY_S = 30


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

    def encoded(self, backend: Backend, cache: Path) -> dict[str, StoredEncoding]:
        """By key. Each process encodes its share of what the cache lacks."""
        folder, record = cache / backend.id, backend.record
        kept = read_parts(folder, record.written_tokens)
        lacking = {key: item for item, key in self.keys.items() if key not in kept and processes.owns(key)}
        if lacking:
            folder.mkdir(parents=True, exist_ok=True)
            with processes.fitting_in_memory("Encode with a smaller batch."):
                self._encode(lacking, backend, folder)
        if any(processes.from_all(bool(lacking))):
            kept = read_parts(folder, record.written_tokens)
        if any(key not in kept for key in self.keys.values()):
            raise UsageError(f"Some encodings are not in {folder}. All processes must share it: see --cache.")
        return kept

    def _encode(self, items: dict[str, Item], backend: Backend, folder: Path) -> None:
        backend.load()  # or the first batch's time would include it
        size = backend.at_once
        keys = sorted(items, key=lambda key: (items[key].image_path is None, -len(items[key].text)))  # less padding
        unsaved: list[StoredEncoding] = []
        saved_at = time.monotonic()
        try:
            with tqdm(desc="encoding", total=len(keys), unit="input", disable=_hidden()) as bar:
                for start in range(0, len(keys), size):
                    batch = {key: items[key] for key in keys[start : start + size]}
                    inputs = [(item.text, self._image(item), _name(item)) for item in batch.values()]
                    began = time.monotonic()
                    encodings = backend.encode(inputs)
                    cost = len(batch), time.monotonic() - began
                    unsaved += [
                        StoredEncoding(key, encoding, *cost) for key, encoding in zip(batch, encodings, strict=True)
                    ]
                    bar.update(len(batch))
                    if time.monotonic() > saved_at + _SAVE_EVERY_S:
                        write_part(folder, unsaved)
                        unsaved, saved_at = [], time.monotonic()
                        if bar.disable:
                            log.info("encoded %d of %d inputs", start + len(batch), len(keys))
        finally:
            if unsaved:
                write_part(folder, unsaved)

    def _image(self, item: Item) -> bytes | None:
        return read_image(self._images, item.image_path) if item.image_path else None

    def _key(self, item: Item) -> str:
        image = self._image(item)
        return digest("encoded", item.text, None if image is None else digest_bytes(image))


def _name(item: Item) -> str:
    return item.image_path or repr(item.text[:40])


def _hidden() -> bool | None:
    return True if processes.rank() else None
