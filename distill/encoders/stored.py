"""The files in `vectors/`: each vector is stored as it is made, under a hash of its encoder and its content."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pybase64 import b64decode, b64encode
from tqdm import tqdm

from distill.core.errors import DiskError, UsageError
from distill.core.ids import digest, digest_bytes
from distill.core.settings import FORMAT_VERSION, require_known_version
from distill.core.teacher_settings import ImageSettings
from distill.images.fitting import as_jpeg
from distill.images.folder import ImageFault, ImageFolder
from distill.runtime.scratch import scratch_table
from distill.runtime.workers import batched
from distill.store.journal import decode, encode, journal_files, next_journal, scan

if TYPE_CHECKING:
    from distill.encoders.frozen import Encoder

_BATCH = 64


class Picture(NamedTuple):
    path: str
    digest: str


Content = str | Picture


def unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    scaled: NDArray[np.float32] = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)
    return scaled


class StoredVectors(AbstractContextManager["StoredVectors"]):
    """One encoder's vectors in a folder. `make` those that you need, and then `read` them."""

    def __init__(self, folder: Path, encoder: "Encoder", images: ImageFolder | None = None) -> None:
        self._encoder, self._images, self._stack = encoder, images, ExitStack()
        self._journal = next_journal(folder / "vectors" / encoder.id, "all")
        self._stack.callback(self._journal.close)
        self._execute = scratch_table("vectors (key TEXT PRIMARY KEY, file, at, length) WITHOUT ROWID").execute
        self._paths = [*journal_files(self._journal.path.parent), self._journal.path]
        self._descriptors: dict[int, int] = {}
        self._written = 0
        for file, path in enumerate(self._paths[:-1]):
            for offset, length, record in scan(path, before=b',"vector":'):
                require_known_version(record["format_version"], path)
                self._execute(
                    "INSERT OR IGNORE INTO vectors VALUES (?, ?, ?, ?)", (record["key"], file, offset, length)
                )

    def make(self, contents: Iterable[Content], visible: bool = False) -> int:
        """Encode and store those that are not stored yet. Returns their number."""
        lacking = [content for content in dict.fromkeys(contents) if not self._place(content)]
        texts = sorted((content for content in lacking if isinstance(content, str)), key=len)  # less padding
        pictures = list({content.digest: content for content in lacking if isinstance(content, Picture)}.values())
        total = len(texts) + len(pictures)
        with tqdm(desc="encoding", total=total, unit="input", delay=2, disable=None if visible else True) as bar:
            for batch in batched(texts, _BATCH):
                self._store(batch, self._encoder.texts(batch), bar.update)
            for shown in batched(pictures, _BATCH):
                self._store(shown, self._encoder.images([self._open(picture) for picture in shown]), bar.update)
        return total

    def read(self, contents: Sequence[Content]) -> NDArray[np.float32]:
        return np.stack([np.frombuffer(b64decode(self._record(content)["vector"]), "<f4") for content in contents])

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _store(self, contents: Sequence[Content], vectors: NDArray[np.float32], count: Callable[[int], object]) -> None:
        for content, vector in zip(contents, vectors, strict=True):
            key, text = _key(content), b64encode(vector.astype("<f4").tobytes()).decode()
            self._journal.write(line := encode({"format_version": FORMAT_VERSION, "key": key, "vector": text}))
            self._execute(
                "INSERT INTO vectors VALUES (?, ?, ?, ?)", (key, len(self._paths) - 1, self._written, len(line))
            )
            self._written += len(line)
        count(len(contents))

    def _place(self, content: Content) -> tuple[int, int, int] | None:
        found = self._execute("SELECT file, at, length FROM vectors WHERE key = ?", (_key(content),)).fetchone()
        return tuple(found) if found else None

    def _record(self, content: Content) -> Mapping[str, str]:
        place = self._place(content)
        assert place, "`make` comes first"
        file, offset, length = place
        if file not in self._descriptors:
            self._descriptors[file] = os.open(self._paths[file], os.O_RDONLY)
            self._stack.callback(os.close, self._descriptors[file])
        if not (record := decode(os.pread(self._descriptors[file], length, offset))):
            raise DiskError(f"{self._paths[file]} has changed while it was read.")
        return record

    def _open(self, picture: Picture) -> Image.Image:
        if self._images is None:
            raise UsageError(f"Give the folder that holds {picture.path} with --images.")
        try:
            data = self._images.read(picture.path)
            if digest_bytes(data) != picture.digest:
                raise UsageError(f"{picture.path} has changed since it was listed. Run `distill run` again.")
            return Image.open(BytesIO(as_jpeg(data, ImageSettings()))).convert("RGB")
        except ImageFault as error:
            detail = error.about(picture.path).detail
            raise UsageError(f"Cannot read an image ({error.reason}: {detail}). If they moved, use --images.") from None


def _key(content: Content) -> str:
    return digest("text vector", content) if isinstance(content, str) else digest("image vector", content.digest)
