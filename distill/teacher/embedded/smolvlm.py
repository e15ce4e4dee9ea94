"""A SmolVLM loaded in this process. The embedded teacher writes with it, and the embedded judge asks it."""

import base64
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from io import BytesIO
from typing import Any
from weakref import WeakValueDictionary

from PIL import Image

from distill.runtime.devices import device_with_room

_in_use: WeakValueDictionary[str, "SmolVlm"] = WeakValueDictionary()


def smolvlm(name: str) -> "SmolVlm":
    """A teacher and a judge of one name share the weights, and each image's encoding."""
    return _in_use.setdefault(name, SmolVlm(name))


def load_network(auto_class: Any, name: str) -> Any:
    """Ready for inference: on a GPU that has room, and in half precision where the processor has it."""
    import torch
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    if (device := device_with_room()) != "cpu":
        dtype = torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
    else:
        dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    # Left to itself, transformers may fetch compiled kernels from the hub.
    return auto_class.from_pretrained(name, dtype=dtype, use_kernels=False).to(device).eval()


def opened(jpeg_base64: bytes) -> Image.Image:
    return Image.open(BytesIO(base64.b64decode(jpeg_base64))).convert("RGB")


class SmolVlm:
    """It loads on first use. Hold `lock` while using it, since its tokenizer serves one thread at a time."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lock = threading.Lock()
        # The vision encoder costs more than the answers, so an image passes it once for all questions about it.
        self._encoded = lru_cache(maxsize=256)(self._encode)

    @cached_property
    def processor(self) -> Any:
        from transformers import AutoProcessor

        return AutoProcessor.from_pretrained(self.name, do_image_splitting=False)

    @cached_property
    def network(self) -> Any:
        from transformers import AutoModelForImageTextToText

        return load_network(AutoModelForImageTextToText, self.name)

    def prompt(self, parts: Sequence[Mapping[str, object]]) -> list[int]:
        """The user's turn and the start of the assistant's, as token ids. An image has one for each of its vectors."""
        messages = [{"role": "user", "content": parts}]
        prompt: str = self.processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        return self.ids(prompt.replace(self.processor.image_token, self._image_tokens))

    def ids(self, text: str) -> list[int]:
        return list(self.processor.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def embeddings(self, ids: Sequence[int], jpegs_base64: tuple[bytes, ...]) -> Any:
        import torch

        embeddings = self.network.get_input_embeddings()(tokens := torch.tensor(ids, device=self.network.device))
        if jpegs_base64:
            embeddings[tokens == self.processor.image_token_id] = torch.cat(list(map(self._encoded, jpegs_base64)))
        return embeddings

    @cached_property
    def _image_tokens(self) -> str:
        """What the processor writes for an image. Without splitting, it is the same for all."""
        blank = Image.new("RGB", (64, 64))
        ids = self.processor(text=self.processor.image_token, images=[blank], add_special_tokens=False).input_ids[0]
        return "".join(self.processor.tokenizer.convert_ids_to_tokens(ids))

    def _encode(self, jpeg_base64: bytes) -> Any:
        pixels = self.processor.image_processor([[opened(jpeg_base64)]], return_tensors="pt").to(self.network.device)
        return self.network.get_image_features(pixels.pixel_values, pixels.pixel_attention_mask).pooler_output[0]
