"""Splitting an English claim. A small model overlooks one wrong word in a long claim, and sees it in a short one."""

import regex

_QUOTED = r'(?:"[^"]{0,200}"|“[^”]{0,200}”)(*SKIP)(*FAIL)'
_BETWEEN_PARTS = regex.compile(rf"{_QUOTED}|[,;]\s+(?:and\s+)?|(?<=\w{{3}}|\W)[.!?]\s+(?=\p{{Lu}})")
_LINKS = (
    "and|with|while|as|next to|in front of|on top of|near|beside|behind|under|above|over|on|in|at|by|through|"
    "holding|wearing|carrying"
)
_BETWEEN_PHRASES = regex.compile(rf"{_QUOTED}|\s(?:{_LINKS})\s", regex.IGNORECASE)
_EMPTY_WORDS = frozenset(
    "a an the it its them they he she his her him their this that there is are be of to each other one another some "
    "image picture photo background foreground middle side top front left right".split()
)


def parts(claim: str) -> list[str]:
    """Its sentences, and the items of its lists."""
    return _saying_something(_BETWEEN_PARTS.split(claim)) or [claim]


def phrases(claim: str) -> list[str]:
    """Shorter still: "a dog on a red sofa" gives "a dog" and "a red sofa"."""
    return _saying_something([phrase for part in parts(claim) for phrase in _BETWEEN_PHRASES.split(part)]) or [claim]


def content_words(text: str) -> list[str]:
    return [word for word in regex.findall(r"\w+", text.casefold()) if word not in _EMPTY_WORDS]


def _saying_something(pieces: list[str]) -> list[str]:
    return list(dict.fromkeys(piece.strip() for piece in pieces if content_words(piece)))
