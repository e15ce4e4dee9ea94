"""The files in `vectors/`: each vector is stored as it is made, under a hash of its encoder and its content."""

from collections.abc import Callable, Iterable, Sequence
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tqdm import tqdm

from distill.core.errors import UsageError
from distill.core.ids import digest
from distill.images.fitter import Fitter
from distill.images.folder import ImageFolder, images_required
from distill.metrics.recall import require_finite
from distill.runtime.workers import batched
from distill.store.keyed import KeyedStore, floats_as_text, floats_of_text

if TYPE_CHECKING:
    from distill.encoders.frozen import Encoder

_BATCH = 64


class Picture(NamedTuple):
    path: str
    digest: str


Content = str | Picture


class StoredVectors(KeyedStore):
    """One encoder's vectors in a folder. `make` those that you need, and then `read` them."""

    def __init__(self, folder: Path, encoder: "Encoder", images: ImageFolder | None = None) -> None:
        super().__init__(folder / "vectors" / encoder.id)
        self._encoder, self._fitter = encoder, Fitter(images) if images else None

    def make(self, contents: Iterable[Content], visible: bool = False) -> int:
        """Encode and store those that are not stored yet. Returns their number."""
        lacking = [content for content in dict.fromkeys(contents) if _key(content) not in self]
        texts = sorted((content for content in lacking if isinstance(content, str)), key=len)  # less padding
        pictures = list({content.digest: content for content in lacking if isinstance(content, Picture)}.values())
        total = len(texts) + len(pictures)
        with tqdm(desc="encoding", total=total, unit="input", delay=2, disable=None if visible else True) as bar:
            for batch in batched(texts, _BATCH):
                self._store(batch, self._encoder.texts(batch), bar.update)
            for shown in batched(pictures, _BATCH):
                self._store(shown, self._encoder.images(self._open(shown)), bar.update)
        return total

    def read(self, contents: Sequence[Content]) -> NDArray[np.float32]:
        vectors = np.stack([floats_of_text(self.all(_key(content))[0]["vector"]) for content in contents])
        require_finite(vectors, f"The stored vectors of {self._encoder.name}", "Delete the folder `vectors`.")
        return vectors

    def _store(self, contents: Sequence[Content], vectors: NDArray[np.float32], count: Callable[[int], object]) -> None:
        require_finite(vectors, f"The vectors of {self._encoder.name}")
        for content, vector in zip(contents, vectors, strict=True):
            self.add(_key(content), vector=floats_as_text(vector))
        count(len(contents))

    def _open(self, pictures: Sequence[Picture]) -> list[Image.Image]:
        if (fitter := self._fitter) is None:
            raise UsageError(f"Give the folder that holds {pictures[0].path} with --images.")
        begun = (fitter.begin(picture.path, digests=picture.digest) for picture in pictures)
        with images_required():
            return [Image.open(BytesIO(each.jpegs()[0])).convert("RGB") for each in fitter.ahead(begun)]


def _key(content: Content) -> str:
    return digest("text vector", content) if isinstance(content, str) else digest("image vector", content.digest)
