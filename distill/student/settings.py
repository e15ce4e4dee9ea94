"""How a student is trained and evaluated. The defaults are the paper's, wherever it gives one."""

from typing import Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from distill.core.settings import FrozenModel
from distill.core.teacher_settings import USUAL_LIMITS, ImageSettings
from distill.teacher.vllm.urls import base_urls

MAX_TEXT_TOKENS = 1024
MAX_PIXELS = USUAL_LIMITS.max_pixels


def image_limits(max_pixels: int) -> ImageSettings:
    """Making room for a page does not give a clip four times as much."""
    shared = min(4 * max_pixels, max(max_pixels, USUAL_LIMITS.input_pixels))
    return ImageSettings(max_pixels=max_pixels, max_input_pixels=shared)


class TrainSettings(FrozenModel):
    model_config = ConfigDict(allow_inf_nan=False)

    epochs: int = Field(default=1, ge=1)
    max_steps: int | None = Field(default=None, ge=0)
    """Updates to make, whatever `epochs` says. 0 gives the untrained student."""
    batch_size: int = Field(default=4, ge=1)
    """Pairs for each process."""
    pool: int | None = Field(default=None, ge=2)
    """Pairs that are each other's negatives, over all processes. By default one batch of each."""
    negatives: int = Field(default=0, ge=0)
    """Mined negatives of each query to add to its pool."""
    accumulation: int = Field(default=2, ge=1)
    """Pools to an update. It adds no negatives."""
    learning_rate: float = Field(default=5e-5, gt=0)
    warmup: float = Field(default=0.03, ge=0, le=1)
    """The share of the steps over which the rate rises, before its cosine decay."""
    temperature: float = Field(default=0.02, gt=0)
    mask_equal: bool = False
    """Pairs that share their candidate, or their query, are not each other's negatives."""
    lora_rank: int | None = Field(default=None, ge=1)
    """Train adapters of this rank, and the rows of the boundary tokens and EOS, instead of all weights."""
    dora: bool = False
    """Make the adapters DoRA's, as the authors' are."""
    token_learning_rate: float | None = Field(default=None, gt=0)
    """With adapters, the peak rate of the rows of the boundary tokens and EOS. By default `learning_rate`."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Seeds the order of the batches, and the adapters."""
    max_text_tokens: int = Field(default=MAX_TEXT_TOKENS, ge=1)
    """An input's text is cut here, with a warning. Nothing else ever is."""
    max_pixels: int = Field(default=MAX_PIXELS, ge=64 * 64)
    """A larger image is scaled down."""
    bf16: bool | None = None
    """By default on a GPU that has it."""
    fsdp: bool = False
    """Shard weights, gradients and optimizer over the processes."""
    gradient_checkpointing: bool | None = None
    """By default for a batch whose activations would take much of the free memory, and always with `fsdp`."""
    save_steps: int = Field(default=500, ge=1)
    """Updates between checkpoints."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.dora and not self.lora_rank:
            raise ValueError("--dora needs --lora-rank")
        if self.token_learning_rate and not self.lora_rank:
            raise ValueError("--token-learning-rate needs --lora-rank")
        return self


class EncodeSettings(FrozenModel):
    batch_size: int | None = Field(default=None, ge=1)
    """Inputs that generate together."""
    endpoints: tuple[str, ...] = ()
    """vLLM servers of the student, to use in place of transformers."""
    max_new_tokens: int | None = Field(default=None, ge=1)
    """By default a quarter more than the longest target that the student was trained on."""
    bf16: bool | None = None
    """By default on a GPU that has it."""

    _base_urls = field_validator("endpoints")(base_urls)

    @property
    def at_once(self) -> int:
        return self.batch_size or (256 if self.endpoints else 16)
