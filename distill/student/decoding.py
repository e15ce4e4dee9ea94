"""Greedy generation with continuous batching: a sequence that ends gives its place to the next input at once.

Each step is one forward pass over one row: the newest token of every running sequence, and then the new prompts.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, islice
from typing import Any, Generic, TypeVar

import torch
from torch.nn.functional import pad, scaled_dot_product_attention

from distill.student.data.prompts import Prompt
from distill.student.model import final_states
from distill.student.packing import each_alone, packed, with_attention

Tag = TypeVar("Tag")

_SPARE = 64  # tokens for which the memory grows ahead


@dataclass
class Decoded(Generic[Tag]):
    tag: Tag
    position: int = 0
    """Of its next token."""
    ids: list[int] = field(default_factory=list)
    states: list[torch.Tensor] = field(default_factory=list)
    """A token gets its state when it is fed back, so there is one fewer until the sequence has ended."""


def decode(
    model: Any,
    prompts: Iterator[tuple[Tag, Prompt]],
    batch: Callable[[Sequence[Prompt]], Mapping[str, torch.Tensor]],
    at_once: int,
    limit: int,
    end: int,
) -> Iterator[Decoded[Tag]]:
    """Each sequence as it ends: with the token `end`, or after `limit` tokens."""
    running, memory = list[Decoded[Tag]](), _Memory()
    placeholders = {getattr(model.config, f"{kind}_token_id", None) for kind in ("image", "video")}
    while True:
        # Beside new images, a placeholder that the student has written would be taken for a part of them.
        may_start = placeholders.isdisjoint(each.ids[-1] for each in running)
        new = list(islice(prompts, at_once - len(running) if may_start else 0))
        if not running and not new:
            return
        inputs, lengths = packed(model, batch([prompt for _, prompt in new])) if new else ({}, [])
        running += _step(model, running, [tag for tag, _ in new], inputs, lengths, memory)
        for place in reversed(range(len(running))):
            if (count := len(running[place].states)) == limit or (count and running[place].ids[count - 1] == end):
                ended, running[place] = running[place], running[-1]
                running.pop()
                memory.drop(place)
                yield Decoded(ended.tag, ended.position, ended.ids[:count], ended.states)


@torch.inference_mode()  # type: ignore[untyped-decorator]
def _step(
    model: Any,
    running: Sequence[Decoded[Tag]],
    tags: Sequence[Tag],
    inputs: dict[str, torch.Tensor],
    lengths: list[int],
    memory: "_Memory",
) -> list[Decoded[Tag]]:
    """Gives each running sequence one more token. Returns the new ones, with their first."""
    ids = torch.tensor([[each.ids[-1] for each in running]], dtype=torch.long)
    positions, started = torch.tensor([[each.position for each in running]], dtype=torch.long), []
    if tags:
        own = inputs["position_ids"]
        started = [Decoded(tag, int(part.max())) for tag, part in zip(tags, own.split(lengths, dim=-1), strict=True)]
        ids = torch.cat([ids, inputs["input_ids"]], dim=1)
        positions = torch.cat([positions.expand(*own.shape[:-1], -1), own], dim=-1)
    row = {
        name: each.to(model.device) for name, each in (inputs | {"input_ids": ids, "position_ids": positions}).items()
    }
    lasts = [end - 1 for end in accumulate([1] * len(running) + lengths)]
    memory.begin(lengths, model.device)
    with final_states(model, lambda states: states[0, lasts]) as seen:
        chosen = model(**row, **with_attention(model, memory.attend)).logits.argmax(dim=-1).tolist()
    for each, state in zip(running, seen[0][0, : len(running)].clone(), strict=True):
        each.states.append(state)
    for each, token in zip([*running, *started], chosen, strict=True):
        each.ids.append(token)
        each.position += 1
    return started


class _Memory:
    """Each layer's keys and values, as (2, sequences, heads, tokens, width). A step writes into them in place."""

    def __init__(self) -> None:
        self._lengths: list[int] = []
        self._layers: dict[Any, torch.Tensor] = {}

    def begin(self, prompts: list[int], device: torch.device) -> None:
        """Before each step, with the lengths of the new prompts."""
        self._prompts, self._going = prompts, len(self._lengths)
        self._rows, self._at = torch.arange(self._going, device=device), torch.tensor(self._lengths, device=device)
        self._lengths = [*(length + 1 for length in self._lengths), *prompts]
        self._mask = torch.arange(max(self._lengths[: self._going], default=0), device=device) <= self._at[:, None]

    def attend(self, layer: Any, query: Any, key: Any, value: Any, **options: Any) -> torch.Tensor:
        going, found = self._going, []
        fresh = torch.cat([key, value])
        held = self._with_room(layer, fresh)
        if going:
            held[:, self._rows, :, self._at] = fresh[:, :, :going].permute(2, 0, 1, 3)
            keys, values = held[:, :going, :, : self._mask.shape[1]]
            # Heads that share their keys are read as so many tokens of one head, which spares copying the keys.
            folded = query[0, :, :going].transpose(0, 1).unflatten(1, (len(key[0]), -1))
            read = scaled_dot_product_attention(
                folded, keys, values, self._mask[:, None, None], scale=options["scaling"]
            )
            found.append(read.flatten(1, 2)[None])
        if self._prompts:
            for place, own in enumerate(fresh[:, :, going:].split(self._prompts, dim=2), going):
                held[:, place, :, : own.shape[2]] = own
            parts = (part[:, :, going:] for part in (query, key, value))
            found.append(each_alone(self._prompts)(layer, *parts, **options))
        return torch.cat(found, dim=1)

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def drop(self, place: int) -> None:
        """The last sequence moves into its place."""
        last, length = len(self._lengths) - 1, self._lengths[-1]
        for held in self._layers.values() if place < last else ():
            held[:, place, :, :length] = held[:, last, :, :length]
        self._lengths[place] = length
        self._lengths.pop()

    def _with_room(self, layer: Any, like: torch.Tensor) -> torch.Tensor:
        held = self._layers[layer] if layer in self._layers else like.new_zeros(2, 0, like.shape[1], 0, like.shape[3])
        rows, tokens = max(0, len(self._lengths) - held.shape[1]), max(0, max(self._lengths) - held.shape[3])
        if rows or tokens:
            held = self._layers[layer] = pad(held, (0, 0, 0, tokens and tokens + _SPARE, 0, 0, 0, rows))
        return held
