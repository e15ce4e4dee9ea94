"""Jobs, which the feeder hands to the asker, and the jobs that serve as control inputs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from io import BytesIO
from typing import NamedTuple

from PIL import Image, ImageDraw
from pybase64 import b64encode

from distill.core.records import Input, Pair, PerImage
from distill.images.fitter import Fitter
from distill.images.fitting import ImageFault
from distill.sources.texts import shown_text
from distill.store.history import History

_OF_EACH_KIND = 12
_STOCK_TEXT = "A red house with a dark roof stands on a green hill under the sun."


class Job(NamedTuple):
    """One input that needs the teacher."""

    input_id: str
    kind: str
    text: str
    shown_text: str
    jpegs_base64: tuple[bytes, ...]
    round: int = 0
    history: History | None = None
    """None for an input that was never asked."""
    is_usable: bool = False
    """Then only `--verify` has work for it."""
    subject: str = ""
    """With `--verify`: the id that its scores are stored under."""
    raw_scores: Mapping[str, float] = {}
    image_path: PerImage | None = None


class EarlierSuccesses:
    """A few inputs that succeeded in an earlier run, to test a server with before any has in this one."""

    def __init__(self, has_succeeded: Callable[[Input], bool]) -> None:
        self._has_succeeded = has_succeeded
        self._by_kind: defaultdict[str, dict[str, Input]] = defaultdict(dict)

    def learn(self, pairs: Iterable[Pair]) -> None:
        for side in (side for pair in pairs for side in pair.sides):
            if side.id and len(found := self._by_kind[side.kind]) < _OF_EACH_KIND and self._has_succeeded(side):
                found[side.id] = side

    def take(self, fitter: Fitter) -> list[Job]:
        """Only the first call returns any."""
        jobs = []
        while self._by_kind:
            for input_id, side in self._by_kind.popitem()[1].items():
                with suppress(ImageFault):
                    jpegs = fitter.begin(side.image_path, side.kind, side.image_digest).base64()
                    jobs.append(Job(input_id, side.kind, side.text, shown_text(side.text, side.kind), jpegs))
        return jobs


def stock_jobs() -> list[Job]:
    """Any sound teacher can answer these."""
    return [Job("stock", "text", _STOCK_TEXT, _STOCK_TEXT, ()), Job("stock", "image", "", "", (_stock_picture(),))]


def _stock_picture() -> bytes:
    """Of a real input's size, since a server may fail on those alone."""
    picture, file = Image.new("RGB", (640, 480), "skyblue"), BytesIO()
    draw = ImageDraw.Draw(picture)
    draw.ellipse((480, 40, 570, 130), "gold")
    draw.ellipse((-200, 320, 840, 760), "green")
    draw.rectangle((220, 220, 400, 350), "firebrick")
    draw.polygon([(200, 220), (310, 130), (420, 220)], "dimgray")
    picture.save(file, "JPEG")
    return b64encode(file.getvalue())
