"""What a gallery shows of a pair: its pictures, and its targets with their spans and tokens told apart."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from io import BytesIO
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import regex
from PIL import Image

from distill.core.errors import DistillError
from distill.core.records import Pair
from distill.core.teacher_settings import ImageSettings
from distill.images.fitting import ImageFault
from distill.images.folder import ImageFolder
from distill.store.run import ResolvedInput, Run
from distill.targets.organization import Order, arranged, semantic
from distill.targets.readout import span
from distill.targets.variants import ORGANIZATIONS, READOUTS, split_variant, targets

GALLERY_PAIRS = 120

THUMBNAIL_PX = 320
_FEW = 4  # images of one input. More are shown smaller.
_SPAN_CHARS = 1500  # the default checks allow 1,000


class Picture(NamedTuple):
    url: str | None
    why_not: str = ""


class Piece(NamedTuple):
    text: str
    unit: int
    """The schema index of the span that it is part of, or of the token that it is."""
    kind: str
    """span, read or unread"""


def stratum_size(groups: Iterable[str]) -> int:
    return max(2, GALLERY_PAIRS // max(1, len(set(groups))))


def pictures(pairs: Iterable[Pair], roots: Iterable[str | Path | None], size: int = THUMBNAIL_PX) -> dict[str, Picture]:
    """By path, each from the first root that has it as the teacher saw it."""
    folders = [ImageFolder(Path(root)) for root in dict.fromkeys(roots) if root]
    found: dict[str, Picture] = {}
    for _, same in groupby(sorted(pairs, key=lambda pair: (pair.subset, pair.row)), lambda pair: pair.subset):
        for side in (side for pair in same for side in pair.sides):
            for path, digest in (image for image in side.images if image[0] not in found):
                found[path] = Picture(None, "no image folder")
                for folder in folders:
                    found[path] = _picture(folder, path, digest, size // 2 if len(side.images) > _FEW else size)
                    if found[path].url:
                        break
        for folder in folders:
            folder.forget_archives()
    return found


def _picture(folder: ImageFolder, path: str, digest: str | None, size: int) -> Picture:
    try:
        image = Image.open(BytesIO(folder.fitted(path, digest, ImageSettings(max_pixels=4 * size**2))[0]))
        image.thumbnail((size, size))
        buffer = BytesIO()
        image.save(buffer, "WEBP", quality=72)
    except ImageFault as fault:
        return Picture(None, fault.reason.replace("changed_image", "changed since the run").replace("_", " "))
    except (DistillError, OSError, ValueError):  # a report is still worth having without its pictures
        return Picture(None, "unreadable image")
    return Picture(f"data:image/webp;base64,{b64encode(buffer.getvalue()).decode()}")


def shown_variants(run: Run) -> list[str]:
    return [f"{name}-{readout}" for name in ORGANIZATIONS for readout in _readouts(run)]


def marked_targets(run: Run, pair: Pair, side: ResolvedInput) -> dict[str, list[Piece]]:
    """The six variants of one input, made as a build makes them."""
    schema, marked = run.manifest.unit_schema, {}
    spans = list(map(span, schema.labels, side.units))
    if max(map(len, spans)) > _SPAN_CHARS:
        return {}
    orders = {"semantic": semantic(len(spans)), "mixed": run.options.mixed_order(len(spans), pair.id, side.input.id)}
    for organization, order in orders.items():
        ordered = [arranged(spans, order)]
        made = targets(ordered, _readouts(run), schema, run.tokenizer, run.options.trailing_keeps_tokens)
        for readout, (target,) in made.items():
            name = f"{organization}-{readout}"
            marked[name] = list(_pieces(target.text, order, schema.tokens, split_variant(name).read_tokens(schema)))
    return marked


def _readouts(run: Run) -> list[str]:
    return [readout for readout in READOUTS if run.tokenizer or readout != "distributed"]


def _pieces(text: str, order: Order, tokens: tuple[str, ...], read: tuple[str, ...]) -> Iterator[Piece]:
    line = 0
    for part in filter(None, regex.split(f"(\n|{'|'.join(map(regex.escape, tokens))})", text)):
        if part in tokens:
            yield Piece(part, tokens.index(part), "read" if part in read else "unread")
        else:
            yield Piece(part, order[line], "span")
            line += part == "\n"
