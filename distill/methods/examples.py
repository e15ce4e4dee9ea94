"""A source's pairs as these methods need them: texts and an image. Part of them is held out."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from distill.core.errors import UsageError, log
from distill.core.ids import digest
from distill.encoders.stored import Picture
from distill.images.fitting import ImageFault
from distill.images.folder import ImageFolder
from distill.methods.settings import MethodSettings
from distill.sources.inputs import sides_of
from distill.sources.pairs import read_pairs
from distill.sources.source import Source


class Example(NamedTuple):
    query: str
    """The query's text. Either text may be empty."""
    candidate: str
    picture: Picture | None

    @property
    def caption(self) -> str:
        return self.candidate or self.query


def read_examples(source: Source, with_images: bool) -> list[Example]:
    """Each distinct one once. Rows that cannot be read, or that hold no text, are counted in a warning."""
    images, pictures = ImageFolder(source.image_root), dict[str, Picture]()
    examples, faults, first = dict[Example, None](), Counter[str](), ""
    for pair in read_pairs(source, None, 0):
        qry, pos = sides_of(pair)
        path = (qry.image_path or pos.image_path or "") if with_images else ""
        try:
            if fault := qry.fault or pos.fault:
                raise ImageFault(fault.reason, fault.detail)
            if not (qry.shown_text or pos.shown_text) or (with_images and not path):
                raise ImageFault("bad_row", "it needs a text and an image" if with_images else "it has no text")
            if path and path not in pictures:
                pictures[path] = Picture(path, images.fitted(path)[1])
            examples[Example(qry.shown_text, pos.shown_text, pictures.get(path))] = None
        except ImageFault as error:
            faults[error.reason] += 1
            first = first or f"row {pair.row} of {pair.subset}: {error.about(path).detail}"
    if not examples:
        raise UsageError(f"No row of the source can be used. The first is {first}.")
    if faults:
        log.warning("%d row(s) are left out (%s). The first is %s.", faults.total(), ", ".join(faults), first)
    return list(examples)


def split(
    examples: Sequence[Example], settings: MethodSettings, group: Callable[[Example], str]
) -> tuple[list[Example], list[Example]]:
    """(training, held out). A group stays on one side. The seed has no part in it, so all runs hold out the same."""
    groups = sorted(set(map(group, examples)), key=lambda name: digest("held out", name))
    count = min(settings.held_out, len(groups) // 10)
    held_out, training = set(groups[:count]), set(groups[count:][: settings.limit])
    if len(training) < settings.batch_size:
        raise UsageError(
            f"A batch takes {settings.batch_size} examples, and training has {len(training)}. Lower --batch-size."
        )
    return [each for each in examples if group(each) in training], [
        each for each in examples if group(each) in held_out
    ]


def by_image(example: Example) -> str:
    return example.picture.digest if example.picture else example.caption
