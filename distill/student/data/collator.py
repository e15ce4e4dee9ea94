"""Shard rows into a model's inputs."""

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import torch
from PIL import Image

from distill.core.errors import UsageError, file_errors, log
from distill.core.ids import digest_bytes
from distill.core.records import ROLES, per_image
from distill.images.folder import ImageFolder
from distill.shards.variant_folder import image_paths_in, images_in
from distill.sources.inputs import possible_ids
from distill.student.data.images import read_image
from distill.student.data.prompts import Prompt, Prompter, padded
from distill.student.data.shards import Shards, find_variant
from distill.student.model import add_boundary_tokens
from distill.student.processor import load_processor
from distill.student.settings import MAX_TEXT_TOKENS
from distill.student.training.loss import IGNORED, NO_NEGATIVE
from distill.student.training.plan import instruction_for
from distill.training.seen import key_of

_CHECKED_ROWS = 64


class Collator:
    """Turns B rows of one variant into a batch of 2B sequences: the queries, then their candidates.

    Beside the model's own inputs, a batch holds `labels` (the target and its EOS, unshifted, and -100 elsewhere),
    `readout_positions` (for each sequence, K indices after padding) and `input_keys` (equal for equal inputs).
    `processor` is a model's name or folder, or a loaded processor, whose tokenizer then gains the boundary tokens.
    """

    @file_errors()
    def __init__(
        self,
        shards: str | Path,
        processor: Any,
        *,
        images: str | Path | None = None,
        instruction: str | None = None,
        padding_side: Literal["left", "right"] = "right",
        max_text_tokens: int = MAX_TEXT_TOKENS,
        max_pixels: int | None = None,
    ) -> None:
        if padding_side not in ("left", "right"):
            raise UsageError(f"padding_side is 'left' or 'right', not {padding_side!r}.")
        opened = Shards(find_variant(Path(shards).expanduser(), None), Path(images) if images else None)
        self.processor = load_processor(str(processor)) if isinstance(processor, str | Path) else processor
        self.instruction = instruction_for(opened.card.unit_schema, None) if instruction is None else instruction
        self._tokens = opened.card.unit_schema.tokens
        self.processor.tokenizer.add_tokens(list(self._tokens))
        _require_same_tokenizer(opened, self.processor.tokenizer)
        max_pixels = opened.max_pixels if max_pixels is None else max_pixels
        self._prompter = Prompter(self.processor, self.instruction, max_text_tokens, max_pixels)
        self._image_root = opened.image_root
        self._generates = opened.fixed_ids is None
        self._side = padding_side
        self._checks_images, self._changed = not opened.is_imported, set[str]()

    def add_tokens_to(self, model: Any) -> None:
        """Give a model that was never trained with them the boundary tokens, embedded as copies of EOS."""
        add_boundary_tokens(model, self.processor.tokenizer, self._tokens)

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, torch.Tensor]:
        return self.batch(rows, blank=False)

    def batch(
        self, rows: Sequence[Mapping[str, Any]], blank: bool, mined: Sequence[Mapping[str, Any] | None] = ()
    ) -> dict[str, torch.Tensor]:
        """The candidates of the `mined` rows follow the pairs, and are read but not labelled.

        With `blank`, a last sequence holds a blank image, and is neither read nor labelled.
        """
        sides = [(row, role) for role in ROLES for row in rows]
        sides += [(row or rows[0], ROLES[1]) for row in mined]
        keys = [key_of(row[f"{role}_id"]) for row, role in sides[: 2 * len(rows)]]
        keys += [key_of(row["pos_id"]) if row else NO_NEGATIVE for row in mined]
        end = [self.processor.tokenizer.eos_token_id] if self._generates else []
        targets = [[*row[f"{role}_target_ids"], *end] for row, role in sides]
        prompts = [self._prompt(row, role, len(target)) for (row, role), target in zip(sides, targets, strict=True)]
        if blank:
            prompts.append(self._prompter.prompt("", [Image.new("RGB", (64, 64))], "a blank image", 0))
            targets.append([])
        batch = self._prompter.batch(prompts, targets, self._side)
        places = [[0] * len(prompt.ids) + [1] * len(target) for prompt, target in zip(prompts, targets, strict=True)]
        in_target = padded(places, 0, self._side)
        starts = in_target[: len(sides)].argmax(dim=1, keepdim=True)
        in_target[2 * len(rows) :] = 0
        return batch | {
            "labels": batch["input_ids"].where(in_target.bool() & self._generates, IGNORED),
            "readout_positions": starts + torch.tensor([row[f"{role}_readout_positions"] for row, role in sides]),
            "input_keys": torch.tensor(keys),
        }

    def _prompt(self, row: Mapping[str, Any], role: str, room: int) -> Prompt:
        images, paths = images_in(row, role), image_paths_in(row, role)
        if len(images) < len(paths):
            if self._image_root is None:
                raise UsageError(f"Pair {row['pair_id']} lacks its column {role}_image. Pass the shards' rows whole.")
            images = [read_image(_images(self._image_root, os.getpid()), path) for path in paths]
        name = f"pair {row['pair_id']} ({', '.join(paths) or role})"
        if self._checks_images and images and isinstance(images[0], bytes):
            self._compare(row[f"{role}_id"], role, row[f"{role}_text"], images, name)
        return self._prompter.prompt(row[f"{role}_text"], images, name, room)

    def _compare(self, stored_id: str, role: str, text: str, images: Sequence[bytes], name: str) -> None:
        ids = possible_ids([role], text, per_image(map(digest_bytes, images)))
        if stored_id not in self._changed and stored_id not in ids:
            self._changed.add(stored_id)
            if len(self._changed).bit_count() == 1:
                log.warning(
                    "The image of %s is not the one that the teacher saw, so its evidence may be false. "
                    "Check --images, or run `distill run` again. Such inputs so far: %d.",
                    *(name, len(self._changed)),
                )


@lru_cache(maxsize=8)
def _images(root: Path, process: int) -> ImageFolder:
    """One for each process: a loader's forked workers must not share an open archive."""
    return ImageFolder(root)


def _require_same_tokenizer(shards: Shards, tokenizer: Any) -> None:
    """Compare tokenizers by the ids that they give, since one tokenizer can have many names."""
    tokens = shards.card.unit_schema.tokens
    token_ids = tuple(tokenizer.convert_tokens_to_ids(list(tokens)))

    def agrees(text: str, ids: list[int]) -> bool:
        if tokenizer.encode(text, add_special_tokens=False) == ids:
            return True
        for token in tokens:  # Distributed encodes the text first, and places the tokens afterwards
            text = text.replace(token, "")
        return bool(tokenizer.encode(text, add_special_tokens=False) == [id for id in ids if id not in token_ids])

    targets = shards.rows.select_columns(["qry_target", "qry_target_ids"])
    sample = targets[:: max(1, len(targets) // _CHECKED_ROWS)]
    if token_ids != shards.card.token_ids or not all(map(agrees, sample["qry_target"], sample["qry_target_ids"])):
        raise UsageError(
            f"{shards.folder} was made with another tokenizer ({shards.card.tokenizer}). "
            f"Build it again with `distill build --tokenizer {tokenizer.name_or_path}`, which asks no teacher."
        )
