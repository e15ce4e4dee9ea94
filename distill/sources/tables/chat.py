"""Chat rows, as ShareGPT and OpenAI write them: a user's turn is a query, and the answer to it is its positive."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from distill.images.names import names_an_image
from distill.sources.marks import IMAGE, MEDIA, marks, numbered, without
from distill.sources.tables.findings import Findings

_ROLES = {"user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant", "model": "assistant"}
_PLACES = ("image_url", "video_url", "audio_url", "image", "video", "audio", "url", "path", "value")
_MEDIA = ("image", "video", "audio")


class Turn(NamedTuple):
    role: str
    text: str
    images: list[object]
    video: object = None
    """A folder, a list of frames, or a file of video or sound, which is refused later."""
    is_learnt: bool = True

    @property
    def has_media(self) -> bool:
        return bool(self.images or self.video)


def exchanges(values: Mapping[str, Any], findings: Findings) -> list[tuple[Turn, Turn]]:
    """Each query with its positive. A query with no image is about the user's latest ones."""
    turns = values["turns"]
    if isinstance(turns, list) and (chosen := values.get("chosen")):  # for DPO. The rejected answer is no positive.
        answer = _listed(chosen)[-1]
        turns = [*turns, answer if isinstance(answer, dict) else {"role": "assistant", "content": answer}]
    read = _dialogue(turns, values.get("turn_image_path"), values.get("videos"), values.get("audios"))
    if positives := values.get("pos_turns"):
        return [(_whole(read), positive) for positive in _positives(positives, values)]
    latest, found = Turn("", "", []), []
    for turn, following in pairwise(read):
        if turn.role == "user":
            latest = turn if turn.has_media else latest
            if not turn.has_media and latest.has_media and any(not mark["number"] for mark in marks(IMAGE, turn.text)):
                raise ValueError("it has more marks such as <image> than images")
            if following.role == "assistant" and following.is_learnt:
                found.append((latest._replace(text=turn.text), following))
    if not found:
        raise ValueError("no turn of a user is followed by an answer that is to be learnt")
    if 2 * len(found) < len(read):
        findings.warn("Only a user's turn and the answer right after it are used: no system turn, and no tool's.")
    return found


def _positives(dialogues: object, values: Mapping[str, Any]) -> Iterator[Turn]:
    """ms-swift's: a list of dialogues, and for each of them a list of images."""
    for at, turns in enumerate(_listed(dialogues)):
        media = (_listed(values.get(field))[at : at + 1] for field in ("pos_turn_image_path", "pos_videos"))
        yield _whole(_dialogue(turns, *(next(iter(own), None) for own in media)))


def _whole(turns: list[Turn]) -> Turn:
    """A dialogue that is one input."""
    if len(said := [turn for turn in turns if turn.role]) != 1:
        raise ValueError(f"with positive_messages each side must be one turn, and one has {len(said)}")
    return said[0]


def _dialogue(turns: object, images: object, videos: object = None, audios: object = None) -> list[Turn]:
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise ValueError(f"the dialogue must be a list of turns, and is {turns!r:.40}")
    unplaced = {"image": _listed(images), "video": _listed(videos), "audio": _listed(audios)}
    if unplaced["video"] and all(isinstance(each, str) and names_an_image(each) for each in unplaced["video"]):
        unplaced["video"] = [unplaced["video"]]
    if not unplaced["video"]:  # --columns has named the videos' column as that of the images
        unplaced["video"] = unplaced["image"]
    # Numbers count through the whole dialogue if they name each of its images, and otherwise start anew in each turn.
    numbers = {int(mark["number"] or 0) for turn in turns for mark in IMAGE.finditer(str(_content(turn)))}
    by_number = list(unplaced["image"]) if numbers == set(range(1, len(unplaced["image"]) + 1)) else []
    del unplaced["image"][: len(by_number)]
    read = [_turn(turn, unplaced, by_number) for turn in turns]
    image, *others = unplaced.values()
    left = [*image, *(each for other in others if other is not image for each in other)]
    if len(left) > (0 if any(turn.has_media for turn in read) else 1):
        raise ValueError("it has more images than marks such as <image>, so it is unclear where they belong")
    first = next((at for at, turn in enumerate(read) if turn.role == "user"), None)
    if left and first is not None:
        read[first] = read[first]._replace(images=image, video=None if image else left[0])
    return read


def _turn(turn: dict[str, Any], unplaced: Mapping[str, list[object]], by_number: list[object]) -> Turn:
    """Each mark takes the next of the `unplaced` images or videos."""
    role = _ROLES.get(str(turn.get("role") or turn.get("from")).strip().lower(), "")
    beside = [{"image": image} for image in _listed(turn.get("images"))]  # as Ollama takes them
    parts = list(_parts([*beside, *_listed(_content(turn))]))
    images, videos = ([each for what, each in parts if what in kinds] for kinds in (("image",), _MEDIA[1:]))
    text = "\n".join(str(each) for what, each in parts if what == "text" and each)
    if len(images) > 1 and not IMAGE.search(text):
        text = "\n".join("<image>" if what == "image" else str(each) for what, each in parts if each)
    marked, count = numbered(text, list(IMAGE.finditer(text)))
    if by_number and not images:
        images = [by_number[at - 1] for at in sorted({int(mark["number"]) for mark in IMAGE.finditer(text)})]
    images += [unplaced["image"].pop(0) for _ in range(min(count - len(images), len(unplaced["image"])))]
    text = marked if images else text
    found = list(MEDIA.finditer(text)) if unplaced["video"] and not images else marks(MEDIA, text)
    videos += [unplaced[mark["what"]].pop(0) for mark in found if unplaced[mark["what"]]]
    text = without(text, found) if videos else text
    if len(videos) + bool(images) > 1:
        raise ValueError("a turn has a video or a sound beside another, or beside images, and an input cannot")
    return Turn(role, text, images, next(iter(videos), None), 0 not in (turn.get("weight"), turn.get("loss")))


def _content(turn: Mapping[str, Any]) -> object:
    return turn.get("content") or turn.get("value") or ""


def _parts(content: list[Any]) -> Iterator[tuple[str, object]]:
    """What each part is, and its text or place. A part that only says "image" is a mark."""
    for part in content:
        if not isinstance(part, dict):
            yield "text", str(part)
            continue
        kind = str(part.get("type") or next((what for what in _MEDIA if part.get(what)), "text"))
        if what := next((what for what in _MEDIA if what in kind), None):
            place = next(filter(None, map(part.get, _PLACES)), None)
            place = place.get("url") if isinstance(place, dict) else place
            if isinstance(place, str) and place.startswith("data:"):
                raise ValueError(f"its {what} is a data: URL; save it as a file, and give its path")
            if isinstance(place, str | list):
                yield what, place.removeprefix("file://") if isinstance(place, str) else place
            else:
                yield "text", f"<{what}>"
        elif "text" in kind:
            yield "text", str(part.get("text") or part.get("value") or "")
        else:
            raise ValueError(f"a turn has a part of type {kind!r:.40}, and only texts and images can be read")


def _listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, list) else [value] if value else []
