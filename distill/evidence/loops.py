"""Text that goes round in a loop: of sentences, list items or words."""

from operator import eq

import regex

_VALUE = r"[-+]?[$€£¥]?\d+(?:\.\d+)?[%kKM]?"
_VALUES = regex.compile(rf"(?<![\w.]){_VALUE}(?:(?:[,;] ?| [|/] | ){_VALUE}){{3,}}(?!\w)")
_MOST_EQUAL_VALUES = 31  # a month of days
_ITEM_END = regex.compile(r"[,;.] ")


def loops(text: str, words: list[str]) -> bool:
    if ". " in text:
        sentences = [part for sentence in text.split(". ") if (part := sentence.strip(". ")).count(" ") >= 2]
        if _recurs(sentences, 3):
            return True
    if not _recurs(words, 4):
        return False
    if _recurs([item for part in _ITEM_END.split(text) if (item := part.strip(". "))], 5):
        return True
    for period in range(1, min(len(words) // 4, 30) + 1):
        copies = 5 if period < 4 else 4
        if b"\1" * (period * (copies - 1)) in bytes(map(eq, words, words[period:])):
            return True
    return False


def _recurs(things: list[str], times: int) -> bool:
    ordered = sorted(things)
    return any(map(eq, ordered, ordered[times - 1 :]))


def without_values(text: str) -> str:
    """A chart's values may repeat, so a list of them becomes one word, unless it goes on and on."""
    return _VALUES.sub(_unless_endless, text)


def _unless_endless(values: regex.Match[str]) -> str:
    numbers = regex.findall(_VALUE, values[0])
    is_endless = len(numbers) > _MOST_EQUAL_VALUES and any(
        b"\1" * _MOST_EQUAL_VALUES in bytes(map(eq, numbers, numbers[period:])) for period in range(1, 9)
    )
    return values[0] if is_endless else regex.sub(r"\W+", "x", values[0])
