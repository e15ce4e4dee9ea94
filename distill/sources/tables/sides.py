"""From cells of texts and paths to sides. The marks in a text tell whether a list of images is one input or several."""

from typing import NamedTuple

from distill.core.records import PerImage, per_image
from distill.images.names import names_an_image
from distill.sources.clips import Hint, drawn
from distill.sources.marks import FIRST, IMAGE, MEDIA, has_other_marks, marks, numbered, require_known, without
from distill.sources.tables.columns import SIDES
from distill.sources.tables.values import as_path, as_prose


class Side(NamedTuple):
    text: str
    path: PerImage
    hint: Hint | None = None


def listed_sides(texts: list[object], paths: list[object], instruction: object, side: int) -> list[Side]:
    """A single text goes with each image of a list, and a single image with each text, unless a text marks them all."""
    text_field, path_field = SIDES[side]
    if len(texts) > 1 and any(isinstance(item, int) for item in texts):
        raise ValueError(f"{text_field} must list texts, and lists numbers")
    texts, paths = texts or [None], paths or [None]
    is_flat = len(paths) > 1 and not any(isinstance(path, list) for path in paths)
    if is_flat and any(_marks_a_list(as_prose(text, text_field), len(paths), len(texts)) for text in texts):
        paths = [paths]
    if len(texts) > 1 and len(paths) > 1 and len(texts) != len(paths):
        raise ValueError(f"{text_field} lists {len(texts)} texts, but {path_field} lists {len(paths)} images")
    places = range(max(len(texts), len(paths)))
    return [side_of(texts[place % len(texts)], paths[place % len(paths)], instruction, side) for place in places]


def side_of(text: object, path: object, instruction: object, side: int, is_video: bool = False) -> Side:
    """A list of paths is the images of this one input."""
    text_field, path_field = SIDES[side]
    content = as_prose(text, text_field)
    if instruction and (before := as_prose(instruction, "the instruction")):
        content = f"{before} {content}" if content and not before[-1].isspace() else before + content
    if not isinstance(path, list) and not is_video and not has_other_marks(content):
        return Side(content, as_path(path, path_field))
    paths = [as_path(each, path_field) for each in (path if isinstance(path, list) else [path])]
    if len(paths) > 1 and not all(paths):
        raise ValueError(f"{path_field} lists an empty path among the images of one input")
    paths = list(filter(None, paths))
    require_known(content)
    media, is_one = marks(MEDIA, content), not isinstance(path, list)
    if (media or is_video) and (not paths or (is_one and names_an_image(paths[0]))):
        raise ValueError(
            f"its text has the mark {media[0][0] if media else '<video>'}, but it names no folder of frames"
        )
    if media or is_video:
        return Side(without(content, media), "".join(paths)) if is_one else Side(without(content, media), *drawn(paths))
    found = list(IMAGE.finditer(content)) if len(paths) > 1 else marks(IMAGE, content)
    count = numbered(content, found)[1]
    if count not in (0, len(paths)) and (len(paths) > 1 or has_other_marks(content)):
        advice = f"; name its column with --columns {path_field}=" * (not paths)
        raise ValueError(f"its text marks {count} image(s), but it has {len(paths) or 'none'}{advice}")
    return Side(content, per_image(paths) or "")


def _marks_a_list(text: str, images: int, texts: int) -> bool:
    """MMEB's one placeholder stands for each image of a list in turn, and so does the one mark of each of its texts."""
    if not has_other_marks(text):
        return False
    found = list(IMAGE.finditer(text))
    count = numbered(text, found)[1]
    is_for_each = count == 1 and (texts == images or found[0][0] == FIRST)
    return (count > 0 and not is_for_each) or bool(texts == 1 and marks(MEDIA, text))
