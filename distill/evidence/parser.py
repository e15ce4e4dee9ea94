"""From a teacher's answer to one text per unit, in time linear in the answer's length.

The exact format is read first. After that come looser readings, each of which either accounts for
every label and token that it meets or gives up: an unclear answer is asked again, never guessed at.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import orjson
import regex

from distill.evidence.phrases import QUOTED
from distill.evidence.schema import Schema
from distill.evidence.text import is_one_thought, plain, wrapper_width

_Spans = list[tuple[int, str]]  # (schema index, raw text), as they stand in the answer

_LOOSE_CHARS = 200_000  # the looser readings want the last block, and no evidence comes near this length
_WRAPPING = regex.compile(r"<\|(?:begin|end)_of_box\|>|(?:<\|(?:im_end|endoftext|user)\|>|<end_of_utterance>)\s*+\Z")
_FENCE = regex.compile(r"```(?:[\w-]{1,20}(?=\n))?")
_WORD = regex.compile(r"\w")
_SIGN_OFF = regex.compile(r"\n[ \t]*+(?:\n|-{3}|Let me know|I hope|Hope th|Feel free|Would you|If you|\(?Note\b)")
_SECOND_THOUGHT = regex.compile(
    r"(?m)^\W{0,8}(?:Wait|Actually|Hmm+|No,|Correction|Oops|But|However|Sorry|Hold on)(?!\w)"
    r"|(?i:\b(?:wrong|incorrect|mistaken?|misread|disregard|scratch that|ignore (?:th|it)\w*|second thought|redo"
    r"|should (?:be an?|have|say|read)|not (?:quite )?(?:right|correct|accurate)|(?:isn't|not|actually|really) an?"
    r"|wait|revised|draft|closer look|instead)\b)"
)
_OFFER = r"(?:please )?(?:let me know|(?:I )?hope|feel free|would you|do you|if you|(?:is there )?anything else|thank)"
_COURTESY = regex.compile(
    rf"{_OFFER}|note\b|here\b|I(?:'ve| have) (?:kept|followed|used|provided|written)|.{{0,24}}\b\d+ words\b|word count"
    r"|(?:this|these|the|each|all|that)(?: \w+)? (?:above|evidence|description|summary|answer|response|output|line|unit"
    r"|note|format|breakdown|analysis|cover|capture|follow|complete)s?\b|\S+(?: \S+)?$",
    regex.IGNORECASE,
)
_REMARK = regex.compile(r"\p{L}[^.!?\n]*")
_PREAMBLE = regex.compile(r"(?r):[ \t]*\n|\n\n")


class ParseError(ValueError):
    """The answer has no clear reading. This is the only error that the parser raises."""


class Evidence(NamedTuple):
    units: tuple[str, ...]
    """One text per unit, in schema order. An empty unit is ""."""
    order: tuple[int, ...]
    """The schema index of each span, as they stood in the answer."""


def well_formed(answer: str, tokens: Sequence[str]) -> bool:
    """The paper's measure: every boundary token exactly once, and in order."""
    at = -1
    for token in tokens:
        previous, at = at, answer.find(token)
        if at <= previous or answer.find(token, at + 1) >= 0:
            return False
    return True


class Parser:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._in_order = list(range(len(schema.units)))
        self._exact_labels = {f"[{label}": index for index, label in enumerate(schema.labels)}
        self._labels = {
            spelling.lower(): index
            for spell in (lambda label: label.removesuffix("y") + "ies", "{}s".format, str)
            for index, spelling in enumerate(map(spell, schema.labels))
        }
        self._tokens = {token[1:-1].lower(): index for index, token in enumerate(schema.tokens)}
        label = f"(?P<label>{_any_of(self._labels)})"
        bracketed = rf"[\[【] ?{label}:? ?[\]】][*_]{{0,2}}(?:[:：][*_]{{0,2}})?"
        with_colon = rf"{label}[*_]{{0,2}} ?[:：](?:\*\*|__|\*(?= ))?"
        heading = rf"{label}[*_]{{0,2}}(?: [-–—] |[ \t]{{0,8}}$)|(?<=\*\*){label}\*\*"
        line_start = r"^[ \t>#*_•+,;|-]{0,16}(?:\(?\d{1,2}[.)][ \t*_]{0,6})?"
        flags = regex.IGNORECASE | regex.MULTILINE | regex.V0
        self._label_styles = [
            regex.compile(rf"{line_start}(?:{bracketed}|{with_colon}|{heading})", flags),
            regex.compile(rf"(?:{line_start}|\*\*)?{bracketed}", flags),
            regex.compile(rf"(?:{line_start}|\*\*|\b){with_colon}", flags),
        ]
        token = rf"(?:\\?<|&lt;) ?/?(?P<token>{_any_of(self._tokens)}) ?/?(?:\\?>|&gt;)"
        self._token = regex.compile(token, flags)
        self._decorated_token = regex.compile(rf"\*\*{token}\*\*|`{token}`|{token}", flags)
        names = _any_of(self._labels | self._tokens)
        self._near_token = regex.compile(rf"(?r)(?:</?[a-z]{{2,20}}>?|\[/?(?:{names})\])", flags)
        self._leading_token = regex.compile(rf"^[ \t]{{0,8}}{token}:?", flags)
        escaped = r"(?:(?:\\{1,2}r)?\\{1,2}n[ \t]{0,8}){1,8}"
        next_label = rf"[-*#> ]{{0,8}}(?:\d\. )?\**(?:{bracketed}|{with_colon})"
        self._escaped_line_end = regex.compile(
            rf"(?<={token}[ *`]{{0,4}}){escaped}|{escaped}(?=\n{{0,2}}(?:{next_label}|\Z))", flags
        )
        # "Executive Summary: ..." names no unit.
        named = rf"(?<!(?-i:\p{{Lu}})\w{{0,30}} )(?=(?-i:\p{{Lu}}))\b(?:{with_colon}|(?<=\*\*){label}\*\*)"
        self._inner_label = regex.compile(rf"(?P<bracketed>{bracketed})|{named}", flags)

    def parse(self, answer: str, has_thought: bool = False) -> Evidence:
        """Read all units from an answer that holds no thinking, though the teacher may have thought before it."""
        spans = next(filter(None, self._readings(answer)), None)
        if spans is None:
            raise ParseError(self._what_is_wrong(answer))
        if "</answer>" in answer and _SECOND_THOUGHT.search(answer.rpartition("</answer>")[2][:_LOOSE_CHARS]):
            raise ParseError("the reply takes its answer back")
        if has_thought:
            _require_one_thought(*(text for _, text in spans))
        return self.evidence([plain(text) for _, text in sorted(spans)], [index for index, _ in spans])

    def parse_unit(self, answer: str, index: int, has_thought: bool = False) -> str:
        """Read the answer to a question about one unit."""
        text = self._unescaped(_without_wrapping(answer)).strip()
        labels = list(self._label_styles[0].finditer(text))
        if any(self._index(label) != index for label in labels):
            raise ParseError(f"the answer for [{self._schema.labels[index]}] holds other units")
        text = text[labels[-1].end() :] if labels else text
        if has_thought:
            _require_one_thought(text.removesuffix(self._schema.tokens[index]))
        return plain(text.removesuffix(self._schema.tokens[index]))

    def evidence(self, units: Sequence[str], order: Sequence[int]) -> Evidence:
        for index, text in enumerate(units):
            if "[" in text or ":" in text or "*" in text or not text.isascii():
                self._require_no_label(text, index)
            if ("<" in text or "&lt;" in text) and (token := self._token.search(text)):
                raise ParseError(f"{token[0]} stands inside a unit")
            if wrapper_width(text):
                raise ParseError("a unit cannot be reduced to plain text")
        return Evidence(tuple(units), tuple(order))

    def is_bare(self, answer: str) -> bool:
        """Whether the text starts with the units and holds each once. Thinking never looks like that."""
        text = self._unescaped(_without_wrapping(answer)).strip()
        style = self._label_styles[0]
        return bool(style.match(text)) and len(style.findall(text)) <= len(self._in_order)

    def _require_no_label(self, text: str, index: int) -> None:
        if self._inner_label.search(text := text[:_LOOSE_CHARS]):
            for found in self._inner_label.finditer(QUOTED.sub(_unless_it_has_a_bracket, text)):
                if found["bracketed"] or self._labels.get(found["label"].lower()) != index:
                    raise ParseError(f"the label {found[0].strip()} stands inside a unit")

    def _unescaped(self, text: str) -> str:
        """A written `\\n` between units is a line end. Any other backslash is evidence, as in a Windows path."""
        return self._escaped_line_end.sub("\n", text) if "\\n" in text else text

    def _readings(self, answer: str) -> Iterator[_Spans | None]:
        if "_of_box|>" not in answer:
            yield self._exact(answer)
        text = _without_wrapping(answer)[-_LOOSE_CHARS:]
        yield self._json(text)
        text = self._unescaped(text)
        if len(self._leading_token.findall(text)) == len(self._in_order) and not self._label_styles[0].search(text):
            text = self._leading_token.sub(lambda token: f"[{self._schema.labels[self._index(token)]}] ", text)
        # A token ends its line, so that what follows it starts one.
        text = self._decorated_token.sub(lambda token: self._schema.tokens[self._index(token)] + "\n", text)
        for style in self._label_styles:
            yield self._by_labels(text, style)
        yield self._by_tokens(text)

    def _exact(self, answer: str) -> _Spans | None:
        lines = answer.strip().split("\n")
        if len(lines) != len(self._in_order):
            return None
        spans = []
        for line, token in zip(lines, self._schema.tokens, strict=True):
            label, _, rest = line.partition("] ")
            if label not in self._exact_labels or not rest.endswith(token) or rest.count("<") > 1:
                return None
            spans.append((self._exact_labels[label], rest[: -len(token)]))
        return spans if self._complete(spans) else None

    def _json(self, text: str) -> _Spans | None:
        with suppress(orjson.JSONDecodeError):
            start, end = text.find("{"), text.rfind("}") + 1
            if start < 0 or self._label_styles[0].search(text[:start] + "\n" + text[end:]) or _takes_back(text[end:]):
                return None
            spans = []
            for key, value in orjson.loads(text[start:end]).items():
                index = self._labels.get(key.strip("[] ").lower())
                items = value if isinstance(value, list) else [value or ""]
                if index is None or not all(isinstance(item, str) for item in items):
                    return None
                spans.append((index, ", ".join(items).strip().removesuffix(self._schema.tokens[index])))
            return spans if self._complete(spans) else None
        return None

    def _by_labels(self, text: str, style: regex.Pattern[str]) -> _Spans | None:
        found = list(style.finditer(text))
        labels = found[-len(self._in_order) :]
        order = [self._index(label) for label in labels]
        # After a draft, only a block in schema order is surely the final one, and not the tail of both.
        if (order if len(found) > len(labels) else sorted(order)) != self._in_order:
            return None
        if len(found) > len(labels) > 1 and self._index(found[-len(labels) - 1]) == 0:
            return None  # the first unit on several lines, or a draft of it: there is no telling
        ends = [label.start() for label in labels[1:]] + [len(text)]
        bodies = [text[label.end() : end] for label, end in zip(labels, ends, strict=True)]
        if all(self._token.match(body.lstrip()) for body in bodies) and any(
            _WORD.search(self._token.sub("", body)) for body in bodies[:-1] or bodies
        ):
            bodies = [self._token.sub("", body, 1) for body in bodies]  # `[Label] <TOKEN> text`
        ended = [bool(self._token.search(body)) for body in bodies[-2:]]
        if ended == [True, False] and "\n" in bodies[-1].strip():
            return None  # the one token that would show where the answer ends is missing
        spans = []
        for place, (index, body) in enumerate(zip(order, bodies, strict=True)):
            unit = self._up_to_token(body, {index, place}, last=place == len(order) - 1)
            if unit is None:
                return None
            spans.append((index, unit))
        return spans

    def _up_to_token(self, body: str, fitting: set[int], last: bool) -> str | None:
        """A unit's text, or None where its token, or what follows it, makes it doubtful."""
        token = self._token.search(body)
        if token is None:
            body = body.strip()
            end = _SIGN_OFF.search(body) if last else None
            unit, rest = (body[: end.start()], body[end.start() :]) if end else (body, "")
            if misspelt := self._near_token.match(unit):  # (?r) matches at the end
                unit = unit[: misspelt.start()]
        elif self._index(token) in fitting:
            unit, rest = body[: token.start()], body[token.end() :].strip().removeprefix(token[0]).strip()
        else:
            return None
        if last:
            revised = self._token.search(rest) and self._label_styles[1].search(rest)
            return None if revised or _takes_back(rest) else unit
        stray = _WORD.search(rest) and (not rest.endswith(":") or self._token.search(rest))
        return None if stray else unit

    def _by_tokens(self, text: str) -> _Spans | None:
        """Where labels are left out, the tokens alone part the units."""
        if not well_formed(text, self._schema.tokens):
            return None
        spans = []
        for index, token in enumerate(self._schema.tokens):
            unit, _, text = text.partition(token)
            unit = unit.strip()
            labels = list(self._label_styles[0].finditer(unit))
            if [self._index(label) for label in labels] not in ([], [index]) or (
                index and labels and labels[0].start()
            ):
                return None
            if labels:
                unit = unit[labels[0].end() :]
            elif index == 0 and (preamble := _PREAMBLE.search(unit)):
                unit = unit[preamble.end() :]
            if regex.match(r"\[[\w ]{1,30}\] \S", unit):  # a label, but none of the schema's
                return None
            spans.append((index, unit))
        return None if self._label_styles[0].search(text) or _takes_back(text) else spans

    def _complete(self, spans: _Spans) -> bool:
        return sorted(index for index, _ in spans) == self._in_order

    def _index(self, match: regex.Match[str]) -> int:
        names = self._tokens if match.lastgroup == "token" else self._labels
        found = match[match.lastgroup or 0]
        if (index := names.get(found.lower())) is not None:
            return index
        # Matching without case equates a few letters that `lower` does not, such as the long s.
        return next(at for name, at in names.items() if regex.fullmatch(regex.escape(name), found, regex.IGNORECASE))

    def _what_is_wrong(self, answer: str) -> str:
        lowered = answer.lower()
        missing = [f"[{label}]" for label in self._schema.labels if label.lower() not in lowered]
        return f"no {', '.join(missing)}" if missing else "the labels and tokens do not mark each unit once"


def _unless_it_has_a_bracket(reported: regex.Match[str]) -> str:
    """What a sign "reads" without quotes has no clear end, and so may run on into a label."""
    return reported[0] if reported[0][0].isalpha() and "[" in reported[0] else '""'


def _takes_back(after_the_units: str) -> bool:
    """Only courtesies may follow the answer. Any other remark may well correct it."""
    remarks = (remark for remark in _REMARK.findall(after_the_units) if not regex.match(_OFFER, remark, regex.I))
    return any(_SECOND_THOUGHT.search(remark) or not _COURTESY.match(remark.strip()) for remark in remarks)


def _require_one_thought(*units: str) -> None:
    """A server deletes every `</think>` after the first, so extra lines are the only sign of a thought in a unit."""
    if not all(map(is_one_thought, units)):
        raise ParseError("a unit runs over several lines, and may hold the end of a thought")


def _any_of(names: dict[str, int]) -> str:
    return "|".join(regex.escape(name) for name in sorted(names, key=len, reverse=True))


def _without_wrapping(answer: str) -> str:
    """Without the answer tags, boxes, fences and line ends that teachers add."""
    text = answer.replace("\r\n", "\n").replace("\r", "\n")
    text = text.rpartition("<answer>")[2].partition("</answer>")[0]
    return _FENCE.sub("\n\n", _WRAPPING.sub("", text))
