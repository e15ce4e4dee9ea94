"""A source's pairs as these methods need them: texts and an image. Part of them is held out."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from distill.core.errors import UsageError, log
from distill.core.ids import digest, digest_bytes
from distill.core.records import each_image
from distill.encoders.stored import Picture
from distill.images.fitting import ImageFault
from distill.images.folder import ImageFolder
from distill.methods.settings import MethodSettings
from distill.metrics.estimates import linked
from distill.sources.inputs import sides_of
from distill.sources.pairs import read_pairs
from distill.sources.source import Source
from distill.training.seen import Keys, keys_of, read_seen


class Example(NamedTuple):
    query: str
    """The query's text. Either text may be empty."""
    candidate: str
    picture: Picture | None

    @property
    def caption(self) -> str:
        return self.candidate or self.query


def read_examples(source: Source, pictures_are: Literal["needed", "optional"]) -> list[Example]:
    """Each distinct one once. Rows that cannot be read, or that hold no text, are counted in a warning.

    An optional picture is not shown to a model. It only says which captions belong together.
    """
    with_images = pictures_are == "needed"
    images, pictures = ImageFolder(source.image_root), dict[str, Picture]()
    examples, faults, first = dict[Example, None](), Counter[str](), ""
    for pair in read_pairs(source, None, 0):
        qry, pos = sides_of(pair)
        path, *others = each_image(qry.image_path or pos.image_path) or [""]
        try:
            if fault := qry.fault or pos.fault:
                raise ImageFault(fault.reason, fault.detail)
            if others:
                raise ImageFault("bad_row", "a side has several images, and these methods take one")
            if not (qry.shown_text or pos.shown_text) or (with_images and not path):
                raise ImageFault("bad_row", "it needs a text and an image" if with_images else "it has no text")
            if path and path not in pictures:
                pictures[path] = Picture(path, images.fitted(path)[1] if with_images else _identity(images, path))
            examples[Example(qry.shown_text, pos.shown_text, pictures.get(path))] = None
        except ImageFault as error:
            faults[error.reason] += 1
            first = first or f"row {pair.row} of {pair.subset}: {error.of(path)}"
    if not examples:
        raise UsageError(f"No row of the source can be used. The first is {first}.")
    if faults:
        log.warning("%d row(s) are left out (%s). The first is %s.", faults.total(), ", ".join(faults), first)
    return list(examples)


def _identity(images: ImageFolder, path: str) -> str:
    try:
        return digest_bytes(images.read(path))
    except (ImageFault, UsageError):
        return path


def split(
    examples: Sequence[Example], settings: MethodSettings, seen: Keys | None = None
) -> tuple[list[Example], list[Example]]:
    """(training, held out). An image stays on one side. The seed has no part in it, so all runs hold out the same.

    No caption is held out that an earlier stage has `seen`.
    """
    groups = sorted(set(map(by_image, examples)), key=lambda name: digest("held out", name))
    eligible = set(map(by_image, new := unseen(examples, seen)))
    held_out = set([group for group in groups if group in eligible][: min(settings.held_out, len(groups) // 10)])
    trained = set([group for group in groups if group not in held_out][: settings.limit])
    if len(trained) < settings.batch_size:
        raise UsageError(
            f"A batch takes {settings.batch_size} examples, and training has {len(trained)}. Lower --batch-size."
        )
    return [each for each in examples if by_image(each) in trained], [
        each for each in new if by_image(each) in held_out
    ]


def caption_keys(examples: Iterable[Example]) -> Keys:
    return keys_of(digest("caption", each.caption) for each in examples)


def warn_of_seen(model: Path, examples: Sequence[Example]) -> None:
    if count := len(examples) - len(unseen(examples, read_seen(model) if model.is_dir() else None)):
        log.warning("%s was trained on %d of these %d captions, which may flatter it.", model, count, len(examples))


def unseen(examples: Sequence[Example], seen: Keys | None) -> list[Example]:
    return list(examples if seen is None else compress(examples, ~np.isin(caption_keys(examples), seen)))


def by_image(example: Example) -> str:
    return example.picture.digest if example.picture else example.caption


def groups_of(examples: Sequence[Example]) -> list[int]:
    """Those that share an image or a text are not independent."""
    return linked((by_image(each), each.caption, each.query or each.caption) for each in examples)
