"""Finding the layers of a text encoder, which each family of models names in its own way."""

from typing import Any

from torch import nn

from distill.core.errors import UsageError


def layers_of(model: Any) -> nn.ModuleList:
    count = model.config.num_hidden_layers
    for module in model.modules():
        if isinstance(module, nn.ModuleList) and len(module) == count:
            return module
    raise UsageError(f"{type(model).__name__} has no list of its {count} layers. Name a model like BERT or CLIP.")
