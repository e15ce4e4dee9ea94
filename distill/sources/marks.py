"""The marks by which a text says where its images belong, and what becomes of them."""

from itertools import count

import regex

PLACEHOLDER = "<|image_{}|>"  # MMEB's
FIRST = PLACEHOLDER.format(1)
IMAGE = regex.compile(
    r"<\|image_(?P<number>\d{1,4})\|>|<image[ _-]?(?P<number>\d{1,4})>"
    r"|\(<image>\./</image>\)|<\|vision_start\|><\|image_pad\|><\|vision_end\|>"  # MiniCPM's and Qwen's
    r"|<image>|<IMAGE>|<ImageHere>|<start_of_image>|<\|image\|>|<\|image_pad\|>"
)
MEDIA = regex.compile(r"<(?P<what>video|audio)>|<\|(?P<what>video|audio)_\d+\|>")

# Data-Juicer's, Qwen-VL's, and those that ms-swift fills in from another column.
_UNKNOWN = regex.compile(r"(?P<mark><\|?__dj__\w{1,20}\|?>|<[Ii]mg>[^<>]{1,500}</[Ii]mg>|<ref-object>|<bbox>)")
# Each model has marks of its own. A tag named after a medium is one if it stands where marks do: first, last or
# beside a known one, which is a NUL here. So "pull <image_name> first" is text.
_MEDIUM = r"(?:[a-z]{1,9}_){0,3}(?:image|img|video|audio|sound|speech|vision|media)"
_TAG = rf"(?P<mark><\|?/?{_MEDIUM}(?:pad)?(?:_[a-z]{{1,12}}){{0,3}}\|?>)"
_LIKE_A_MARK = regex.compile(
    rf"(?:\A|\0){_TAG}|{_TAG}\0|[.!?\n] ?(?:{_TAG}){{1,4}}\Z|(?P<mark><{_MEDIUM}[ _-]?\d{{1,4}}>)", regex.IGNORECASE
)
_ENCLOSED = regex.compile(r"<(\w{1,40})>[^<\0]++</\1>")  # markup, such as an answer's <image_description>
_IN_A_SENTENCE = regex.compile(r"(?r)[^\s.!?:][ (\"'`]{1,2}")  # what stands before a tag
_GOES_ON = regex.compile(r"[)\"'`]?(?: [^\s\p{Lu}]|,)")
_PLACEHOLDER = regex.compile(r"[ \t]*<\|image_(\d+)\|>\s*")
_RUN = regex.compile(f"(?:{_PLACEHOLDER.pattern})+")
_PREDICATE = regex.compile(r"(?:shows|depicts|contains|features|displays|has|needs|should|is an?|is the)\b")
_NAMES_A_PICTURE = regex.compile(r"\b(?:image|picture|photo|photograph)s?[:,]?$", regex.IGNORECASE)


def has_other_marks(text: str) -> bool:
    """A quick way past most texts, and past MMEB's."""
    return text.count("<") > (FIRST in text)


def marks(pattern: regex.Pattern[str], text: str) -> list[regex.Match[str]]:
    """Without the tags that the text only speaks of."""
    return [found for found in pattern.finditer(text) if not _is_spoken_of(found[0], text, *found.span())]


def _is_spoken_of(tag: str, text: str, start: int, end: int) -> bool:
    """As in "the <video> element of HTML". A tag that has a number or is repeated is a mark."""
    if tag == "<|image_pad|>":  # a token that users' texts may hold, unless it stands where VLM2Vec puts it
        return start > 0 or text[end : end + 1] != "\n"
    if tag.rstrip("|>")[-1].isdecimal() or text.endswith(f"{tag} ", 0, start) or text.startswith(f" {tag}", end):
        return False
    return bool(_IN_A_SENTENCE.match(text, 0, start) and _GOES_ON.match(text, end))


def require_known(text: str) -> None:
    rest = _ENCLOSED.sub("words", MEDIA.sub("\0", IMAGE.sub("\0", text)))
    if found := _UNKNOWN.search(text) or _LIKE_A_MARK.search(rest):
        advice = "write <image> or <video>, or no mark"
        raise ValueError(f"its text has the mark {found['mark'][:40]}, which is not understood; {advice}")


def numbered(text: str, found: list[regex.Match[str]]) -> tuple[str, int]:
    """With those marks as MMEB's placeholders, counted from 1. And how many images they stand for."""
    ranks = {
        number: at for at, number in enumerate(sorted({int(mark["number"]) for mark in found if mark["number"]}), 1)
    }
    bare = count(len(ranks) + 1)
    places = {mark.start(): ranks[int(mark["number"])] if mark["number"] else next(bare) for mark in found}
    text = IMAGE.sub(lambda mark: PLACEHOLDER.format(places[at]) if (at := mark.start()) in places else mark[0], text)
    return text, max(places.values(), default=0)


def without(text: str, found: list[regex.Match[str]]) -> str:
    ends = [0, *(place for mark in found for place in mark.span()), len(text)]
    return "".join(text[start:end] for start, end in zip(ends[::2], ends[1::2], strict=True)).strip()


def without_marks(text: str, images: int) -> str:
    """The text of an input that has so many images, whichever way it marks them."""
    if images and has_other_marks(text):
        text = numbered(text, list(IMAGE.finditer(text)) if images > 1 else marks(IMAGE, text))[0]
    return without_placeholder(text, images)


def without_placeholder(text: str, images: int) -> str:
    """Inside a sentence a placeholder becomes words, so that the sentence still reads."""
    if "<|image_" not in (usual := text.removeprefix(f"{FIRST}\n")):
        return usual.strip()

    def unnumbered(mark: regex.Match[str]) -> str:
        before, after = text[: mark.start()], text[mark.end() :]
        words = ("an image", "the image", "the images")[min(images, 2)]
        gap = " " if after[:1].isalnum() else ""
        if not before or before[-1] in ".!?:\n":
            if "\n" not in mark[0] and _PREDICATE.match(after):
                return f" {words.capitalize()} "
            return "" if before.endswith("\n") else " "
        return gap if _NAMES_A_PICTURE.search(before) else f" {words}{gap}"

    def by_number(mark: regex.Match[str]) -> str:
        before, after, space = text[: mark.start()], text[mark.end() :], mark[0].rpartition(">")[2]
        lead = "" if not before or before[-1].isspace() or before[-1] in "([>" else " "
        if not before or before[-1] in ".!?\n":
            return f"{lead}Image {mark[1]}{': ' if after[:1].isupper() else space or ' ' * after[:1].isalnum()}"
        return f"{lead}image {mark[1]}{space or ' ' * (after[:1].isalnum() or after[:1] == '<')}"

    if images < 2:
        return _PLACEHOLDER.sub(unnumbered, text).strip()
    numbers = list(map(int, _PLACEHOLDER.findall(text)))
    is_one_run = len(_RUN.findall(text)) == 1 and numbers == sorted(numbers)
    return (_RUN.sub(unnumbered, text) if is_one_run else _PLACEHOLDER.sub(by_number, text)).strip()
