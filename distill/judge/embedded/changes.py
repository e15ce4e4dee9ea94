"""Reading an English request to change an image: what it takes away, and what it asks for."""

from typing import NamedTuple

import regex

_END = r"(?=\s*(?:[,.;!]|$)|\s+(?:and|but|from|in|on|at|with|to|into|for|by|so|then)\b)"
_REMOVAL = regex.compile(
    r"\b(?:remove|delete|erase|take (?:away|out|off)|get rid of|without|no|instead of|rather than"
    r"|(?:replace|swap|switch|change|turn)(?=[^,.;]{1,80}?\s(?P<link>with|for|to|into|by)\s(?P<new>[^,.;]{1,80})))"
    rf"\s+(?:(?:all|the|an?|any)\s+)*(?P<thing>[^,.;!]{{1,80}}?){_END}",
    regex.IGNORECASE,
)
# "Remove one dog" leaves the others, and "change the colour of the bus" leaves the bus.
_LEAVES_IT = regex.compile(r"^(?:one|two|three|some|few|\d+|longer)\b|\b(?:of|colou?rs?)\b", regex.IGNORECASE)


class Change(NamedTuple):
    removed: list[str]
    wanted: str
    """The request without the things that it removes, which it would otherwise seem to vouch for."""


def read_change(request: str) -> Change:
    removed: list[str] = []

    def cut(match: regex.Match[str]) -> str:
        if _LEAVES_IT.search(match["thing"]) or (match["new"] and _only_alters(match)):
            return match[0]
        removed.append(match["thing"])
        return "a scene"

    return Change(removed, _REMOVAL.sub(cut, request))


def _only_alters(replacement: regex.Match[str]) -> bool:
    """As in "change the dress to blue", "swap it for a red one" and "replace the cat with a black cat"."""
    new, noun = regex.findall(r"\w+", replacement["new"].casefold()), replacement["thing"].casefold().split()[-1:]
    names_no_thing = replacement["link"].casefold() == "to" and not {"a", "an"}.intersection(new[:1])
    return names_no_thing or not {"one", "ones", *noun}.isdisjoint(new[1:])
