"""Chat rows, as ShareGPT and OpenAI write them: a user's turn is a query, and the answer to it is its positive."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from distill.sources.tables.findings import Findings

_ROLES = {"user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant", "model": "assistant"}
_MARK = re.compile(r"<image>|<\|image_\d+\|>")
_PLACEHOLDER = "<|image_1|>"  # MMEB's


class _Turn(NamedTuple):
    role: str
    text: str
    image: object


def exchanges(turns: object, images: object, findings: Findings) -> list[tuple[tuple[str, object], tuple[str, object]]]:
    """(text, image) of each query and its positive. A query with no image is about the user's latest one."""
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise ValueError(f"the dialogue must be a list of turns, and is {turns!r:.40}")
    unplaced = list(images) if isinstance(images, list) else [images] if images else []
    read = [_turn(turn, unplaced) for turn in turns]
    if len(unplaced) > (0 if any(turn.image for turn in read) else 1):
        raise ValueError("it has more images than marks such as <image>, so it is unclear where they belong")
    latest, found = next(iter(unplaced), None), []
    for turn, following in pairwise(read):
        if turn.role == "user":
            latest = turn.image or latest
            if not latest and _MARK.search(turn.text):
                raise ValueError("it marks an image, but has none; name its column with --columns qry_image_path=")
            if following.role == "assistant":
                found.append(((turn.text, latest), (following.text, following.image)))
    if not found:
        raise ValueError("no turn of a user is followed by an answer")
    if 2 * len(found) < len(read):
        findings.warn("Only a user's turn and the answer right after it are used: no system turn, and no tool's.")
    return found


def _turn(turn: dict[str, Any], unplaced: list[object]) -> _Turn:
    """Each mark takes the next of the `unplaced` images."""
    role = _ROLES.get(str(turn.get("role") or turn.get("from")).strip().lower(), "")
    content = turn.get("content") or turn.get("value") or ""
    parts = list(_parts(content if isinstance(content, list) else [content]))
    text = "\n".join(text for text, _ in parts if text)
    images = [image for _, image in parts if image]
    marks = len(_MARK.findall(text)) - len(images)
    images += [unplaced.pop(0) for _ in range(min(marks, len(unplaced)))]
    if len(images) > 1:
        raise ValueError(f"a turn has {len(images)} images, and an input can have one")
    return _Turn(role, _MARK.sub(_PLACEHOLDER, text) if images else text, next(iter(images), None))


def _parts(content: list[Any]) -> Iterator[tuple[str, object]]:
    for part in content:
        if not isinstance(part, dict):
            yield str(part), None
        elif "image" in (kind := str(part.get("type") or ("image" if part.get("image") else "text"))):
            place = next(filter(None, map(part.get, ("image_url", "image", "url", "path"))), None)
            place = place.get("url") if isinstance(place, dict) else place
            if isinstance(place, str) and place.startswith("data:"):
                raise ValueError("its image is a data: URL; save it as a file, and give its path")
            yield ("", place.removeprefix("file://")) if isinstance(place, str) else ("<image>", None)
        elif "text" in kind:
            yield str(part.get("text") or ""), None
        else:
            raise ValueError(f"a turn has a part of type {kind!r:.40}, and only texts and images can be read")
