"""Many sequences through the language model as one row, with no padding.

Only attention has to know where each sequence ends. It is registered with transformers under a name of its own, and
the caller passes it along as the keyword `attend`. Without that keyword, the model attends as it always did.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from distill.core.errors import UsageError

TOKEN_TYPES = "mm_token_type_ids"  # Qwen finds its images' positions by these

_NAME = "evialign"

Attend = Callable[..., torch.Tensor]
"""From a layer and its (1, heads, tokens, width) queries, keys and values, to (1, tokens, heads, width)."""


def packed(model: Any, batch: Mapping[str, torch.Tensor]) -> tuple[dict[str, torch.Tensor], list[int]]:
    """A padded batch's inputs as one row, each token with its position in its own sequence. And their lengths."""
    inputs = dict(batch)
    real, ids, types = inputs.pop("attention_mask").bool(), inputs["input_ids"], inputs.pop(TOKEN_TYPES, None)
    positions = real.cumsum(dim=1) - 1
    if owner := next((part for part in _outermost(model) if hasattr(part, "get_rope_index")), None):
        grid = inputs.get("image_grid_thw")  # Qwen's positions are in time, height and width
        positions = (
            positions.expand(3, -1, -1)
            if grid is None
            else owner.get_rope_index(ids, mm_token_type_ids=types, image_grid_thw=grid, attention_mask=real)[0]
        )
    row = {"input_ids": ids[real][None], "position_ids": positions[..., real].unsqueeze(-2)}
    return inputs | row, real.sum(dim=1).tolist()


def with_attention(model: Any, attend: Attend) -> dict[str, Any]:
    """The keywords that make one forward pass use `attend`."""
    if (config := model.config.get_text_config())._attn_implementation != _NAME:
        if others := set(getattr(config, "layer_types", None) or ()) - {"full_attention"}:
            raise UsageError(f"This model has layers of {min(others)}. A student is a Qwen3-VL, Qwen2-VL or SmolVLM.")
        model.set_attn_implementation({"text_config": _NAME})
    # transformers takes a mask of four dimensions as ready, and so builds none for every pair of tokens.
    return {"attend": attend, "attention_mask": torch.empty(1, 1, 0, 0, dtype=torch.bool), "use_cache": False}


def each_alone(lengths: Sequence[int]) -> Attend:
    """Causal attention within each of the sequences that make up the row."""
    return partial(_attend_each, list(lengths))


def _attend_each(lengths: list[int], layer: Any, *parts: torch.Tensor, **options: Any) -> torch.Tensor:
    dtype = parts[2].dtype
    in_float = parts[2].is_cpu and parts[2].requires_grad  # a CPU's backward pass of it is slow in bf16
    sequences = zip(*((part.float() if in_float else part).split(lengths, dim=2) for part in parts), strict=True)
    with torch.autocast("cpu", enabled=not in_float and torch.is_autocast_enabled("cpu")):
        found = [sdpa_attention_forward(layer, *each, None, is_causal=True, **options)[0] for each in sequences]
    return torch.cat(found, dim=1).to(dtype)


def _outermost(model: Any) -> list[Any]:
    """The model, and the one inside its head, past any adapters."""
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    return [inner, inner.base_model]


def _attention(
    layer: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: Any, **options: Any
) -> tuple[torch.Tensor, Any]:
    if (attend := options.pop("attend", None)) is None:
        return sdpa_attention_forward(layer, query, key, value, mask, **options)  # type: ignore[no-any-return]
    return attend(layer, query, key, value, dropout=options.get("dropout", 0.0), scaling=options.get("scaling")), None


AttentionInterface.register(_NAME, _attention)
AttentionMaskInterface.register(_NAME, sdpa_mask)
