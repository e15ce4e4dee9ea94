"""The student's tokenizer, with the boundary tokens added."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from distill.core.errors import UsageError, first_line


class StudentTokenizer:
    def __init__(self, serialized: str, tokens: Sequence[str]) -> None:
        from tokenizers import Tokenizer

        self._backend = Tokenizer.from_str(serialized)
        self._backend.no_truncation()
        self._backend.no_padding()
        self._backend.post_processor = None  # it would trim spaces off the offsets
        self.serialized = serialized
        self.token_ids: list[int] = [self._backend.token_to_id(token) for token in tokens]
        added = self._backend.get_added_tokens_decoder().values()
        self.special_tokens = sorted({token.content for token in added if token.special} - set(tokens))

    @classmethod
    def load(cls, name: str, tokens: Sequence[str]) -> Self:
        if name.startswith(("/", ".")) and not Path(name).is_dir():
            raise UsageError(f"No tokenizer folder {name}.")
        from transformers import AutoTokenizer

        try:
            tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            tokenizer.add_tokens(list(tokens))
            serialized = tokenizer.backend_tokenizer.to_str()
        except Exception as error:  # the hub and the file formats raise many kinds
            cause = first_line(error)
            raise UsageError(f"Cannot load the tokenizer {name!r}: {cause}") from error
        return cls(serialized, tokens)

    @classmethod
    def read(cls, file: Path, tokens: Sequence[str]) -> Self:
        """One that a build has stored, with the tokens already added."""
        try:
            return cls(file.read_text("utf-8"), tokens)
        except Exception as error:  # the library raises no narrower kind
            raise UsageError(f"{file} is missing or damaged: {first_line(error)}") from error

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._backend.encode_batch_fast(texts, add_special_tokens=False)]

    def with_offsets(self, texts: Sequence[str]) -> list[Any]:
        """Encodings with `ids` and `token_to_chars`."""
        return list(self._backend.encode_batch(texts, add_special_tokens=False))
