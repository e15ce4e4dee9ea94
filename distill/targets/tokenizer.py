"""The student's tokenizer, with the boundary tokens added."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

import orjson

from distill.core.errors import UsageError, first_line
from distill.core.ids import digest_bytes
from distill.runtime.workers import in_order
from distill.targets.word_cache import WordCache, cuts_before_spaces


class StudentTokenizer:
    def __init__(self, serialized: str, tokens: Sequence[str]) -> None:
        from tokenizers import Tokenizer

        self._backend = Tokenizer.from_str(serialized)
        self._backend.no_truncation()
        self._backend.no_padding()
        self._backend.post_processor = None  # it would trim spaces off the offsets
        self.serialized, self._tokens = serialized, tokens
        self.token_ids: list[int] = [self._backend.token_to_id(token) for token in tokens]
        added = self._backend.get_added_tokens_decoder().values()
        self.special_tokens = sorted({token.content for token in added if token.special} - set(tokens))

    @classmethod
    def load(cls, name: str, tokens: Sequence[str]) -> Self:
        if name.startswith(("/", ".")) and not Path(name).is_dir():
            raise UsageError(f"No tokenizer folder {name}.")
        if "transformers" in sys.modules:
            return cls(_serialize(tokens, name), tokens)
        (serialized,) = in_order(partial(_without_torch, tokens), [name], workers=1)
        return cls(serialized, tokens)

    @classmethod
    def read(cls, file: Path, tokens: Sequence[str]) -> Self:
        """One that a build has stored, with the tokens already added."""
        try:
            return cls(file.read_text("utf-8"), tokens)
        except Exception as error:  # the library raises no narrower kind
            raise UsageError(f"{file} is missing or damaged: {first_line(error)}") from error

    def __reduce__(self) -> tuple[type[Self], tuple[str, Sequence[str]]]:
        return type(self), (self.serialized, self._tokens)

    @cached_property
    def hash(self) -> str:
        return digest_bytes(self.serialized.encode())

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        return self._words.ids(texts) if self._words else self._encode(texts)

    def with_ends(self, texts: Sequence[str]) -> Iterator[tuple[list[int], Callable[[int], int]]]:
        """Each text's ids, and a function from an id's index to where in the text it ends."""
        quick = [text for text in texts if text.isascii()] if self._words else []
        by_text = dict(zip(quick, self.ids(quick), strict=True))
        encodings = iter(self._backend.encode_batch([t for t in texts if t not in by_text], add_special_tokens=False))
        for text in texts:
            # In ASCII, a byte-level token has as many characters as it covers, unless the vocabulary lacks a byte.
            if (ids := by_text.get(text)) is not None:
                ends = list(accumulate(map(self._lengths.__getitem__, ids), initial=0))
                if ends[-1] == len(text):
                    yield ids, ends[1:].__getitem__
                    continue
            encoding = next(encodings) if ids is None else self._backend.encode(text, add_special_tokens=False)
            yield encoding.ids, partial(_end_of, encoding)

    @cached_property
    def _words(self) -> WordCache | None:
        return WordCache(self._encode) if cuts_before_spaces(orjson.loads(self._backend.to_str())) else None

    @cached_property
    def _lengths(self) -> dict[int, int]:
        return {token_id: len(token) for token, token_id in self._backend.get_vocab().items()}

    def _encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._backend.encode_batch_fast(texts, add_special_tokens=False)]


def _without_torch(tokens: Sequence[str]) -> Callable[[str], str]:
    """For a worker. transformers would import PyTorch, which takes seconds, and 400 MB for as long as a run lasts."""
    sys.modules["torch"] = None  # type: ignore[assignment]
    os.environ["TRANSFORMERS_NO_ADVISORY_WARNINGS"] = "1"
    return partial(_serialize, tokens)


def _serialize(tokens: Sequence[str], name: str) -> str:
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        tokenizer.add_tokens(list(tokens))
        return str(tokenizer.backend_tokenizer.to_str())
    except Exception as error:  # the hub and the file formats raise many kinds
        raise UsageError(f"Cannot load the tokenizer {name!r}: {first_line(error)}") from error


def _end_of(encoding: Any, index: int) -> int:
    return int(encoding.token_to_chars(index)[1])
