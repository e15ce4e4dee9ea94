"""Frozen encoders: CLIP, SigLIP and their kin through transformers, and text models through sentence-transformers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from transformers import AutoConfig, AutoModel, AutoProcessor

from distill.core.errors import UsageError
from distill.core.ids import digest
from distill.encoders.loading import loading, weights_digest
from distill.runtime.devices import device_with_room

Vectors = NDArray[np.float32]


class Encoder(Protocol):
    """It gives each vector as the model makes it, before any normalisation."""

    name: str
    id: str
    """A hash of the weights and of how they are read."""
    sees_images: bool

    def texts(self, texts: Sequence[str]) -> Vectors: ...

    def images(self, images: Sequence[Image.Image]) -> Vectors: ...


def load_encoder(name: str, at_cls: bool = False) -> Encoder:
    """With `at_cls`, a text model is read at its first token, as SimCSE is."""
    name = str(Path(name).expanduser()) if name.startswith("~") else name
    with loading(name):
        is_sentence_folder = (Path(name) / "modules.json").is_file()
        is_dual = not is_sentence_folder and hasattr(AutoConfig.from_pretrained(name), "vision_config")
        return _DualEncoder(name) if is_dual else _TextEncoder(name, at_cls)


class _DualEncoder:
    sees_images = True

    def __init__(self, name: str) -> None:
        model = AutoModel.from_pretrained(name, dtype=torch.float32, trust_remote_code=False, use_kernels=False)
        if not hasattr(model, "get_text_features"):
            raise ValueError("it has no text tower, as CLIP and SigLIP have")
        self.name, self.id = name, digest("encoder", "dual", weights_digest(model))
        self._model, self._processor = model.to(device_with_room()), AutoProcessor.from_pretrained(name)

    def texts(self, texts: Sequence[str]) -> Vectors:
        # SigLIP learnt from lower-case texts of one length, and reads the last place. CLIP minds neither.
        length = self._model.config.text_config.max_position_embeddings
        options = {"padding": "max_length", "truncation": True, "max_length": length, "return_tensors": "pt"}
        return self._read(self._model.get_text_features, self._processor(text=[t.lower() for t in texts], **options))

    def images(self, images: Sequence[Image.Image]) -> Vectors:
        return self._read(self._model.get_image_features, self._processor(images=list(images), return_tensors="pt"))

    def _read(self, tower: Any, inputs: Any) -> Vectors:
        with torch.inference_mode():
            return np.asarray(tower(**inputs.to(self._model.device)).pooler_output.cpu())


class _TextEncoder:
    sees_images = False

    def __init__(self, name: str, at_cls: bool) -> None:
        from sentence_transformers import SentenceTransformer
        from sentence_transformers.sentence_transformer.modules import Normalize, Pooling

        modules = [module for module in SentenceTransformer(name, device="cpu") if not isinstance(module, Normalize)]
        if at_cls:
            modules[1:] = [Pooling(modules[0].get_embedding_dimension(), "cls")]
        self._model = SentenceTransformer(modules=modules, device=device_with_room()).float()
        reading = [module.get_config_dict() for module in modules if isinstance(module, Pooling)]
        self.name, self.id = name, digest("encoder", reading, weights_digest(self._model))

    def texts(self, texts: Sequence[str]) -> Vectors:
        return np.asarray(self._model.encode(list(texts), batch_size=len(texts), show_progress_bar=False))

    def images(self, images: Sequence[Image.Image]) -> Vectors:
        raise UsageError(f"{self.name} reads only text. For images, name a model such as CLIP or SigLIP.")
