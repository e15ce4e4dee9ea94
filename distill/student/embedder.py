"""Generation: the student writes its evidence greedily, and is read at the boundary tokens that it wrote."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image

from distill.core.errors import UsageError, file_errors
from distill.core.records import MAX_IMAGES
from distill.metrics.recall import Floats
from distill.runtime.workers import batched
from distill.sources.marks import without_marks
from distill.student.cards import write_cards
from distill.student.data.images import Picture
from distill.student.data.prompts import NamedInput, Prompt, Prompter
from distill.student.decoding import Decoded, Tag, decode
from distill.student.evaluation.scoring import vectors
from distill.student.generations import Generation
from distill.student.model import final_states, load_trained
from distill.student.packing import each_alone, packed, with_attention
from distill.student.processor import load_processor
from distill.student.record import StudentRecord, read_record, write_record
from distill.student.written import Written
from distill.training import processes
from distill.training.seen import Keys, read_seen, write_seen

Input = str | Image.Image | Mapping[str, Any]

_PREPARING = 4  # threads


class Embedder:
    """A trained student. An input is a text, a Pillow image, or a dict with `text`, `image` or both.

    In a dict the image may also be a path or bytes, or a list of images in their order.
    """

    def __init__(self, model: Any, processor: Any, record: StudentRecord, seen: Keys | None = None) -> None:
        self.model, self.record, self._seen = model.eval(), record, seen
        limits = record.settings.max_text_tokens, record.settings.max_pixels
        self._prompter = Prompter(processor, record.instruction, *limits)
        self.tokenizer = processor.tokenizer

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
        return cls(model.to(device), processor, record, read_seen(folder))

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
        self._prompter.processor.save_pretrained(folder)
        no_adapters = {"lora_rank": None, "dora": False, "token_learning_rate": None}
        settings = self.record.settings.model_copy(update=no_adapters)
        record = self.record.model_copy(update={"settings": settings, "base_digest": None})
        write_cards(folder, record)
        write_seen(folder, self._seen)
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
        named = ((number, (*_parts(given, number), f"input {number}")) for number, given in enumerate(inputs))
        early, due = {}, 0
        for number, generation in self.generate_each(named, batch_size, limit):
            early[number] = generation
            while due in early:
                yield early.pop(due)
                due += 1

    def generate_each(
        self, inputs: Iterable[tuple[Tag, NamedInput]], at_once: int, limit: int
    ) -> Iterator[tuple[Tag, Generation]]:
        """As each ends. If an input is at fault, those before it are finished first."""
        fixed, faults = self.record.fixed_ids, list[Exception]()
        prompts = self._prompts(inputs, len(fixed) if fixed else limit, at_once, faults)
        if fixed:
            made: Iterator[Decoded[tuple[Tag, str]]] = chain.from_iterable(
                self._append(some, fixed) for some in batched(prompts, at_once)
            )
        else:
            made = decode(self.model, prompts, self._batch, at_once, limit, self.tokenizer.eos_token_id)
        for each in made:
            (tag, name), written = each.tag, Written(self.record, self.tokenizer, each.ids)
            states = torch.stack([each.states[place] for place in written.places(written.ids)])
            yield tag, written.generation(states.float().cpu().numpy(), name)
        if faults:
            raise faults[0]

    def _prompts(
        self, inputs: Iterable[tuple[Tag, NamedInput]], room: int, ahead: int, faults: list[Exception]
    ) -> Iterator[tuple[tuple[Tag, str], Prompt]]:
        """Threads prepare them ahead, so that the model does not wait for an image. They end at the first fault."""
        waiting = deque[tuple[tuple[Tag, str], Future[Prompt]]]()
        with ThreadPoolExecutor(_PREPARING) as threads:
            coming = (((tag, one[2]), threads.submit(self._prompter.prompt, *one, room)) for tag, one in inputs)
            while True:
                try:
                    waiting.extend(islice(coming, ahead - len(waiting)))
                except UsageError as fault:
                    faults.append(fault)
                if not waiting:
                    return
                tag, prompt = waiting.popleft()
                if isinstance(error := prompt.exception(), UsageError):
                    return faults.insert(0, error)
                yield tag, prompt.result()

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def _append(self, prompts: Sequence[tuple[Tag, Prompt]], ids: Sequence[int]) -> list[Decoded[Tag]]:
        inputs, lengths = packed(self.model, self._batch([prompt for _, prompt in prompts], ids))
        row = {name: value.to(self.model.device) for name, value in inputs.items()}
        with final_states(self.model, lambda states: states[:, -1:]) as seen:
            self.model(**row, **with_attention(self.model, each_alone(lengths)))
        ends = (states[-len(ids) :] for states in seen[0][0].split(lengths))
        return [Decoded(tag, ids=list(ids), states=list(end)) for (tag, _), end in zip(prompts, ends, strict=True)]

    def _batch(self, prompts: Sequence[Prompt], ending: Sequence[int] = ()) -> dict[str, torch.Tensor]:
        return self._prompter.batch(prompts, [ending] * len(prompts), "right")


@file_errors()
def _parts(given: Input, number: int) -> tuple[str, list[Picture]]:
    parts = {"text": given} if isinstance(given, str) else {"image": given} if isinstance(given, Image.Image) else given
    if not isinstance(parts, Mapping) or parts.keys() - {"text", "image"}:
        raise UsageError(f"Input {number} is not a text, an image, or a dict with the keys text and image.")
    text, image = parts.get("text") or "", parts.get("image")
    listed = image if isinstance(image, list | tuple) else [] if image is None else [image]
    listed = [each for each in listed if not isinstance(each, str) or each]
    if len(listed) > MAX_IMAGES:
        raise UsageError(f"Input {number} has {len(listed):,} images, and the limit is {MAX_IMAGES}.")
    images = [Path(each).expanduser().read_bytes() if isinstance(each, str | Path) else each for each in listed]
    if not isinstance(text, str) or not all(isinstance(each, bytes | Image.Image) for each in images):
        raise UsageError(
            f"Input {number} needs a string as its text, and a path, bytes or a Pillow image as its image."
        )
    if not text and not images:
        raise UsageError(f"Input {number} is empty.")
    return without_marks(text, len(images)), images
