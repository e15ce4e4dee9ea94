"""Noticing a server that gives one image the answer of another, as a faulty cache or batch does.

Different images seldom earn the very same long evidence. Which of two was answered rightly is unknown, so neither
answer counts, and both are asked again in a further pass.
"""

from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b
from io import BytesIO
from zlib import crc32

from PIL import Image, ImageChops, ImageStat
from pybase64 import b64decode

from distill.annotate.feeder.jobs import Job
from distill.annotate.feeder.reader import FeederSetup
from distill.core.errors import TeacherError, log
from distill.core.records import TWIN, AttemptKey, Fault, each_image
from distill.images.fitting import ImageFault
from distill.images.folder import ImageFolder
from distill.store.replies import Described, ReplyWriter, recently_described

_LONG_BYTES = 100  # about 18 words
_REMEMBERED = 50_000
_MOST_TWINS = 10
_FORGIVEN = 0.02  # of a twin, for each image that has evidence of its own
_RARE = 0.005  # of a run's pairs: so many may be twins both times
_MOST_PASSES = 5
_PIECE_BYTES = 384
_THUMBNAIL_PX = 16
_ALIKE = 0.8  # the correlation of two thumbnails

_Twin = tuple[AttemptKey, Described]


def described(job: Job, units: Sequence[str]) -> Described | None:
    if not (job.image_path and job.jpegs_base64) or len(text := "\n".join(units).encode()) < _LONG_BYTES:
        return None
    return Described(
        each_image(job.image_path)[0], _pixels(job.jpegs_base64[0]), blake2b(text, digest_size=8).hexdigest()
    )


class Twins:
    def __init__(self, setup: FeederSetup) -> None:
        self._setup, self._images = setup, ImageFolder(setup.source.image_root)
        self._seen: OrderedDict[str, _Twin] | None = None
        self._void: dict[AttemptKey, str] = {}
        """In this pass, with the other image."""
        self._met: set[tuple[frozenset[str], str]] = set()
        """The inputs and the mark of all twins in earlier passes."""
        self._new: set[tuple[frozenset[str], str]] = set()
        self._confirmed: dict[AttemptKey, str] = {}
        self._suspects: list[AttemptKey] = []
        """Their evidence has been a twin's before."""
        self._contested: set[str] = set()
        self._level, self._passes = 0.0, 0

    def is_void(self, input_id: str) -> bool:
        return any(attempt.input == input_id for attempt in self._void)

    def add(self, attempt: AttemptKey, image: Described, jpeg_base64: bytes, store: ReplyWriter) -> None:
        """Call it as soon as the reply is stored. Raises TeacherError if it goes on."""
        if self._seen is None:
            earlier = recently_described(self._setup.run, {each.id for each in self._setup.manifest.recipes.values()})
            self._seen = OrderedDict((found.mark, (key, found)) for key, found in earlier.items() if key != attempt)
        if image.mark in self._contested:
            self._suspects.append(attempt)
        first, its_image = self._seen.setdefault(image.mark, (attempt, image))
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)
        if its_image.pixels == image.pixels or self._look_alike(its_image, jpeg_base64):
            self._level = max(0, self._level - _FORGIVEN)
            return
        both, twins = (
            {first: image.path, attempt: its_image.path},
            (frozenset((first.input, attempt.input)), image.mark),
        )
        self._void |= both
        self._contested.add(image.mark)
        for each, other in both.items():
            store.void(each, f"{other} got the very same evidence")
        if twins in self._met:
            self._confirmed |= both
        else:
            if not self._met and not self._new:
                log.warning("%s and %s got the very same evidence. Both are asked again.", its_image.path, image.path)
            self._new.add(twins)
            self._level += 1
        most_confirmed = 2 * max(1, _RARE * sum(self._setup.manifest.sizes.values()))
        if self._level >= _MOST_TWINS or len(self._confirmed) > most_confirmed or self._passes >= _MOST_PASSES:
            for each in {*self._suspects, *self._confirmed}:
                store.void(each, "the server mixes up its answers")
            raise TeacherError(
                f"The server keeps giving different images the very same evidence, such as {its_image.path} and "
                f"{image.path}. Those answers do not count, and no pair was dropped. Restart it, with its caches off. "
                "If such images really are the same to the teacher, set `control_inputs = 0` under [faults]."
            )

    def end_pass(self, store: ReplyWriter) -> bool:
        """Drop those that were twins both times. Returns whether others are to be asked again."""
        for attempt, other in self._void.items():
            store.void(attempt, f"{other} got the very same evidence")  # and so is a revision that has come since
            if attempt in self._confirmed:
                fault = Fault(TWIN, f"{other} got the very same evidence, twice")
                store.gave_up(attempt.recipe, attempt.input, attempt.round, fault)
        again = bool(self._void.keys() - self._confirmed.keys())
        self._seen = self._seen and OrderedDict(each for each in self._seen.items() if each[1][0] not in self._void)
        self._met, self._new, self._void, self._passes = self._met | self._new, set(), {}, self._passes + 1
        return again

    def _look_alike(self, first: Described, jpeg_base64: bytes) -> bool:
        """Copies and near copies, such as two frames of a film, may honestly get the same."""
        with suppress(ImageFault):
            one, other = map(_thumbnail, (self._images.fitted(first.path)[0], b64decode(jpeg_base64)))
            spread = sum(ImageStat.Stat(thumbnail).var[0] for thumbnail in (one, other))
            difference = ImageStat.Stat(ImageChops.subtract(one, other, scale=2, offset=128))
            return bool(4 * difference.var[0] <= (1 - _ALIKE) * spread and abs(difference.mean[0] - 128) < 16)
        return True


def _pixels(jpeg_base64: bytes) -> int:
    """A checksum of a piece from the middle, counted from the end: copies may differ in their metadata alone."""
    size = len(jpeg_base64) // 4 * 3 - jpeg_base64[-2:].count(b"=")
    start = size - (1 << size.bit_length() - 2)
    return crc32(
        b64decode(jpeg_base64[start // 3 * 4 : (start + _PIECE_BYTES + 3) // 3 * 4])[start % 3 :][:_PIECE_BYTES]
    )


def _thumbnail(jpeg: bytes) -> Image.Image:
    (image := Image.open(BytesIO(jpeg))).draft("L", (4 * _THUMBNAIL_PX,) * 2)
    return image.convert("L").resize((_THUMBNAIL_PX,) * 2)
