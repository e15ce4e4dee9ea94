"""A chain of thought: the teacher's thinking as free-form text, without tokens or drafts of the answer.

A draft left in would give the `cot` arms the very structure that they are compared with.
"""

from collections.abc import Iterable, Sequence

import regex

from distill.evidence.text import CONTROL_TOKEN
from distill.targets.drafts import Drafts

_ANSWER = regex.compile(r"<answer>(?:(?!</?answer>).)*+</answer>", regex.DOTALL)
_NOISE = regex.compile(r"[^\P{Cc}\n]|[\p{Cs}\ufffd]|```\w*+")
_SENTENCE_END = regex.compile(r"(?r)[.!?:] (?=\W{0,16}\w)")
_LIST_MARKS = r"""[ >#*_`"'•+{|-]{0,16}(?:\(?\d{1,2}[.)][ *_]{0,6})?"""
_WORD = regex.compile(r"\w")
_BLANK_LINES = regex.compile(r"\n{3,}")


class ThoughtCleaner:
    def __init__(self, labels: Sequence[str], tokens: Sequence[str], reserved: Sequence[str] = ()) -> None:
        """`reserved` are the student's special tokens."""
        label = _any_of(form for name in labels for form in (name, f"{name}s", f"{name.removesuffix('y')}ies"))
        bracketed = rf"\[{label}:?\]"
        token = rf"</?{_any_of(token[1:-1] for token in tokens)}>"
        self._reserved = regex.compile("|".join([CONTROL_TOKEN.pattern, *map(regex.escape, reserved)]))
        self._token = regex.compile(token, regex.I)
        self._label = regex.compile(rf"\[({label}):?\]", regex.I)
        starts = rf"""{bracketed}|{token}|{label}[*_"']{{0,2}} ?[:：]|{label}[*_]{{0,2}}(?: [-–—] | *+$)"""
        self._drafted_line = regex.compile(rf"{_LIST_MARKS}(?:{starts})", regex.I)
        self._drafted_span = regex.compile(
            rf"{bracketed}(?:(?!{bracketed}|{token}).)*+{token}|(?<=[:：] ?){bracketed}.*+", regex.I
        )
        self._ends_in_token = regex.compile(rf"(?r){token}[ *`]*+", regex.I)

    def clean(self, thinking: str, units: Sequence[str] = ()) -> str:
        """`units` are the answer that the thinking led to."""
        drafts = Drafts(units)
        # What goes leaves a space behind, so that its neighbours cannot join into a token.
        text = _NOISE.sub(" ", _ANSWER.sub(" ", thinking.replace("\r\n", "\n")))
        lines = []
        for line in self._reserved.sub(" ", text).split("\n"):
            line = " ".join(line.split())
            kept = drafts.removed_from(self._without_labelled_drafts(line))
            if not line or _WORD.search(kept):
                lines.append(kept)
        return _BLANK_LINES.sub("\n\n", "\n".join(lines)).strip()

    def _without_labelled_drafts(self, line: str) -> str:
        if self._drafted_line.match(line):
            return ""
        if "<" not in line and "[" not in line:
            return line
        line = self._drafted_span.sub(" ", line)
        if ending := self._ends_in_token.match(line):  # (?r) matches at the end
            before = _SENTENCE_END.search(line[: ending.start()])
            line = line[: before.end()] if before else ""
        # What is left merely speaks of a label or a token.
        return " ".join(self._label.sub(r" \1 ", self._token.sub(" ", line)).split())


def _any_of(names: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(regex.escape, names))})"
