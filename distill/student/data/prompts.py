"""Inputs into prompts, and prompts into a padded batch. Training and encoding share both."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence

from distill.core.errors import UsageError, log
from distill.evidence.text import escape_tokens
from distill.student.data.images import Picture, fitted
from distill.student.packing import TOKEN_TYPES

NamedInput = tuple[str, Sequence[Picture], str]  # a text, its images, and a name for messages


class Prompt(NamedTuple):
    ids: list[int]
    """With the images expanded."""
    token_types: list[int] | None
    pixels: dict[str, torch.Tensor]


class Prompter:
    def __init__(self, processor: Any, instruction: str, max_text_tokens: int, max_pixels: int) -> None:
        self.processor = processor
        self.tokenizer = processor.tokenizer
        self._instruction = escape_tokens(instruction, ())
        self._max_text_tokens = max_text_tokens
        self._max_pixels = max_pixels
        self._reserved = [token for token in self.tokenizer.get_added_vocab() if token.startswith("<")]
        self._texts_cut = 0

    def prompt(self, text: str, images: Sequence[Picture], name: str, room: int) -> Prompt:
        """The images, the text and the instruction as one user turn, with `room` left in the context after it."""
        made = self.processor(
            text=[self.rendered(self.words(text, name), len(images))],
            images=fitted(images, self._max_pixels, name) or None,
            add_special_tokens=False,
            truncation=False,  # a tokenizer may have been saved with a length to cut or pad to
            padding=False,
            return_tensors="pt",
        )
        ids, types = made.pop("input_ids")[0].tolist(), made.pop(TOKEN_TYPES, None)
        if len(ids) + room > self.tokenizer.model_max_length:
            raise UsageError(
                f"The prompt of {name} takes {len(ids):,} tokens and its target {room:,}, but the model holds "
                f"{self.tokenizer.model_max_length:,}. Lower --max-pixels or --max-text-tokens."
            )
        pixels = {key: value for key, value in made.items() if key not in ("attention_mask", "token_type_ids")}
        return Prompt(ids, None if types is None else types[0].tolist(), pixels)

    def words(self, text: str, name: str) -> str:
        return "\n".join(filter(None, (self._cut(escape_tokens(text, self._reserved), name), self._instruction)))

    def rendered(self, words: str, images: int) -> str:
        turn = {"role": "user", "content": [*[{"type": "image"}] * images, {"type": "text", "text": words}]}
        return str(self.processor.apply_chat_template([turn], add_generation_prompt=True, tokenize=False))

    def batch(self, prompts: Sequence[Prompt], endings: Sequence[Sequence[int]], side: str) -> dict[str, torch.Tensor]:
        """The model's inputs for each prompt followed by its ending."""
        rows = [[*prompt.ids, *ending] for prompt, ending in zip(prompts, endings, strict=True)]
        batch = {
            # Masked, so any id will do, and not every tokenizer has one for padding.
            "input_ids": padded(rows, self.tokenizer.eos_token_id, side),
            "attention_mask": padded([[1] * len(row) for row in rows], 0, side),
        }
        if prompts[0].token_types is not None:
            types = [[*(own.token_types or ()), *[0] * len(end)] for own, end in zip(prompts, endings, strict=True)]
            batch[TOKEN_TYPES] = padded(types, 0, side)
        shown = [prompt.pixels for prompt in prompts if prompt.pixels]
        return batch | {key: _joined([pixels[key] for pixels in shown]) for key in (shown[0] if shown else ())}

    def _cut(self, text: str, name: str) -> str:
        spans = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True).offset_mapping
        if len(spans) <= self._max_text_tokens:
            return text
        self._texts_cut += 1
        if self._texts_cut.bit_count() == 1:
            log.warning(
                "The text of %s is cut from %d tokens to %d (--max-text-tokens). Texts cut so far: %d.",
                *(name, len(spans), self._max_text_tokens, self._texts_cut),
            )
        return text[: spans[self._max_text_tokens][0]]


def padded(rows: Sequence[Sequence[int]], value: int, side: str) -> torch.Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=value, padding_side=side)


def _joined(parts: list[torch.Tensor]) -> torch.Tensor:
    if len({part.shape[1:] for part in parts}) == 1:
        return torch.cat(parts)
    return pad_sequence([part[0] for part in parts], batch_first=True)  # unequal tiles; the model skips those of zeros
