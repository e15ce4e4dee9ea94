"""Gradient checkpointing, for the batches that need it. It costs one more forward pass, and changes no gradient."""

import os
from typing import Any

import torch

_CPU_BYTES = 4 << 30  # a container may have far less memory than its machine


def activation_bytes(config: Any, tokens: int) -> int:
    """What the language model keeps for its backward pass, estimated on the high side."""
    text = config.get_text_config()
    return int(4 * tokens * text.num_hidden_layers * (16 * text.hidden_size + 6 * text.intermediate_size))


def room_for_activations(device: torch.device) -> int:
    """Half of what is free. The rest is for the logits and the gradients."""
    if device.type != "cuda":
        return min(_CPU_BYTES, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 4)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(torch.cuda.mem_get_info(device)[0] + cached) // 2


def set_checkpointing(model: Any, on: bool) -> None:
    name = "activation_checkpointing" if hasattr(model, "activation_checkpointing_enable") else "gradient_checkpointing"
    if on:
        getattr(model, f"{name}_enable")({"use_reentrant": False})
        model.disable_input_require_grads()  # or gradients would flow through the frozen encoder, to no end
    else:
        getattr(model, f"{name}_disable")()
