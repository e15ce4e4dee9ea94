"""`distill`, with short cuts for SmolVLM on a CPU: python benchmarks/faster_smolvlm.py DIR COMMAND...

Each function below takes the place of one in a library, and changes only the rounding. DIR keeps the frozen vision
encoder's features, at 1.6 MB an image. Training compiles a part of the model, which needs a C++ compiler.
"""

import hashlib
import sys
from pathlib import Path

import torch
from distill.flows.cli import main
from peft.tuners.trainable_tokens import TrainableTokensLayer
from safetensors.torch import load_file, save
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, Idefics3Model, LlamaModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_outputs import BaseModelOutputWithPast, BaseModelOutputWithPooling
from transformers.models.idefics3.modeling_idefics3 import Idefics3VisionTransformer

from distill.core.files import replacing
from distill.teacher.embedded.teacher import EmbeddedTeacher

END_OF_UTTERANCE = 49279
folder = Path(sys.argv.pop(1))


def instead_of(module):
    """The new `forward` gets the old one as its first argument."""

    def replace(new):
        old = module.forward
        module.forward = lambda *given, **named: new(old, *given, **named)

    return replace


@instead_of(Idefics3VisionTransformer)
def see_each_image_once(see, encoder, pixel_values, patch_attention_mask, **_):
    features = []
    for pixels, mask in zip(pixel_values, patch_attention_mask, strict=True):
        path = folder / hashlib.sha256(pixels.to("cpu", torch.bfloat16).view(torch.int16).numpy()).hexdigest()
        if not path.exists():
            with replacing(path) as file:
                file.write(save({"states": see(encoder, pixels[None], mask[None]).last_hidden_state[0].bfloat16()}))
        features.append(load_file(path)["states"].to(pixels))
    return BaseModelOutputWithPooling(last_hidden_state=torch.stack(features))


@instead_of(LlamaModel)
def train_without_padding(read, model, *given, **named):
    """The batch is read as one sequence, and `attend` keeps its parts apart."""
    if not model.training:
        return read(model, *given, **named)
    if not hasattr(model, "compiled"):
        model.compiled = True
        for layer in model.layers:
            for part in (layer.mlp, layer.input_layernorm, layer.post_attention_layernorm):
                part.compile(dynamic=True)
    embeddings, real = named["inputs_embeds"], named["attention_mask"].bool()
    joined = {"inputs_embeds": embeddings[real][None], "position_ids": (real.cumsum(1) - 1)[real][None]}
    states = read(model, **joined, use_cache=False, lengths=real.sum(1).tolist()).last_hidden_state
    return BaseModelOutputWithPast(states.new_zeros(embeddings.shape).index_put((real,), states[0]))


@instead_of(TrainableTokensLayer)
def train_rows_without_a_copy(forward, layer, values):
    """peft puts the rows that train into a copy of the head, and works out the gradient of all its rows."""
    if not isinstance(layer.base_layer, torch.nn.Linear):
        return forward(layer, values)
    logits = layer.base_layer(values)
    logits[..., layer.token_indices["default"]] = values @ layer.trainable_tokens_delta["default"].T
    return logits


@instead_of(Idefics3Model)
def generate_without_ended_rows(read, model, **named):
    if not (cache := named.get("cache")) or not cache.get_seq_length():
        return read(model, **named)
    ids = named["input_ids"]
    rows = getattr(cache, "rows", torch.arange(len(ids), device=ids.device))
    by_row = (name for name in ("input_ids", "attention_mask", "position_ids") if named[name] is not None)
    output = read(model, **named | {name: named[name][rows] for name in by_row})
    states = output.last_hidden_state
    output.last_hidden_state = states.new_zeros(len(ids), *states.shape[1:]).index_put((rows,), states)
    if not (going := ids[rows, 0] != END_OF_UTTERANCE).all():
        cache.batch_select_indices(going)
        cache.rows = rows[going]
    return output


@instead_of(torch.nn.Linear)
def multiply_by_packed_weights(multiply, layer, values):
    """With few rows, most of the time goes to fetching the weights. A copy in float16 is half the size."""
    if layer.training or not values.is_cpu or values.dtype != torch.float32:
        return multiply(layer, values)
    if not hasattr(layer, "packed"):
        layer.packed = torch.ops.quantized.linear_prepack_fp16(layer.weight, layer.bias)
    return torch.ops.quantized.linear_dynamic_fp16(values, layer.packed)


def attend(module, query, key, value, mask, scaling=None, lengths=None, **named):
    if lengths:
        parts = zip(*(whole.float().split(lengths, dim=2) for whole in (query, key, value)), strict=True)
        with torch.autocast("cpu", enabled=False):  # the backward pass is slow in bf16
            found = [
                scaled_dot_product_attention(*part, None, 0, True, scale=scaling, enable_gqa=True) for part in parts
            ]
        return torch.cat(found, dim=2).to(query).transpose(1, 2), None
    if mask is None:
        return sdpa_attention_forward(module, query, key, value, mask, scaling=scaling, **named)
    # The heads that share their keys can be read as so many more tokens of one head, which spares copying the keys.
    folded, mask = (
        query.reshape(*key.shape[:2], -1, query.shape[3]),
        mask.repeat(1, 1, query.shape[1] // key.shape[1], 1),
    )
    return scaled_dot_product_attention(folded, key, value, mask, scale=scaling).reshape(query.shape).transpose(
        1, 2
    ), None


AttentionInterface.register("sdpa", attend)
EmbeddedTeacher.capacity = 40
main()
