"""Tokenizing word by word, and remembering each word's ids. An input's targets all have the same words.

It is exact for the byte-level tokenizers of Qwen, Llama 3, GPT-2 and SmolVLM. Before they merge anything, they cut a
text into pieces, and no piece runs from a word into the space after it. Any other tokenizer does not use this.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

import regex

Encode = Callable[[Sequence[str]], list[list[int]]]

_MOST_WORDS = 200_000
_SPACE_AFTER_WHITESPACE = regex.compile(r"(?:^|[\s\x1c-\x1f]) ")
_CUT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_KNOWN_CUTS = [{"Regex": _CUT.replace("DIGITS", digits)} for digits in (r"\p{N}", r"\p{N}{1,3}")]


def cuts_before_spaces(tokenizer: Mapping[str, Any]) -> bool:
    """`tokenizer` is the content of a tokenizer.json."""
    cutter = tokenizer["pre_tokenizer"] or {}
    match cutter.get("pretokenizers", [cutter]):
        case [*digits, {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}]:
            is_known = all(step["type"] == "Digits" for step in digits)
        case [
            {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False},
            {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
        ]:
            is_known = pattern in _KNOWN_CUTS
        case _:
            is_known = False
    added, model = tokenizer["added_tokens"], tokenizer["model"]
    return (
        is_known
        and tokenizer["normalizer"] in (None, {"type": "NFC"})
        and model["type"] == "BPE"
        and not any(model.get(name) for name in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"))
        and not any(
            " " in token["content"] or token["lstrip"] or token["rstrip"] or token["single_word"] for token in added
        )
    )


class WordCache:
    def __init__(self, encode: Encode) -> None:
        self._encode = encode
        self._first: dict[str, list[int]] = {}
        self._after_a_space: dict[str, list[int]] = {}

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        if len(self._first) + len(self._after_a_space) > _MOST_WORDS:
            self._first, self._after_a_space = {}, {}
        split = [[text] if _has_a_run_of_whitespace(text) else text.split(" ") for text in texts]
        firsts = [words.pop(0) for words in split]
        self._learn(self._first, set(firsts), "")
        self._learn(self._after_a_space, set(chain.from_iterable(split)), " ")
        first, later = self._first, self._after_a_space.__getitem__
        return [
            [*first[word], *chain.from_iterable(map(later, words))] for word, words in zip(firsts, split, strict=True)
        ]

    def _learn(self, known: dict[str, list[int]], words: set[str], before: str) -> None:
        new = [word for word in words if word not in known]
        known.update(zip(new, self._encode([before + word for word in new]), strict=True))


def _has_a_run_of_whitespace(text: str) -> bool:
    """Such a run is cut in its own way. The first test is a quick way past most targets."""
    if text.isascii() and "  " not in text and "\n " not in text and text.replace("\n", "").isprintable():
        return text.startswith(" ")
    return bool(_SPACE_AFTER_WHITESPACE.search(text))
