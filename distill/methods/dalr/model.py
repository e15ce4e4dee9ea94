"""DALR's student: a text encoder, and the heads that only training uses."""

from pathlib import Path
from typing import Any

from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
from torch import Tensor, nn

from distill.encoders.loading import loading
from distill.methods.dalr.objective import TEACHER_WEIGHTS, Step, cosines, hardened
from distill.methods.layers import layers_of
from distill.methods.settings import DalrSettings

_SHARED_WIDTH = 256


def sentence_encoder(settings: DalrSettings) -> Any:
    """The untrained one."""
    with loading(settings.model):
        transformer = Transformer(settings.model, model_kwargs={"dtype": "float32"})
    return SentenceTransformer(modules=[transformer, Pooling(transformer.get_embedding_dimension(), settings.pooling)])


class Dalr(nn.Module):  # type: ignore[misc]
    def __init__(self, settings: DalrSettings, image_width: int) -> None:
        super().__init__()
        self._settings, self.encoder = settings, sentence_encoder(settings)
        if settings.trained_layers:
            self.encoder.requires_grad_(False)
            layers_of(self.encoder[0].auto_model)[-settings.trained_layers :].requires_grad_(True)
        width = self.encoder.get_embedding_dimension()
        heads = {"z": _head(width, width), "p": _head(width, _SHARED_WIDTH), "v": _head(image_width, _SHARED_WIDTH)}
        self.heads = nn.ModuleDict(heads | {"g": _projector(width, width), "h": _projector(image_width, width)})

    def forward(self, tokens: dict[str, Tensor], images: Tensor | None, teachers: list[Tensor]) -> Step:
        twice = self.encoder({name: value.repeat(2, 1) for name, value in tokens.items()})["sentence_embedding"]
        z, other_z = self.heads["z"](twice).chunk(2)
        step = Step(self._settings, hardened(z, other_z, self._settings.margin))
        if images is None:
            return step
        rankings = sum(weight * cosines(each, each) for weight, each in zip(TEACHER_WEIGHTS, teachers, strict=True))
        targets = rankings
        if teachers[0].shape == teachers[1].shape:  # vectors of two widths cannot be mixed
            mixed = sum(weight * each for weight, each in zip(TEACHER_WEIGHTS, teachers, strict=True))
            targets = cosines(mixed, mixed)
        p, v, g, h = (
            self.heads["p"](twice).chunk(2),
            self.heads["v"](images),
            self.heads["g"](z),
            self.heads["h"](images),
        )
        return step._replace(p=p, v=v, g=g, h=h, V=cosines(images, images), R=rankings, T=targets)

    def save(self, folder: Path) -> None:
        """As an ordinary model of sentence-transformers, without the heads."""
        self.encoder.save(str(folder), create_model_card=False)


def _head(width: int, to: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, to), nn.Tanh())


def _projector(width: int, hidden: int) -> nn.Module:
    first = nn.Linear(width, hidden), nn.BatchNorm1d(hidden), nn.ReLU()
    return nn.Sequential(*first, nn.Linear(hidden, _SHARED_WIDTH), nn.BatchNorm1d(_SHARED_WIDTH), nn.ReLU())
