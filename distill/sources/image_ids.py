"""Paths that name no image file: a folder of frames, an id of the corpus, or a file's name without its suffix."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from distill.core.records import PerImage, per_image
from distill.images.folder import ImageFolder, is_in_table
from distill.images.names import IMAGE_SUFFIXES, names_an_image, natural_order
from distill.sources.clips import Hint, drawn
from distill.sources.tables.rows import Row

_COCO_DIGITS = 12
# A group is tried only if those before it find nothing, since each try is a call to the file system.
_SUFFIXES = (IMAGE_SUFFIXES[:4], IMAGE_SUFFIXES[4:], (".JPG", ".JPEG", ".PNG"))


class ImageIds:
    def __init__(self, root: Path, in_corpus: Callable[[str], PerImage | None]) -> None:
        self._images, self._in_corpus = ImageFolder(root), in_corpus
        self._of = lru_cache(maxsize=4096)(self._look_up)

    def in_row(self, row: Row) -> Row:
        """With the paths of files. What is not found stays, and is a missing image later."""
        if _is_plain(row.qry_image_path) and _is_plain(row.pos_image_path) and not row.negatives:
            return row
        known = Row(row.subset, kept=row.kept)
        try:
            query, of_query = self._found(row.qry_image_path)
            known = row._replace(qry_image_path=query)  # from here on, a fault is the candidate's
            positive, of_positive = self._found(row.pos_image_path)
            negatives = row.negatives and tuple((text, self._found(path)[0]) for text, path in row.negatives)
        except ValueError as error:
            return known._replace(pos_image_path="", fault=str(error))
        hints = of_query or row.hints[0], of_positive or row.hints[1]
        return known._replace(pos_image_path=positive, hints=hints, negatives=negatives)

    def _found(self, path: PerImage) -> tuple[PerImage, Hint | None]:
        if _is_plain(path):
            return path, None
        if isinstance(path, str):
            return self._of(path)
        return per_image(each if _is_plain(each) else self._file(each) for each in path) or "", None

    def _look_up(self, path: str) -> tuple[PerImage, Hint | None]:
        if (named := self._in_corpus(path)) and _is_plain(named):
            return named, None
        path = named if named and isinstance(named, str) else path
        frames = [name for name in self._images.names_in(path) or () if names_an_image(name) and name[0] != "."]
        if frames:
            return drawn([f"{path.rstrip('/')}/{name}" for name in sorted(frames, key=natural_order)])
        return self._file(path), None

    def _file(self, name: str) -> str:
        stems = (name, name.zfill(_COCO_DIGITS)) if name.isdecimal() else (name,)
        for names in ([name], *([stem + suffix for suffix in group] for stem in stems for group in _SUFFIXES)):
            found = list(filter(self._images.has, names))
            if len(found) > 1:
                raise ValueError(f"{name} could be {' or '.join(found)}; give its suffix")
            if found:
                return found[0]
        return name


def _is_plain(path: PerImage) -> bool:
    if isinstance(path, tuple):
        return all(map(_is_plain, path))
    return not path or names_an_image(path) or is_in_table(path)
