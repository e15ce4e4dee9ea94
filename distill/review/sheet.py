"""Writing a label sheet, with its page and its images beside it. None of them shows a run, a teacher or a score."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import orjson

from distill.core.errors import UsageError
from distill.core.files import json_lines, replacing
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
}


def require_free(to: Path) -> None:
    """An earlier sheet may be replaced, unless someone has written labels into it."""
    if to.suffix.lower() != ".jsonl" or to.is_dir():
        raise UsageError(f"--to takes a .jsonl file, not {to}.")
    page = to.with_suffix(".html")
    for path in (to, page):
        require_outside_runs(path, "--to")
    fields = {"item", "image", "text", "unit", "claim", "kind"}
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
            text, image = shown_text(side.text, side.kind), pictures.copy_of(side)
            line = {
                "item": unit.item,
                "image": image and str(image),
                "text": text,
                "unit": unit.unit,
                "claim": unit.claim,
            }
            lines.setdefault(unit.item, line | ({"kind": side.kind} if text and image else {}))
    shuffled = [lines[item] for item in sorted(lines)]  # an item is a hash
    with replacing(to) as file:
        file.writelines(orjson.dumps(line) + b"\n" for line in shuffled)
    data = {"lines": shuffled, "meaning": _MEANING, "images": copies.name, "file": f"{to.stem}-labels"}
    write_own_page(to.with_suffix(".html"), "label", {"name": to.stem, "data": data})
    return len(shuffled)


class _Pictures:
    """Copies of the images. A source's own may lie in an archive, and its name may give the answer away."""

    def __init__(self, runs: Sequence[Run], images: Path | None, to: Path) -> None:
        self._to, self._copies = to, dict[str, Path]()
        self._folders = [
            ImageFolder(root) for root in dict.fromkeys([images, *(run.image_root for run in runs)]) if root
        ]
        # The most that any teacher saw, and the same for every run, so that the size tells nothing.
        seen = (run.manifest.teacher.image for run in runs if run.manifest.teacher)
        self._limits = max([ImageSettings(), *seen], key=lambda limits: limits.max_pixels)

    def copy_of(self, side: Input) -> Path | None:
        if not (path := side.image_path):
            return None
        if path not in self._copies:
            with images_required():
                jpeg, digest = self._read(path, side.image_digest)
            self._copies[path] = self._to / f"{digest}.jpg"
            with replacing(self._copies[path]) as file:
                file.write(jpeg)
        return self._copies[path]

    def _read(self, path: str, digest: str | None) -> tuple[bytes, str]:
        fault = ImageFault("missing_image", f"{path}; an imported run does not know where its images are")
        for folder in self._folders:
            try:
                return folder.fitted(path, digest, self._limits)
            except ImageFault as error:
                fault = error
        raise fault
