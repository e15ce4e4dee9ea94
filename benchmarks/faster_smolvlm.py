"""`distill`, with short cuts for SmolVLM on a CPU: python benchmarks/faster_smolvlm.py DIR COMMAND...

The vision encoder is frozen, so it runs once for each image. DIR keeps its features, at 1.6 MB an image. In training,
the language model is compiled, which needs a C++ compiler, and skips most padding. Generation does not copy the keys
that several heads share, and reads float32 weights from a float16 copy. All these change only the rounding.
"""

import hashlib
import sys
from pathlib import Path

import torch
from distill.flows.cli import main
from safetensors.torch import load_file, save
from transformers import AttentionInterface, LlamaModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_outputs import BaseModelOutputWithPast, BaseModelOutputWithPooling
from transformers.models.idefics3.modeling_idefics3 import Idefics3VisionTransformer

from distill.core.files import replacing
from distill.teacher.embedded.teacher import EmbeddedTeacher

TOGETHER = 4  # sequences of about one length
folder = Path(sys.argv.pop(1))
see, read, multiply = Idefics3VisionTransformer.forward, LlamaModel.forward, torch.nn.Linear.forward


def features(encoder, pixels, mask):
    path = folder / hashlib.sha256(pixels.to("cpu", torch.bfloat16).view(torch.int16).numpy()).hexdigest()
    if not path.exists():
        with replacing(path) as file:
            file.write(save({"states": see(encoder, pixels[None], mask[None]).last_hidden_state[0].bfloat16()}))
    return load_file(path)["states"].to(pixels)


def see_once(encoder, pixel_values, patch_attention_mask, **_):
    each = [features(encoder, *image) for image in zip(pixel_values, patch_attention_mask, strict=True)]
    return BaseModelOutputWithPooling(last_hidden_state=torch.stack(each))


def read_unpadded(model, input_ids=None, attention_mask=None, *others, inputs_embeds, **more):
    """Training pads on the right, where no real token looks, so the padding can be cut off."""
    if not model.training:
        return read(model, input_ids, attention_mask, *others, inputs_embeds=inputs_embeds, **more)
    if model.config._attn_implementation != "eager":  # on a CPU, the fused kernel's backward pass is slow in bf16
        model.set_attn_implementation("eager")
        for layer in model.layers:
            layer.compile(dynamic=True)
    lengths, states = attention_mask.sum(dim=1), torch.zeros_like(inputs_embeds)
    for rows in lengths.argsort().split(TOGETHER):
        width = lengths[rows].max()
        states[rows, :width] = read(model, inputs_embeds=inputs_embeds[rows, :width], use_cache=False)[0]
    return BaseModelOutputWithPast(last_hidden_state=states)


def attend(module, query, key, value, mask, scaling=None, **more):
    """The heads that share their keys can be read as so many more tokens of one head."""
    if mask is None and query.shape[2] > 1:
        return sdpa_attention_forward(module, query, key, value, mask, scaling=scaling, **more)
    mask = None if mask is None else mask.repeat(1, 1, query.shape[1] // key.shape[1], 1)
    folded = query.reshape(*key.shape[:2], -1, query.shape[3])
    found = torch.nn.functional.scaled_dot_product_attention(folded, key, value, mask, scale=scaling)
    return found.reshape(query.shape).transpose(1, 2), None


def multiply_packed(layer, values):
    """With few rows, most of a product's time goes to fetching and rearranging the weights."""
    if layer.training or not values.is_cpu or values.dtype != torch.float32:
        return multiply(layer, values)
    if not hasattr(layer, "packed"):
        layer.packed = torch.ops.quantized.linear_prepack_fp16(layer.weight, layer.bias)
    return torch.ops.quantized.linear_dynamic_fp16(values, layer.packed)


AttentionInterface.register("sdpa", attend)
EmbeddedTeacher.capacity, torch.nn.Linear.forward = 40, multiply_packed
Idefics3VisionTransformer.forward, LlamaModel.forward = see_once, read_unpadded
main()
