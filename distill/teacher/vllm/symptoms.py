"""Replies that point at the server rather than at the input."""

import reprlib
from collections.abc import Sequence

import regex

from distill.core.records import Reply
from distill.evidence.garbling import lost_spaces
from distill.evidence.think_tags import without_thinking
from distill.teacher.interface import Symptom

_STUCK = 16  # times one character
_LETTER_OR_DIGIT = regex.compile(r"[\p{L}\p{N}]")
_LABEL_OR_TOKEN = regex.compile(r"\[[^\[\]\n]{1,40}\]|<[^<>\s]{1,40}>|\n")
_SHORT = reprlib.Repr()
_SHORT.maxstring = 120


def worst_symptom(replies: Sequence[Reply]) -> tuple[Symptom | None, Reply]:
    """The gravest symptom among them, and a reply that shows it."""
    order = [*Symptom, None]
    return min(((_symptom(reply), reply) for reply in replies), key=lambda found: order.index(found[0]))


def diagnosis(symptom: Symptom | None, reply: Reply) -> str:
    """What to tell the user of a server that has answered a control input like this."""
    sample = _SHORT.repr(reply.answer.strip() or reply.thinking.strip())
    if symptom is Symptom.ONLY_REASONING:
        return (
            f"it puts the whole answer into the reasoning field and leaves the content empty, such as {sample}. "
            "Its reasoning parser does not fit the model: start it with the right --reasoning-parser, or with none"
        )
    if symptom is Symptom.SPACES_LOST:
        return (
            f"its tokenizer loses the spaces, or leaves its marks for them, such as {sample}. Start it with the "
            "model's own --tokenizer, another --tokenizer-mode, or the version of transformers that it was made for"
        )
    return f"it gives unusable replies even for inputs that are known to be good, such as {sample}. Restart it"


def _symptom(reply: Reply) -> Symptom | None:
    text = reply.answer.strip() or reply.thinking.strip()
    if (len(text) >= 4 and not _LETTER_OR_DIGIT.search(text)) or (text and text.endswith(text[-1] * _STUCK)):
        return Symptom.GARBLED
    if not text:
        return Symptom.NO_REPLY
    if lost_spaces([unit for piece in _LABEL_OR_TOKEN.split(without_thinking(text)) if (unit := piece.strip())]):
        return Symptom.SPACES_LOST
    return Symptom.ONLY_REASONING if not reply.answer.strip() and reply.finish_reason == "stop" else None
