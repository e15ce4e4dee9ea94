"""MMEB's texts: the image placeholder, the task instructions, and what kind of input a side is."""

import regex

from distill.core.records import Kind

_PLACEHOLDER = regex.compile(r"[ \t]*<\|image_\d+\|>\s*")
_PREDICATE = regex.compile(r"(?:shows|depicts|contains|features|displays|has|needs|should|is an?|is the)\b")
_NAMES_A_PICTURE = regex.compile(r"\b(?:image|picture|photo|photograph)s?[:,]?$", regex.IGNORECASE)

_CHANGE = (
    r"Given an image, find a similar everyday image with the described changes:"
    r"|Find an image to match the fashion image and style note:"
)
_INSTRUCTION = regex.compile(
    rf"(?:(?P<change>{_CHANGE})"
    r"|Represent the given dialogue about an image, which is used for image retrieval:"
    r"|Represent the given Wikipedia image with related text information:"
    r"|Represent the given image with (?:the following question|related text information):"
    r"|Represent the given (?:cropped )?image(?: for (?:binary )?classification| of the object)?\.?$"
    r"|Retrieve an image of this news caption\."
    r"|Find a caption for the news in the given photo\."
    r"|Find me an everyday image that matches the given caption:"
    r"|Find an image caption describing the given everyday image\."
    r"|Find a day-to-day image that looks similar to the provided image\."
    r"|Find a Wikipedia image that answers this question:"
    r"|Find a news image that matches the provided caption:"
    r"|Find the document image that can answer the given query:"
    r"|Retrieve a Wikipedia image-description pair that provides evidence for the question of this image:"
    r")\s*"
)
# The split `diverse_instruction` rewords the queries, so in these subsets the name decides.
_QUERY_KINDS: dict[str, Kind] = {
    "CIRR": "change",
    "FashionIQ": "change",
    "MSCOCO_i2t": "image",
    "NIGHTS": "image",
    "VisualNews_i2t": "image",
}


def without_placeholder(text: str, has_image: bool) -> str:
    """Inside a sentence the placeholder becomes words, so that the sentence still reads."""

    def replace(found: regex.Match[str]) -> str:
        before, after = text[: found.start()], text[found.end() :]
        words = "the image" if has_image else "an image"
        gap = " " if after[:1].isalnum() else ""
        if not before or before[-1] in ".!?:\n":
            if "\n" not in found[0] and _PREDICATE.match(after):
                return f" {words.capitalize()} "
            return "" if before.endswith("\n") else " "
        return gap if _NAMES_A_PICTURE.search(before) else f" {words}{gap}"

    return (_PLACEHOLDER.sub(replace, text) if "<|image_" in text else text).strip()


def kind_of(subset: str, role: str, text: str, has_image: bool) -> Kind:
    """The kind of an input whose user has named none."""
    instruction = _INSTRUCTION.match(text)
    if not has_image:
        return "text"
    if len(text) == (instruction.end() if instruction else 0):
        return "image"
    if instruction:
        return "change" if instruction["change"] else "image_text"
    return _QUERY_KINDS.get(subset, "image_text") if role == "qry" else "image_text"


def shown_text(text: str, kind: str) -> str:
    """What the teacher sees of a text: its content, without a known instruction."""
    if kind == "image":
        return ""
    return text[instruction.end() :] if (instruction := _INSTRUCTION.match(text)) else text
