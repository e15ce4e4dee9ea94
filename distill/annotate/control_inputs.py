"""Inputs to test a server with, before any has succeeded in this run: those of earlier runs, and two stock ones."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from io import BytesIO
from typing import Any

from PIL import Image, ImageDraw
from pybase64 import b64encode

from distill.annotate.job import Job
from distill.hashing import digest_bytes
from distill.sources.images import ImageFault, ImageFolder
from distill.sources.pixels import ImageSettings, as_jpeg
from distill.sources.texts import shown_text
from distill.store.listing import ROLES

_OF_EACH_KIND = 12
_LOOKED_AT = 32  # of each batch of records
_STOCK_TEXT = "A red house with a dark roof stands on a green hill under the sun."


class EarlierSuccesses:
    def __init__(self, has_succeeded: Callable[[str, str, str], bool]) -> None:
        """`has_succeeded` takes an input's kind, id and text."""
        self._has_succeeded = has_succeeded
        self._found: defaultdict[str, dict[str, dict[str, Any]]] = defaultdict(dict)

    def learn(self, records: Sequence[dict[str, Any]]) -> None:
        for record in records[:: 1 + len(records) // _LOOKED_AT]:
            for role in ROLES:
                side = record[role]
                kind, input_id, text, found = side["kind"], side["id"], side["text"], self._found[side["kind"]]
                if input_id and len(found) < _OF_EACH_KIND and self._has_succeeded(kind, input_id, text):
                    found[input_id] = side

    def take(self, images: ImageFolder, limits: ImageSettings) -> list[Job]:
        """Only the first call has any."""
        jobs = []
        while self._found:
            for side in self._found.popitem()[1].values():
                with suppress(ImageFault):
                    data = images.read(side["image_path"]) if side["image_path"] else None
                    if not data or digest_bytes(data) == side["image_digest"]:
                        jpeg = data and b64encode(as_jpeg(data, limits))
                        kind, text = side["kind"], side["text"]
                        jobs.append(Job(side["id"], kind, text, shown_text(text, kind), jpeg))
        return jobs


def stock_jobs() -> list[Job]:
    """Any sound teacher can answer these."""
    return [Job("stock", "text", _STOCK_TEXT, _STOCK_TEXT, None), Job("stock", "image", "", "", _stock_picture())]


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
