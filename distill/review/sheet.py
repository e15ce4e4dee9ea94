"""Writing a label sheet, with its page and its images beside it. None of them shows a run, a teacher or a score."""

import math
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import orjson
from PIL import Image, ImageDraw

from distill.core.errors import UsageError
from distill.core.files import json_lines, replacing
from distill.core.ids import digest_bytes
from distill.core.records import Input
from distill.core.teacher_settings import ImageSettings
from distill.images.fitting import ImageFault
from distill.images.folder import ImageFolder, images_required
from distill.labels.store import Sample
from distill.review.pages import is_ours, write_own_page
from distill.sources.texts import shown_text
from distill.store.folder import require_outside_runs
from distill.store.run import Run

_MEANING = {
    "image": "True if the picture shows all of it.",
    "text": "True if the text states it, or asks for it. A colour, setting or object that it does not give is false.",
    "image_text": "True if the picture and the text together bear out all of it.",
    "change": "True if it holds once the picture is changed: with what the change adds, without what it removes.",
    "question": "True if it holds of the picture, of the question, or of its right answer. A wrong answer is false.",
    "classify": "True if the picture and any text bear out all of it, the class that it names included.",
    "locate": "True if it holds of the thing that the text names, as the picture shows it, or of its place there.",
    "page": "True if the page shows or says all of it.",
    "images": "True if the pictures and any text together bear out all of it.",
    "clip": "True if the video bears out all of it. The pictures are its frames, in order.",
    "label": "True if it repeats the label, or says what its words mean. A scene or a look that is added is false.",
}


def require_free(to: Path) -> None:
    """An earlier sheet may be replaced, unless someone has written labels into it."""
    if to.suffix.lower() != ".jsonl" or to.is_dir():
        raise UsageError(f"--to takes a .jsonl file, not {to}.")
    page = to.with_suffix(".html")
    for path in (to, page):
        require_outside_runs(path, "--to")
    fields = {"item", "image", "text", "unit", "claim", "kind", "images"}
    lines = (line for _, line in json_lines(to)) if to.exists() else ()
    if not all(isinstance(line, dict) and "item" in line and line.keys() <= fields for line in lines):
        raise UsageError(f"{to} holds labels, or is no sheet, and would be replaced. Choose another --to.")
    if page.exists() and not is_ours(page, "label"):
        raise UsageError(f"The sheet's page would replace {page}. Choose another --to.")


def write_sheet(
    to: Path, runs: Sequence[Run], samples: Sequence[tuple[Sample, Mapping[str, Input]]], images: Path | None
) -> int:
    """Returns the number of its lines."""
    copies = to.absolute().with_suffix(".images")
    lines: dict[str, dict[str, Any]] = {}
    pictures = _Pictures(runs, images, copies)
    for sample, inputs in samples:
        for unit in sample.drawn:
            side = inputs[unit.subject]
            text, paths = shown_text(side.text, side.kind), pictures.copies_of(side)
            image = paths[0] if paths else None
            line: dict[str, Any] = {
                "item": unit.item,
                "image": image,
                "text": text,
                "unit": unit.unit,
                "claim": unit.claim,
            }
            line |= {"kind": side.kind} if side.kind not in ("image", "text") else {}
            lines.setdefault(unit.item, line | ({"images": paths[1:]} if len(paths) > 1 else {}))
    shuffled = [lines[item] for item in sorted(lines)]  # an item is a hash
    with replacing(to) as file:
        file.writelines(orjson.dumps(line) + b"\n" for line in shuffled)
    data = {"lines": shuffled, "meaning": _MEANING, "images": copies.name, "file": f"{to.stem}-labels"}
    write_own_page(to.with_suffix(".html"), "label", {"name": to.stem, "data": data})
    return len(shuffled)


class _Pictures:
    """Copies of the images. A source's own may lie in an archive, and its name may give the answer away."""

    def __init__(self, runs: Sequence[Run], images: Path | None, to: Path) -> None:
        self._to, self._copies = to, dict[object, list[str]]()
        self._folders = [
            ImageFolder(root) for root in dict.fromkeys([images, *(run.image_root for run in runs)]) if root
        ]
        # The most that any teacher saw, and the same for every run, so that the size tells nothing.
        seen = (run.manifest.teacher.image for run in runs if run.manifest.teacher)
        self._limits = max([ImageSettings(), *seen], key=lambda limits: limits.max_pixels)

    def copies_of(self, side: Input) -> list[str]:
        """Several images are led by one picture that shows them all, for a labeller that opens only one."""
        if (key := (side.image_path, side.kind)) not in self._copies:
            limits = self._limits.for_each(len(side.images) or 1, side.kind)
            with images_required():
                jpegs = [self._read(*image, limits) for image in side.images]
            self._copies[key] = [self._written(jpeg) for jpeg in ([_side_by_side(jpegs)] if jpegs[1:] else []) + jpegs]
        return self._copies[key]

    def _written(self, jpeg: bytes) -> str:
        with replacing(path := self._to / f"{digest_bytes(jpeg)}.jpg") as file:
            file.write(jpeg)
        return str(path)

    def _read(self, path: str, digest: str | None, limits: ImageSettings) -> bytes:
        fault = ImageFault("missing_image", f"{path}; an imported run does not know where its images are")
        for folder in self._folders:
            try:
                return folder.fitted(path, digest, limits)[0]
            except ImageFault as error:
                fault = error
        raise fault


def _side_by_side(jpegs: Sequence[bytes]) -> bytes:
    """In rows, each under its number."""
    images = [Image.open(BytesIO(jpeg)) for jpeg in jpegs]
    across, width = math.ceil(math.sqrt(len(images))), max(image.width for image in images)
    title = max(16, width // 16)
    width, height = width + title // 2, max(image.height for image in images) + 3 * title // 2
    sheet = Image.new("RGB", (across * width, math.ceil(len(images) / across) * height), "white")
    for at, image in enumerate(images):
        left, top = at % across * width, at // across * height
        ImageDraw.Draw(sheet).text((left, top), str(at + 1), "black", font_size=title)
        sheet.paste(image, (left, top + 5 * title // 4))
    sheet.save(file := BytesIO(), "JPEG", quality=92)
    return file.getvalue()
