"""The content checks. Each returns what it found wrong, or None. docs/checks.md states their rules."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from string import ascii_lowercase, digits, punctuation

import regex
from pydantic import Field, field_validator

from distill.core.settings import FrozenModel
from distill.evidence import garbling, phrases, translations
from distill.evidence.language import NAMES, in_other_script, is_foreign, may_be_foreign
from distill.evidence.loops import loops, without_values
from distill.evidence.schema import Schema, is_bundled
from distill.evidence.text import CONTROL_TOKEN
from distill.evidence.thinking_aloud import ThinkingAloud

_READ_CHARS = 3000  # of each unit; a longer one is the business of `too_long`
_ECHO_RUN = 7  # words in a row that are the prompt's
_SPACES = str.maketrans(dict.fromkeys(punctuation + "‘’“”–—…，。、；：", " "))
_PUNCTUATION = punctuation + "… "
_ASCII_SPACES = bytes.maketrans(punctuation.encode(), b" " * len(punctuation))
_FILLER = frozenset("a an the and or of with their its in on to for as such that this is are it e g etc here".split())
# Words for the task itself. Real evidence is never made of these and the schema's own words alone.
_TASK_WORDS = (
    "appearance atmosphere brief characteristic comma concise content description discriminative distinctive "
    "essence fine given global grained identifying image input insert item level list main one overall phrase "
    "placeholder pose relationship represent retrieval sentence separated short single spatial specific visual "
    "word your own"
)
_UNPRINTABLE = regex.compile(r"[\p{Cc}\p{Cs}\ufffd]")
_WORD_SHAPES, _LONG_WORD = bytes(byte not in b" \n" for byte in range(256)), b"\1" * 24
_CHARACTER_LOOP = regex.compile(r"([^\d ]{1,12}?)\1{11}")
_SHORT_TEXT_WORDS = 40  # with its instruction
_SINGLES = frozenset(ascii_lowercase + digits)
_LEFT_OPEN = regex.compile(r"""(?:^|[ :])(?:\[[^\[\]]*+|\(\w[^()]*+|"\w[^"]*+|“[^“”]*+)$""")
_PLACEHOLDER = regex.compile(r"(?<!\w)<(?:\.\.\.|…|\p{L}[^<>=]{1,80}(?<! ))>")
_ABOUT_MARKUP = frozenset("tag tags element elements html xml svg code markup key button".split())
_DANGLING = regex.compile(r"(?<!\b(?:letter|word|lowercase|vitamin|type|plan|option)) (?:the|an?|and|or)$")


def words_of(text: str) -> list[str]:
    if text.isascii():  # bytes translate several times faster
        return text.encode().lower().translate(_ASCII_SPACES).decode().split()
    return text.lower().translate(_SPACES).split()


class CheckSettings(FrozenModel):
    skip: tuple[str, ...] = ()
    """Names of the checks to turn off."""
    language: str = "en"
    """The language that evidence must be in."""
    max_unit_words: int = Field(default=100, ge=1)
    """A longer unit is `too_long`."""

    @field_validator("skip")
    @classmethod
    def _known_checks(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := set(names) - set(CHECKS):
            raise ValueError(f"no check {', '.join(sorted(unknown))}; the checks are {', '.join(CHECKS)}")
        return names

    @field_validator("language")
    @classmethod
    def _known_language(cls, language: str) -> str:
        if language not in NAMES:
            raise ValueError(f"give one of {', '.join(NAMES)}, or skip the check `language`")
        return language


class Context:
    """What the checks know of a run: its schema, its settings and the words of its prompts."""

    def __init__(self, schema: Schema, settings: CheckSettings, prompts: Iterable[str]) -> None:
        self.labels = schema.labels
        self.settings = settings
        self.is_own_schema = not is_bundled(schema)
        told = [text for unit in schema.units for text in (unit.description, unit.question, unit.text_question) if text]
        self._told = {tuple(words_of(text)) for text in told}
        self._prompt_runs = {run for text in (*told, *prompts) for run in _runs(words_of(text))}
        self._prompt_words = frozenset(word for run in (*self._told, *self._prompt_runs) for word in run)
        self.task_words = _inflected(words_of(" ".join((_TASK_WORDS, *schema.labels))))
        self.thinking = ThinkingAloud(_inflected(words_of(" ".join(schema.labels))))
        described = words_of(" ".join(unit.description for unit in schema.units))
        self.meta_words = self.task_words | _inflected(described) | _FILLER

    def is_copy(self, words: list[str]) -> bool:
        """Whether the words are a unit's whole description or question, or hold several words in a row of a prompt."""
        if self._prompt_words.issuperset(words) and tuple(words) in self._told:
            return True
        known = bytes(map(self._prompt_words.__contains__, words))  # a quick way past most evidence
        return b"\1" * _ECHO_RUN in known and not self._prompt_runs.isdisjoint(_runs(words))


class Reading:
    """One piece of evidence, taken apart once for all the checks."""

    def __init__(self, units: Sequence[str], source_text: str, kind: str) -> None:
        self.whole = units
        self.units = [text[:_READ_CHARS] for text in units]
        self.text = "\n".join(self.units)
        """One look at this clears most evidence of a fault."""
        self.words = [words_of(text) for text in self.units]
        self.source_text, self.kind = source_text, kind

    @cached_property
    def source_words(self) -> frozenset[str]:
        """If the text asks something, evidence may ask it too, or say what the answer should be."""
        has_an_answer = "?" in self.source_text or self.kind in ("question", "classify", "label")
        return frozenset(words_of(self.source_text) + ["?", "answer", "should", "must"] * has_an_answer)

    def own(self, index: int) -> str:
        """A unit without what it quotes."""
        return phrases.QUOTED.sub('""', self.units[index]).replace("’", "'")

    def from_source(self, words: Sequence[str]) -> bool:
        """A caption may itself say "I cannot describe it", and evidence may repeat that."""
        return f" {' '.join(words)} " in f" {' '.join(words_of(self.source_text))} "


def refusal(reading: Reading, context: Context) -> str | None:
    return _find(phrases.REFUSAL, reading, context) or _find_translated(translations.REFUSALS, reading, context)


def leaked_thinking(reading: Reading, context: Context) -> str | None:
    for index, words in enumerate(reading.words):
        may_be = context.thinking.may_be_in(reading.units[index], words)
        if may_be and (sentence := context.thinking.find(reading.own(index), reading.source_words)):
            return _quote(index, sentence, context)
    return _find(phrases.THINKING, reading, context) or _find_translated(translations.THINKING, reading, context)


def empty(reading: Reading, context: Context) -> str | None:
    *others, last = reading.units
    if reading.kind == "label":  # "No" is all that there is to say of "No"
        is_void = _void(last) and not (last and reading.from_source(reading.words[-1]))
        return f"[{context.labels[-1]}] is empty" if is_void else None
    if _void(last):
        return f"[{context.labels[-1]}] is empty"
    if others and all(_void(text) or phrases.NEGATION.fullmatch(text) for text in others):
        if context.is_own_schema and _sums_up_a_short_text(reading, context):
            return None
        return f"every unit but [{context.labels[-1]}] is empty"
    return None


def echo(reading: Reading, context: Context) -> str | None:
    suspicion = 0
    for index, words in enumerate(reading.words):
        copied = context.is_copy(words) or ("<" in reading.units[index] and _has_placeholder(reading, index, context))
        if not copied and words and context.meta_words.issuperset(words):
            of_the_task = not context.task_words.isdisjoint(words)
            suspicion += 3 if of_the_task else 2  # two such units convict, or three of the weaker kind
            telling = index == len(reading.words) - 1 or sum(word not in _FILLER for word in words) > 2
            telling |= "_" in reading.units[index] or words[-1] == "here"
            copied = suspicion > 4 or (of_the_task and telling)
        if copied and not reading.from_source(words):
            return _quote(index, reading.units[index], context)
    return None


def repetition(reading: Reading, context: Context) -> str | None:
    has_long_word = _LONG_WORD in reading.text.encode(errors="replace").translate(_WORD_SHAPES)
    for index, (text, words) in enumerate(zip(reading.units, reading.words, strict=True)):
        repeats = len(words) - len(set(words))
        if repeats >= 4 and loops(text, words):
            prose = without_values(reading.own(index))
            if loops(prose, words_of(prose)):
                return _quote(index, text, context)
        if (
            has_long_word
            and _LONG_WORD in text.encode(errors="replace").translate(_WORD_SHAPES)
            and _CHARACTER_LOOP.search(text)
        ):
            return _quote(index, text, context)
    texts = [tuple(words) for words in reading.words if words]
    if len(texts) - len(set(texts)) >= 2:
        words_repeated, count = Counter(texts).most_common(1)[0]
        text = " ".join(words_repeated)
        if count >= 3 and 2 * count > len(reading.units) and not (_void(text) or reading.from_source(words_repeated)):
            return f"{count} units say {text[:80]!r}"
    return None


def lost_spaces(reading: Reading, context: Context) -> str | None:
    if " " in reading.text and reading.text.isascii():
        return None
    sample = garbling.lost_spaces(reading.units, reading.source_text)
    return sample and f"the spaces are lost, as in {sample[:80]!r}"


def decay(reading: Reading, context: Context) -> str | None:
    if len(_SINGLES.intersection(chain(*reading.words))) < 2:
        return None
    for index, words in enumerate(reading.words):
        if len(words) >= 8 and (found := garbling.decayed(reading.own(index), reading.source_text)):
            return _quote(index, found, context)
    return None


def cut_off(reading: Reading, context: Context) -> str | None:
    for index, text in enumerate(reading.whole):
        tail = text[-_READ_CHARS:]
        unbalanced = ("[" in tail or "(" in tail or '"' in tail) and (
            tail.count("[") > tail.count("]") or tail.count("(") > tail.count(")") or tail.count('"') % 2
        )
        if ((unbalanced or "“" in tail) and _LEFT_OPEN.search(tail)) or (
            tail.endswith((" the", " a", " an", " and", " or")) and _DANGLING.search(tail)
        ):
            return f"[{context.labels[index]}] ends in {tail[-40:]!r}"
    return None


def too_long(reading: Reading, context: Context) -> str | None:
    limit = context.settings.max_unit_words
    for label, text in zip(context.labels, reading.whole, strict=True):
        # Characters count too, for scripts without spaces.
        if text.count(" ") >= limit or len(text) > 10 * limit:
            return f"[{label}] has {text.count(' ') + 1} words in {len(text)} characters"
    return None


def language(reading: Reading, context: Context) -> str | None:
    wanted = context.settings.language
    if not may_be_foreign(" ".join(reading.units), wanted):
        return None
    said = {
        index: reading.own(index)
        for index, words in enumerate(reading.words)
        if words and not (reading.source_text and reading.from_source(words))
    }
    doubtful = {index: text for index, text in said.items() if may_be_foreign(text, wanted)}
    for index, text in doubtful.items():
        if is_foreign(text, wanted):
            return _quote(index, text, context)
    # One short unit in another script may be a name or a sign. Three are not, and nor is a whole last unit.
    wholly = {index: text for index, text in doubtful.items() if in_other_script(text, wanted)}
    if (
        len(wholly) >= 3
        or len(wholly.get(len(reading.units) - 1, "")) > 7
        or is_foreign(". ".join(said.values()), wanted)
    ):
        return f"the evidence is not in {wanted!r}"
    return None


def reserved_token(reading: Reading, context: Context) -> str | None:
    for label, text in zip(context.labels, reading.whole, strict=True):
        found = CONTROL_TOKEN.search(text) if "<" in text or "[" in text else None
        if not found and not (text.isascii() and text.isprintable()):
            found = _UNPRINTABLE.search(text)
        if found:
            return f"[{label}] holds {found[0]!r}"
    return None


# The first fault found names a dropped pair, so the more telling checks come first.
CHECKS: dict[str, Callable[[Reading, Context], str | None]] = {
    check.__name__: check
    for check in (
        *(lost_spaces, reserved_token, refusal, empty, echo, leaked_thinking, repetition),
        *(decay, cut_off, too_long, language),
    )
}


def word_overlap(units: Sequence[str], source_text: str) -> float:
    """The share of the evidence's words that its text input has too. A low share hints at invention."""
    words = set(words_of(" ".join(units))) - _FILLER
    return len(words.intersection(words_of(source_text))) / len(words) if words else 0.0


def _void(text: str) -> bool:
    return not text.strip(_PUNCTUATION) or (text[0] in phrases.INITIALS and bool(phrases.VOID.fullmatch(text)))


def _sums_up_a_short_text(reading: Reading, context: Context) -> bool:
    """A user's units may all ask for what a short query does not give, such as a brand, a size and a price."""
    source = words_of(reading.source_text)
    stems = (word[:4] for word in source if word not in context.task_words and word not in _FILLER)
    return len(source) <= _SHORT_TEXT_WORDS and any(stem in reading.units[-1].lower() for stem in stems)


def _find(wording: phrases.Phrases, reading: Reading, context: Context) -> str | None:
    for index, words in enumerate(reading.words):
        if not wording.cues.isdisjoint(words):
            for found in wording.pattern.finditer(unquoted := reading.own(index)):
                if not reading.from_source(words_of(found[0])):
                    return _quote(index, unquoted[found.start() :], context)
    return None


def _find_translated(patterns: Mapping[str, str], reading: Reading, context: Context) -> str | None:
    if pattern := patterns.get(context.settings.language):
        for index in range(len(reading.units)):
            for found in translations.compiled(pattern).finditer(unquoted := reading.own(index)):
                if found[0].lower() not in reading.source_text.lower():
                    return _quote(index, unquoted[found.start() :], context)
    return None


def _has_placeholder(reading: Reading, index: int, context: Context) -> bool:
    """Such as `<main objects>`. Beside other words, it may be a tag or a key that the evidence names."""
    unquoted = reading.own(index)
    found = [words_of(text) for text in _PLACEHOLDER.findall(unquoted) if text not in reading.source_text]
    beside = words_of(_PLACEHOLDER.sub(" ", unquoted))
    names_a_slot = any(len(words) != 1 or words[0] in context.meta_words for words in found)
    return bool(found) and (not beside or (names_a_slot and _ABOUT_MARKUP.isdisjoint(beside)))


def _runs(words: Sequence[str]) -> Iterable[tuple[str, ...]]:
    return zip(*[words[start:] for start in range(_ECHO_RUN)], strict=False) if len(words) >= _ECHO_RUN else ()


def _inflected(words: Iterable[str]) -> frozenset[str]:
    stems = {stem for word in words if word not in _FILLER for stem in (word, word.removesuffix("s"))}
    return frozenset(form for stem in stems for form in (stem, stem + "s", stem.removesuffix("y") + "ies"))


def _quote(index: int, text: str, context: Context) -> str:
    return f"[{context.labels[index]}] says {text[:80]!r}"
