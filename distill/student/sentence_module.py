"""A student as a module of sentence-transformers. Saved folders name this file and class, so neither may move."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from PIL import Image
from sentence_transformers.base.modules import InputModule

from distill.core.errors import UsageError
from distill.encoders.loading import HUB_OPTIONS
from distill.student.embedder import Embedder
from distill.training import processes


class EviAlignStudent(InputModule):  # type: ignore[misc]
    """For encoding only. To train a student further, give it to `distill train --model`."""

    def __init__(self, embedder: Embedder) -> None:
        super().__init__()
        self._embedder, self.network = embedder, embedder.model  # as a child, it moves with `.to`
        self.tokenizer = embedder.tokenizer
        self.max_seq_length = embedder.record.settings.max_text_tokens

    @property
    def modalities(self) -> list[Any]:
        return ["text", "image", ("image", "text"), "message"]  # the last is their name for a batch of mixed kinds

    @classmethod
    def load(cls, model_name_or_path: str, **options: Any) -> Self:
        folder = cls.load_dir_path(
            model_name_or_path, **{name: options[name] for name in HUB_OPTIONS if name in options}
        )
        dtype = (options.get("model_kwargs") or {}).get("dtype")
        bf16 = processes.has_bf16() if dtype in (None, "auto") else dtype in ("bfloat16", torch.bfloat16)
        return cls(Embedder.from_pretrained(folder, device="cpu", bf16=bf16))

    def preprocess(self, inputs: Sequence[Any], prompt: str | None = None, **_: Any) -> dict[str, Any]:
        return {"inputs": [_ours(given, prompt or "") for given in inputs]}

    def forward(self, features: dict[str, Any], **_: Any) -> dict[str, Any]:
        vectors = self._embedder.encode(features["inputs"], batch_size=len(features["inputs"]))
        return {**features, "sentence_embedding": torch.from_numpy(vectors).to(self.network.device)}

    def save(self, output_path: str, *_: Any, **__: Any) -> None:
        self._embedder.write_whole(Path(output_path))

    def get_embedding_dimension(self) -> int:
        return int(self.network.config.get_text_config().hidden_size)


def _ours(given: Any, prompt: str) -> dict[str, Any]:
    """As elsewhere in that library, the name of an image file means the image. A URL is never fetched."""
    if isinstance(given, str) and not _is_an_image_file(given):
        given = {"text": given}
    elif isinstance(given, str | Path | Image.Image):
        given = {"image": given}
    if not isinstance(given, Mapping) or "role" in given:
        raise UsageError("A student takes texts, images, and dicts with the keys text and image.")
    return {**given, "text": prompt + (given.get("text") or "")} if prompt else dict(given)


def _is_an_image_file(text: str) -> bool:
    return len(text) < 250 and Path(text).suffix.lower() in Image.registered_extensions() and Path(text).is_file()
