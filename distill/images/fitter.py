"""Fitting many images: read in order by one thread, and decoded on every core."""

from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import zip_longest
from typing import NamedTuple, TypeVar

from pybase64 import b64encode

from distill.core.errors import DistillError
from distill.core.ids import digest_bytes
from distill.core.records import PerImage, each_image, per_image
from distill.core.teacher_settings import USUAL_LIMITS, ImageSettings
from distill.images.fitting import ImageFault, Loss, as_jpeg, loss_of, plainly_sound
from distill.images.folder import ImageFolder
from distill.runtime.workers import worker_count

Item = TypeVar("Item")

_SMALL_BYTES = 1 << 17  # handing a smaller JPEG to a thread costs more than checking it
_MOST_THREADS = 32
_ITEMS_FOR_A_THREAD = 16


class Fitting(NamedTuple):
    """One input's images, on their way."""

    paths: tuple[str, ...]
    digest: PerImage | None
    """Of their files."""
    results: list[bytes | Future[bytes]]
    losses: list[Loss]

    def jpegs(self) -> tuple[bytes, ...]:
        """What a model is shown. Raises ImageFault."""
        found = []
        for path, result in zip(self.paths, self.results, strict=True):
            try:
                found.append(result if isinstance(result, bytes) else result.result())
            except ImageFault as fault:
                raise fault.of(path) from None
        return tuple(found)

    def base64(self) -> tuple[bytes, ...]:
        return tuple(map(b64encode, self.jpegs()))


class Fitter:
    """`begin` the images of each item, pass the items through `ahead`, and then take their `jpegs`."""

    def __init__(self, images: ImageFolder, limits: ImageSettings = USUAL_LIMITS, with_losses: bool = False) -> None:
        self.images, self._limits, self._with_losses = images, limits, with_losses
        self._cores = worker_count(True, _MOST_THREADS) or 1
        self._threads = ThreadPoolExecutor(self._cores)
        self._pending: list[Future[bytes]] = []
        self._recent: OrderedDict[tuple[str, int], Future[bytes]] = OrderedDict()
        """Rows that follow each other often share their image."""

    def begin(
        self, paths: PerImage | None, kind: str = "images", digests: PerImage | None = None, files: Sequence[bytes] = ()
    ) -> Fitting:
        """The files must have these `digests`, if they are known. Give the `files` if they have been read."""
        named, found, results = each_image(paths), [], list[bytes | Future[bytes]]()
        limits, losses = self._limits.for_each(len(named) or 1, kind), []
        for path, digest, data in zip_longest(named, each_image(digests), files):
            try:
                data = self.images.unchanged(path, digest) if data is None else data
            except ImageFault as fault:
                results.append(failed := Future[bytes]())
                failed.set_exception(fault)
            else:
                found.append(digest or digest_bytes(data))
                results.append(self._fit(data, found[-1], limits))
                losses += [loss_of(data, limits)] if self._with_losses else []
        return Fitting(named, per_image(found), results, losses)

    def ahead(self, items: Iterable[Item]) -> Iterator[Item]:
        """The same items in the same order, taken so early that every core has an image to work on."""
        waiting: deque[Item] = deque()
        try:
            for item in items:
                waiting.append(item)
                while waiting and not self._wants_more(len(waiting)):
                    yield waiting.popleft()
        except (DistillError, OSError):  # what came before is still good
            yield from waiting
            raise
        yield from waiting

    def _wants_more(self, waiting: int) -> bool:
        self._pending = [future for future in self._pending if not future.done()]
        return 0 < len(self._pending) <= 2 * self._cores and waiting < _ITEMS_FOR_A_THREAD * self._cores

    def _fit(self, data: bytes, digest: str, limits: ImageSettings) -> bytes | Future[bytes]:
        if len(data) <= _SMALL_BYTES and plainly_sound(data, limits):
            return data
        if (key := (digest, limits.max_pixels)) not in self._recent:
            self._recent[key] = self._threads.submit(as_jpeg, data, limits)
            self._pending.append(self._recent[key])
            if len(self._recent) > _ITEMS_FOR_A_THREAD:
                self._recent.popitem(last=False)
        return self._recent[key]
