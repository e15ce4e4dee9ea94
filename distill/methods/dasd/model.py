"""DASD's network: a frozen English text tower that reads other word vectors, with an adapter after each layer."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, gelu, relu
from transformers import AutoConfig, AutoModel, CLIPTextModelWithProjection

from distill.encoders.loading import loading
from distill.methods.layers import layers_of

_RANK, _CODE, _HIDDEN = 32, 512, 256


def load_tower(name: str) -> Any:
    """CLIP's text tower, or an encoder like BERT whose vector is the mean of its states."""
    with loading(name):
        config = AutoConfig.from_pretrained(name)
        if config.model_type == "clip":
            config.text_config.projection_dim = config.projection_dim
            return CLIPTextModelWithProjection.from_pretrained(name, config=config.text_config, dtype=torch.float32)
        if hasattr(config, "text_config"):
            raise ValueError("DASD adapts CLIP, or a text encoder like BERT")
        return AutoModel.from_pretrained(name, dtype=torch.float32)


def empty_tower(config: Any) -> Any:
    return (
        CLIPTextModelWithProjection(config) if config.model_type == "clip_text_model" else AutoModel.from_config(config)
    )


class Words(nn.Module):  # type: ignore[misc]
    """The new language's word table, and its projection to the tower's width."""

    def __init__(self, table: Tensor, width: int) -> None:
        super().__init__()
        self.register_buffer("table", table.detach().clone())
        self.register_buffer("places", torch.full([len(table)], -1), persistent=False)
        self.projection = nn.Linear(table.shape[1], width)
        self.rows: Tensor = None

    def train_rows(self, ids: Sequence[int]) -> None:
        """Only the rows of the training texts' words can get a gradient, so only those become parameters."""
        self.rows = nn.Parameter(self.table[ids])
        self.places[ids] = torch.arange(len(ids))
        self.register_buffer("table", self.table, persistent=False)  # it stays as it is, so checkpoints leave it out

    def merge_rows(self) -> None:
        table = self.table.clone()
        table[self.places >= 0] = self.rows.detach()[self.places[self.places >= 0]]
        self.register_buffer("table", table)
        self.rows = None

    def forward(self, ids: Tensor) -> Tensor:
        vectors = embedding(ids, self.table)
        if self.rows is not None:
            places = self.places[ids]
            vectors = torch.where(places[..., None] >= 0, embedding(places.clamp(min=0), self.rows), vectors)
        return self.projection(vectors)


class _Adapter(nn.Module):  # type: ignore[misc]
    """X + Up(ReLU(Down(X) W)), where each caption generates its own W. A static one has no W."""

    def __init__(self, width: int, rank: int, is_dynamic: bool) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(width, rank), nn.Linear(rank, width)
        self.generator = nn.Linear(_CODE, rank * rank) if is_dynamic else None
        for parameter in self.up.parameters():
            nn.init.zeros_(parameter)

    def forward(self, states: Tensor, code: Tensor | None) -> Tensor:
        narrow = self.down(states)
        if self.generator:
            narrow = narrow @ self.generator(code).unflatten(1, (_RANK, _RANK))
        return states + self.up(relu(narrow))


class _Disentangler(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, out: int) -> None:
        super().__init__()
        self.related, self.agnostic = (
            nn.Sequential(nn.Linear(width, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, width)) for _ in range(2)
        )
        self.related_norm, self.agnostic_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.projection, self.code = nn.Linear(width, out, bias=False), nn.Linear(out + width, _CODE)

    def forward(self, states: Tensor, mask: Tensor) -> dict[str, Tensor]:
        last = _at_last(states, mask)
        f_sr = self.projection(self.related_norm(last + self.related(last)))
        f_sa = _mean(self.agnostic_norm(states + self.agnostic(states)), mask)
        return {"f_sr": f_sr, "f_sa": f_sa, "code": gelu(self.code(torch.cat([f_sr, f_sa], dim=1)))}


class Dasd(nn.Module):  # type: ignore[misc]
    def __init__(self, tower: Any, table: Tensor, static: bool) -> None:
        super().__init__()
        width, count = tower.config.hidden_size, tower.config.num_hidden_layers
        self.out_width = tower.text_projection.out_features if hasattr(tower, "text_projection") else width
        self.tower = tower.requires_grad_(False).eval()
        tower.set_input_embeddings(Words(table, width))
        self.disentangler: _Disentangler | None = _Disentangler(width, self.out_width)
        self.adapters = nn.ModuleList(_Adapter(width, _RANK, True) for _ in range(count))
        if static:
            size = sum(each.numel() for part in (self.disentangler, self.adapters) for each in part.parameters())
            rank = round((size / count - width) / (2 * width + 1))
            self.disentangler, self.adapters = None, nn.ModuleList(_Adapter(width, rank, False) for _ in range(count))

    @property
    def words(self) -> Any:
        return self.tower.get_input_embeddings()

    def train(self, mode: bool = True) -> "Dasd":
        """The frozen tower never drops out."""
        super().train(mode).tower.eval()
        return self

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> dict[str, Tensor]:
        """`r_T`, and unless it is static `f_sr` and `f_sa`. Padding must be on the right."""
        found: dict[str, Tensor] = {}

        def adapt(number: int, _layer: Any, _inputs: Any, output: Any) -> Any:
            states = output[0] if isinstance(output, tuple) else output
            if number == 0 and self.disentangler:
                found.update(self.disentangler(states, attention_mask))
            adapted = self.adapters[number](states, found.get("code"))
            return (adapted, *output[1:]) if isinstance(output, tuple) else adapted

        with ExitStack() as hooks:
            for number, layer in enumerate(layers_of(self.tower)):
                hooks.enter_context(layer.register_forward_hook(partial(adapt, number)))
            states = self.tower(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        if hasattr(self.tower, "text_projection"):
            return found | {"r_T": self.tower.text_projection(_at_last(states, attention_mask))}
        return found | {"r_T": _mean(states, attention_mask)}


def _at_last(states: Tensor, mask: Tensor) -> Tensor:
    return states[torch.arange(len(states), device=states.device), mask.sum(dim=1) - 1]


def _mean(states: Tensor, mask: Tensor) -> Tensor:
    return (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)
