"""Whether text is in another language, going by its script and its function words.

Statistical detectors misjudge the short noun lists that evidence consists of, and would be the
slowest step of a run. These rules refuse only on plain signs, and so let names through.
"""

from functools import cache

import regex

_FUNCTION_WORDS = {
    "en": "the and of with on in at to is are from near by its for a an",
    "de": "der die das und mit auf ein eine einem einer einen ist sind im dem den von vor neben steht zu in an am",
    "es": "el la los las un una y con en de del sobre está es que por para al junto a",
    "fr": "le la les un une et avec sur dans de des du est sont au aux près devant en qui",
    "it": "il lo la gli le un una e con su sul sulla di del della è che nel nella per in a",
    "nl": "de het een en met op van is zijn voor naast bij staat in",
    "pt": "o os as um uma e com em de do da dos das sobre está é que na ao a",
}
_SCRIPTS = dict.fromkeys(_FUNCTION_WORDS, r"\p{Latin}") | {
    "ar": r"\p{Arabic}",
    "hi": r"\p{Devanagari}",
    "ja": r"\p{Han}\p{Hiragana}\p{Katakana}ー",
    "ko": r"\p{Hangul}\p{Han}",
    "ru": r"\p{Cyrillic}",
    "zh": r"\p{Han}",
}
NAMES = {
    "ar": "Arabic",
    "de": "German",
    "en": "English",
    "es": "Spanish",
    "fr": "French",
    "hi": "Hindi",
    "it": "Italian",
    "ja": "Japanese",
    "ko": "Korean",
    "nl": "Dutch",
    "pt": "Portuguese",
    "ru": "Russian",
    "zh": "Chinese",
}

_WORDS = {language: frozenset(words.split()) for language, words in _FUNCTION_WORDS.items()}
_LETTER = regex.compile(r"\p{L}")
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]")
_NAME_PARTICLES = regex.compile(
    r"(?<=\p{Lu}[\w'’.-]{0,30})(?: (?:d[aeiou]s?|del|della|de[nr]|l[ae]s?|los|el|et|y|e|van|von)){1,3} (?=\p{Lu})"
)
_CLAUSE_MARK = regex.compile(r"[，。、；的在着のがを]")


def may_be_foreign(text: str, language: str) -> bool:
    """A quick test that most text fails. If a text fails it, so does every part of that text."""
    return not (text.isascii() and language in _WORDS) or len(_foreign_words(language).intersection(text.split())) >= 3


def is_foreign(text: str, language: str) -> bool:
    return may_be_foreign(text, language) and (_foreign_script(text, language) or _foreign_grammar(text, language))


def in_other_script(text: str, language: str) -> bool:
    letters = "".join(_foreign_word(language).findall(text))
    return len(letters) >= len(_LETTER.findall(text)) > 0


def _foreign_script(text: str, language: str) -> bool:
    words = [word for word in _foreign_word(language).findall(text) if not word[0].isupper()]
    letters = "".join(words)
    unspaced = len(_UNSPACED.findall(letters))
    # A character of these scripts says about as much as three letters.
    weight = len(letters) + 2 * unspaced
    if weight <= len(_LETTER.findall(text)) - len(letters):
        return False
    if unspaced:
        return unspaced >= 14 or (unspaced >= 5 and bool(_CLAUSE_MARK.search(text)))
    return len(words) >= (3 if letters.islower() else 4)


def _foreign_grammar(text: str, language: str) -> bool:
    words = _NAME_PARTICLES.sub(" ", text).split()  # with their case, so that "La" and "Del" do not count either
    suspects = _foreign_words(language).intersection(words)
    native = _WORDS.get(language, frozenset())
    own_count = sum(word in native for word in words)
    return any(
        len(suspects & theirs) >= 3 and sum(word in theirs for word in words) > max(own_count, len(words) / 6)
        for other, theirs in _WORDS.items()
        if other != language
    )


@cache
def _foreign_words(language: str) -> frozenset[str]:
    return frozenset().union(*_WORDS.values()) - _WORDS.get(language, frozenset())


@cache
def _foreign_word(language: str) -> regex.Pattern[str]:
    return regex.compile(rf"[[\p{{L}}\p{{M}}]--[{_SCRIPTS[language]}\p{{Inherited}}]]+", regex.V1)
