"""A model's own processor, loaded for images and text alone."""

from typing import Any

import transformers

from distill.core.errors import UsageError
from distill.encoders.loading import loading

_CUTTING = ("max_length", "truncation", "truncation_strategy", "stride", "padding", "pad_to_multiple_of")
_SHARED_WITH_VIDEO = ("patch_size", "temporal_patch_size", "merge_size", "image_mean", "image_std")


class _WithoutVideo:
    """Qwen's video processors need torchvision, and nothing else here does."""

    image_processor: Any

    def to_dict(self) -> dict[str, Any]:
        """What is saved. The stock processor, which vLLM loads, does not open without settings for video."""
        video = {name: getattr(self.image_processor, name) for name in _SHARED_WITH_VIDEO}
        video["video_processor_type"] = type(self).__name__.replace("Processor", "VideoProcessor")
        return {**super().to_dict(), "video_processor": video}  # type: ignore[misc]

    @classmethod
    def get_attributes(cls) -> list[str]:
        return ["image_processor", "tokenizer"]


# The names are those of the originals, since a processor is saved under its class's name.
class Qwen2VLProcessor(_WithoutVideo, transformers.Qwen2VLProcessor): ...  # type: ignore[misc]


class Qwen3VLProcessor(_WithoutVideo, transformers.Qwen3VLProcessor): ...  # type: ignore[misc]


_PROCESSORS: dict[str, Any] = {"qwen2_vl": Qwen2VLProcessor, "qwen3_vl": Qwen3VLProcessor}


def load_processor(name: str, base: str | None = None) -> Any:
    """`base` is where the model's config is, if `name` holds only adapters."""
    with loading(base or name):
        kind = transformers.AutoConfig.from_pretrained(base or name, trust_remote_code=False).model_type
    with loading(name):
        processor = _PROCESSORS.get(kind, transformers.AutoProcessor).from_pretrained(name, trust_remote_code=False)
    if not hasattr(processor, "image_processor") or not processor.chat_template:
        raise UsageError(f"{name} is not a chat model for images and text, such as Qwen3-VL, Qwen2-VL or SmolVLM.")
    if getattr(processor.image_processor, "do_image_splitting", False):
        processor.image_processor.do_image_splitting = False  # SmolVLM would blow each image up to 17 tiles
    if hasattr(processor.image_processor, "max_image_size"):
        processor.image_processor.do_resize = False  # it would reach its one tile by way of 2,048 pixels
    processor.tokenizer.backend_tokenizer.no_truncation()
    processor.tokenizer.backend_tokenizer.no_padding()
    for name in _CUTTING:  # saved with the student, they would cut a server's prompts
        processor.tokenizer.init_kwargs.pop(name, None)
    return processor
