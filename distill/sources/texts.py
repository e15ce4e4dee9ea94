"""MMEB's task instructions, and what kind of input a side is."""

import regex

from distill.core.kinds import RETRIEVAL_KINDS
from distill.sources.mmeb import TASKS

_LABEL_WORDS = 20  # ImageNet's longest lists of synonyms have about 15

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
    r"|Find a video that contains the following visual content:"
    r")\s*"
)
# Each group is named after the kind that it gives.
_TASK = regex.compile(
    r"(?:(?P<question>Represent the given image with the following question:)(?!\s*$)"
    r"|(?P<classify>Represent the given news image with the following caption for domain classification:"
    r"|(?:Represent the given image for (?:binary )?classification"
    r"(?: to determine whether it constitutes hateful speech or not)?"
    r"|Identify the (?:object|scene) shown in the image)\.?$)"
    r"|(?P<locate>Select the portion of the image that isolates the object labeled as)(?!\s*$)"
    r"|(?P<clip>Understand the content of the provided video[:.]|Answer a question based on the content of a video\.)"
    r")\s*"
)
# The split `diverse_instruction` rewords the queries, so in these subsets the name decides.
_QUERY_KINDS = {
    "CIRR": "change",
    "FashionIQ": "change",
    "MSCOCO_i2t": "image",
    "NIGHTS": "image",
    "VisualNews_i2t": "image",
}


def kind_of(subset: str, role: str, text: str, images: int, by_task: bool = True) -> str:
    """The kind of an input whose user has named none. Without `by_task`, one image gives a kind of retrieval."""
    if not images:
        return "text"
    instruction = _INSTRUCTION.match(text)
    has_content = len(text) > (instruction.end() if instruction else 0)
    if by_task and (task := _TASK.match(text)):
        return str(task.lastgroup)
    if by_task and role == "qry" and subset in TASKS and has_content and not instruction:
        return TASKS[subset]
    if images > 1:
        return "images"
    if not has_content:
        return "image"
    if instruction:
        return "change" if instruction["change"] else "image_text"
    return _QUERY_KINDS.get(subset, "image_text") if role == "qry" else "image_text"


def is_label(text: str, query_kind: str) -> bool:
    """Whether a candidate that has no image is a label or a short answer."""
    return query_kind in ("question", "classify") and len(text.split(maxsplit=_LABEL_WORDS)) <= _LABEL_WORDS


def has_instruction(text: str) -> bool:
    return bool(_INSTRUCTION.match(text))


def shown_text(text: str, kind: str) -> str:
    """What the teacher sees of a text: its content, without a known instruction."""
    if kind == "image":
        return ""
    instruction = (kind not in RETRIEVAL_KINDS and _TASK.match(text)) or _INSTRUCTION.match(text)
    return text[instruction.end() :] if instruction else text
