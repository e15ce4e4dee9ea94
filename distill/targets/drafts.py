"""Drafts of the answer in a teacher's thinking, found by their overlap with it. They often have no label."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import regex

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_WORD = regex.compile(rf"\(\d+\)(*SKIP)(*FAIL)|[{_UNSPACED}]|[^\W_{_UNSPACED}]+")  # a teacher (1) counts (2) words (3)
_QUOTE = regex.compile(
    r""""[^"]*+"|“[^“”]*+”|「[^「」]*+」|«[^«»]*+»|`[^`]*+`|(?<!\w)'(?:[^']|(?<=\w)'(?=\w))*+'(?!\w)"""
)
_SENTENCE_END = regex.compile(r"""(?<=[.!?]["”')]?) |(?<=[。！？])""")
_STOP_WORDS = frozenset(
    "a an the and or of with their its his her in on at to for as by from that this is are was were it s".split()
)
_MOST = 0.7  # of a unit's words: a piece with so many says all that the unit does
_RUN, _RUN_BYTES = 5, 18  # words in a row that are a unit's
_PROSE_WORDS = 6  # what stands beside a draft is kept if it has so many, and otherwise only led up to it
_MEASURED_RUN = 4
_GAP = "\0"  # where a draft stood; the cleaner has removed all control characters


class _Unit:
    def __init__(self, text: str) -> None:
        self.words = _words(text)
        self.text = _spaced(self.words)
        self.stems = _stems(self.words)
        self.runs = {run for run in _runs(self.words, _RUN) if _is_telling(run)}

    def is_drafted_in(self, words: list[str], stems: set[str]) -> bool:
        shared, text = len(stems & self.stems), _spaced(words)
        if not shared:
            return False
        is_most = shared >= _MOST * len(self.stems)
        return (
            (len(self.stems) >= 3 and self.text in text)
            or (is_most and (len(self.stems) >= 4 or len(stems) <= shared + 1))
            or (shared >= 2 and text in self.text)  # one item of a list
            or (shared >= 4 and shared >= _MOST * len(stems) and 2 * shared >= len(self.stems))  # an earlier wording
            or (shared >= 2 and not self.runs.isdisjoint(_runs(words, _RUN)))
        )


class Drafts:
    def __init__(self, units: Iterable[str]) -> None:
        self._units = [unit for unit in map(_Unit, dict.fromkeys(units)) if unit.stems]

    def removed_from(self, line: str) -> str:
        """Quotations first, so that the thinking around them can stay."""
        if not self._units or not line:
            return line
        unquoted = _QUOTE.sub(lambda quote: _cut(quote[0]) if self._drafted(quote[0]) else quote[0], line)
        return " ".join(filter(None, map(self._without_draft, _SENTENCE_END.split(unquoted))))

    def _drafted(self, text: str) -> _Unit | None:
        stems = _stems(words := _words(text))
        drafted = (unit for unit in self._units if unit.is_drafted_in(words, stems))
        return max(drafted, key=lambda unit: len(stems & unit.stems), default=None)

    def _without_draft(self, sentence: str) -> str:
        while unit := self._drafted(sentence):
            found = list(_WORD.finditer(sentence))
            shared = [at for at, word in enumerate(found) if _stem(word[0].lower()) in unit.stems]
            # The draft is the stretch with the most of the unit's words, and no long gap between them.
            ends = [
                0,
                *(at + 1 for at, (one, other) in enumerate(pairwise(shared)) if other - one > _PROSE_WORDS),
                len(shared),
            ]
            if not (stretch := max((shared[start:end] for start, end in pairwise(ends)), key=len)):
                return ""
            start = stretch[0]
            while start and found[start - 1][0].lower() in ("a", "an", "the"):
                start -= 1
            sentence = sentence[: found[start].start()] + _GAP + sentence[found[stretch[-1]].end() :]
        if _GAP not in sentence:
            return sentence
        return sentence.replace(_GAP, "…").strip() if len(_words(sentence)) >= _PROSE_WORDS else ""


def _cut(quote: str) -> str:
    return _GAP + (quote[-2] if quote[-2] in ".!?。" else "")


def overlap(thought: str, units: Sequence[str]) -> float | None:
    """The share of the evidence's runs of four words that the thought has too. None if the evidence has none."""
    runs = {run for unit in units for run in _runs(_words(unit), _MEASURED_RUN)}
    return len(runs.intersection(_runs(_words(thought), _MEASURED_RUN))) / len(runs) if runs else None


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def _spaced(words: Sequence[str]) -> str:
    return f" {' '.join(words)} "


def _stem(word: str) -> str:
    return word.removesuffix("s").removesuffix("ing").removesuffix("ed") if len(word) > 4 else word


def _stems(words: Iterable[str]) -> set[str]:
    return {_stem(word) for word in words if word not in _STOP_WORDS}


def _runs(words: Sequence[str], length: int) -> Iterable[tuple[str, ...]]:
    return zip(*(words[start:] for start in range(length)), strict=False)


def _is_telling(run: Sequence[str]) -> bool:
    return len(" ".join(run).encode()) >= _RUN_BYTES and len(_stems(run)) >= 2
