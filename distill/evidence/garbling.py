"""Text that no model means: spaces that a tokenizer has lost, and words that have decayed into single characters."""

from collections.abc import Sequence
from itertools import pairwise

import regex

# How byte-level BPE and SentencePiece spell a space or a line end. Maltese has Ġ and Ċ too, but never inside a word.
_SPACE_MARK = regex.compile(r"(?<=[\p{Ll}\p{N},.\]>]|\bA)[ĠĊ](?=[\p{L}\p{N}<\[])|▁(?=[\p{L}\p{N}<\[])")
_RUN_TOGETHER = regex.compile(r"[\p{Latin}\p{Cyrillic}\p{Greek}\p{Arabic}\p{Hangul}\p{Devanagari}]{9,}")
_WITHOUT_SPACES = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]")
_LONG_WORD, _MANY_LETTERS = 14, 30
_CHAIN = regex.compile(
    r"(?<![\p{L}\p{N}])[A-Za-z\d]{1,4}([-_./|:;,] ?| )(?:[A-Za-z\d]{1,4}\1){7,}+(?:[A-Za-z\d]{1,4}\b)?"
)
_LONG_CHAIN = 24


def lost_spaces(units: Sequence[str], source_text: str = "") -> str | None:
    """A sample of it, if the units have marks in place of spaces, or no spaces where their script has them."""
    text = "\n".join(units)
    if not text.isascii() and len(marks := _SPACE_MARK.findall(text)) >= 2 and marks[0] not in source_text:
        return next(unit for unit in units if _SPACE_MARK.search(unit))
    if " " in text or not units or _WITHOUT_SPACES.search(text):
        return None
    known = set(_RUN_TOGETHER.findall(source_text.lower()))
    *others, last = ([len(run) for run in _RUN_TOGETHER.findall(unit.lower()) if run not in known] for unit in units)
    is_lost = max(last, default=0) >= _LONG_WORD or (last and sum(map(sum, (*others, last))) >= _MANY_LETTERS)
    return units[-1] if is_lost else None


def decayed(text: str, source_text: str) -> str | None:
    """Such as `3-c-3-1-d-d-c-200-e-c-d-`. A serial number has longer groups, and a list of values has no letters."""
    for found in _CHAIN.finditer(text):
        separator, chain = found[1], found[0]
        pieces = [piece for piece in chain.split(separator) if piece]
        letters = [piece.isalpha() for piece in pieces]
        if 5 * sum(len(piece) == 1 for piece in pieces) < 3 * len(pieces) or chain.strip() in source_text:
            continue
        is_mixed = 2 <= sum(letters) <= len(pieces) - 2 and not all(one != other for one, other in pairwise(letters))
        is_mixed &= len(pieces) >= (9 if chain.islower() else 16) and 4 * len(set(pieces)) <= 3 * len(pieces) + 4
        trails_off = separator in "-_/|" and chain.endswith(separator) and not text[found.end() :][:1].isalnum()
        is_endless = separator in "-_" and len(pieces) >= _LONG_CHAIN and 3 * len(set(pieces)) <= len(pieces)
        if is_mixed or (trails_off and len(pieces) >= 10) or (is_endless and any(letters)):
            return chain
    return None
