"""Generation: the student writes its evidence greedily, and is read at the boundary tokens that it wrote."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from transformers import GenerationConfig

from distill.core.errors import UsageError, file_errors
from distill.metrics.recall import Floats
from distill.sources.texts import without_placeholder
from distill.student.cards import write_cards
from distill.student.data.prompts import NamedInput, Prompt, Prompter
from distill.student.evaluation.scoring import vectors
from distill.student.generations import Generation
from distill.student.model import final_states, load_trained
from distill.student.processor import load_processor
from distill.student.record import StudentRecord, read_record, write_record
from distill.student.written import Written
from distill.training import processes

Input = str | Image.Image | Mapping[str, Any]


class Embedder:
    """A trained student. An input is a text, a Pillow image, or a dict with `text`, `image` or both.

    In a dict the image may also be a path or bytes.
    """

    def __init__(self, model: Any, processor: Any, record: StudentRecord) -> None:
        self.model, self.record = model.eval(), record
        limits = record.settings.max_text_tokens, record.settings.max_pixels
        self._prompter = Prompter(processor, record.instruction, *limits)
        self.tokenizer = processor.tokenizer
        self._own_generation = model.generation_config
        # The model's own settings may sample or penalise, and would stop before the last token has its state.
        model.generation_config = GenerationConfig(do_sample=False, pad_token_id=self.tokenizer.eos_token_id)

    @classmethod
    @file_errors()
    def from_pretrained(cls, folder: str | Path, *, device: str | None = None, bf16: bool | None = None) -> Self:
        """From what `distill train` wrote, or a checkpoint. By default on a GPU and in bf16, if there is one."""
        folder = Path(folder).expanduser()
        record = read_record(folder)
        device = device or processes.device()
        if bf16 is None:
            bf16 = torch.device(device).type == "cuda" and processes.has_bf16()
        processor = load_processor(str(folder), record.model if record.settings.lora_rank else None)
        model = load_trained(folder, record, processor.tokenizer, torch.bfloat16 if bf16 else torch.float32)
        return cls(model.to(device), processor, record)

    @file_errors()
    def save_pretrained(self, folder: str | Path) -> None:
        """Write the student as a whole model, with any adapters merged in. vLLM can serve that folder."""
        folder = Path(folder).expanduser()
        if folder.exists() and any(folder.iterdir()):
            raise UsageError(f"{folder} holds files already. Choose an empty folder.")
        if self.model.dtype != torch.float32:
            raise UsageError(
                "The student was loaded in bf16, and saving would round its weights. Load it with bf16=False."
            )
        self.write_whole(folder)

    def write_whole(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self._own_generation.to_json_file(folder / "generation_config.json")
        self._prompter.processor.save_pretrained(folder)
        no_adapters = {"lora_rank": None, "dora": False, "token_learning_rate": None}
        settings = self.record.settings.model_copy(update=no_adapters)
        record = self.record.model_copy(update={"settings": settings, "base_digest": None})
        write_cards(folder, record)
        write_record(folder, record, record.step)

    def encode(
        self,
        inputs: Iterable[Input],
        *,
        batch_size: int = 16,
        max_new_tokens: int | None = None,
        readouts: Sequence[str] | None = None,
    ) -> Floats:
        """One unit vector for each input, as the rows of an array. `readouts` names other tokens than the variant's."""
        tokens = self.record.choose(None if readouts is None else list(readouts))
        made = self.generate(inputs, batch_size=batch_size, max_new_tokens=max_new_tokens)
        empty = np.empty((0, self.model.config.get_text_config().hidden_size), np.float32)
        return np.concatenate([empty, *(vectors([each], tokens) for each in made)])

    def generate(
        self, inputs: Iterable[Input], *, batch_size: int = 16, max_new_tokens: int | None = None
    ) -> Iterator[Generation]:
        """For each input: its `text`, `finish_reason`, `well_formed`, `missing` tokens, and `states` by token."""
        if isinstance(inputs, str | Image.Image | Mapping):
            raise UsageError("Give a list of inputs, even for one.")
        limit = self.record.max_new_tokens if max_new_tokens is None else max_new_tokens
        if min(batch_size, limit) < 1:
            raise UsageError("batch_size and max_new_tokens must be at least 1.")
        numbered = enumerate(inputs)
        while batch := list(islice(numbered, batch_size)):
            yield from self.generate_batch(
                [(*_parts(encoded, number), f"input {number}") for number, encoded in batch], limit
            )

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def generate_batch(self, inputs: Sequence[NamedInput], limit: int) -> list[Generation]:
        fixed = self.record.fixed_ids
        prompts = [self._prompter.prompt(*one, room=len(fixed) if fixed else limit) for one in inputs]
        ids, states = self._append(prompts, fixed) if fixed else self._generate(prompts, limit)
        generations = []
        for new_ids, its_states in zip(ids, states, strict=True):
            written = Written(self.record, self.tokenizer, new_ids)
            generations.append(written.generation(its_states[written.places(written.ids)].float().cpu().numpy()))
        return generations

    def _generate(self, prompts: Sequence[Prompt], limit: int) -> tuple[list[list[int]], torch.Tensor]:
        """The new ids, and the state of each. A token gets its state when it is fed back, so one more step is run."""
        batch = self._on_device(prompts, ())
        start, end = batch["input_ids"].shape[1], self.tokenizer.eos_token_id

        def ended(ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            return (ids[:, start:-1] == end).any(dim=1)

        with final_states(self.model, lambda states: states[:, -1:]) as seen:
            ids = self.model.generate(**batch, max_new_tokens=limit + 1, stopping_criteria=[ended], use_cache=True)
        return ids[:, start:-1].tolist(), torch.cat(seen[1:], dim=1)  # the first pass is over the prompt

    def _append(self, prompts: Sequence[Prompt], ids: Sequence[int]) -> tuple[list[list[int]], torch.Tensor]:
        with final_states(self.model, lambda states: states[:, -1:]) as seen:
            self.model(**self._on_device(prompts, ids), use_cache=False)
        return [list(ids)] * len(prompts), seen[0][:, -len(ids) :]

    def _on_device(self, prompts: Sequence[Prompt], ending: Sequence[int]) -> dict[str, torch.Tensor]:
        batch = self._prompter.batch(prompts, [ending] * len(prompts), "left")
        return {name: value.to(self.model.device) for name, value in batch.items()}


@file_errors()
def _parts(given: Input, number: int) -> tuple[str, bytes | Image.Image | None]:
    parts = {"text": given} if isinstance(given, str) else {"image": given} if isinstance(given, Image.Image) else given
    if not isinstance(parts, Mapping) or parts.keys() - {"text", "image"}:
        raise UsageError(f"Input {number} is not a text, an image, or a dict with the keys text and image.")
    text, image = parts.get("text") or "", parts.get("image")
    if isinstance(image, str | Path):
        image = Path(image).expanduser().read_bytes() if image else None
    if not isinstance(text, str) or not isinstance(image, bytes | Image.Image | None):
        raise UsageError(
            f"Input {number} needs a string as its text, and a path, bytes or a Pillow image as its image."
        )
    if not text and image is None:
        raise UsageError(f"Input {number} is empty.")
    return without_placeholder(text, image is not None), image
