"""What defines a teacher. A run records it in its manifest."""

from typing import Any, Literal, Self

import regex
from pydantic import Field, field_validator

from distill.core.kinds import KINDS
from distill.core.money import Price
from distill.core.settings import FrozenModel

_OURS_TO_SET = {"model", "messages", "n", "stream", "max_tokens", "max_completion_tokens"}  # --max-cost rests on them


class ImageSettings(FrozenModel):
    max_pixels: int = Field(default=1024 * 1024, ge=64 * 64)
    """A larger image is scaled down."""
    max_input_pixels: int | None = Field(default=None, ge=64 * 64)
    """What an input's images share, and what a page or a question's image may have. By default 4 x `max_pixels`."""
    min_side_px: int = Field(default=32, ge=1)
    """A smaller image is scaled up, or padded with white. The teachers' processors refuse a side under 28."""
    max_aspect_ratio: int = Field(default=100, ge=1)
    """A thinner image is padded with white. The teachers' processors refuse a ratio over 200."""

    @property
    def input_pixels(self) -> int:
        return self.max_input_pixels or 4 * self.max_pixels

    def for_each(self, count: int, kind: str = "images") -> Self:
        """The limits for each of the `count` images of an input."""
        if KINDS[kind].has_small_print:
            most = self.input_pixels // count
        else:
            most = self.max_pixels if count == 1 else min(self.max_pixels, self.input_pixels // count)
        return self if most == self.max_pixels else self.model_copy(update={"max_pixels": most})


USUAL_LIMITS = ImageSettings()


class Sampling(FrozenModel):
    """Every field that the server takes is sent, because vLLM fills in omitted ones from the model's own config."""

    temperature: float = Field(default=0.6, ge=0, le=2)
    """0 is greedy."""
    top_p: float = Field(default=1.0, gt=0, le=1)
    """Nucleus size."""
    top_k: int = Field(default=0, ge=0)
    """Candidates a token; 0 is all."""
    min_p: float = Field(default=0.0, ge=0, le=1)
    """Least probability, relative to the likeliest token."""
    repetition_penalty: float = Field(default=1.0, gt=0)
    """1 is none."""
    presence_penalty: float = Field(default=0.0, ge=-2, le=2)
    """0 is none."""
    max_tokens: int = Field(default=4096, ge=1)
    """Thinking and answer together."""
    unit_max_tokens: int | None = Field(default=None, ge=1)
    """Takes the place of `max_tokens` in a question about one unit."""
    thinking_budget_tokens: int | None = Field(default=2048, ge=1)
    """Where the server supports it, thinking is ended after this many tokens."""
    detect_repetition: bool = True
    """Where the server supports it, an exact loop ends the reply."""


class TeacherConfig(FrozenModel):
    model: str
    """The model's id on the hub or on the server."""
    weights: str | None = None
    """What the server says that it loaded. Filled in by the run."""
    api: str | None = None
    """The hosted API whose rules the server follows. By default, as its address shows."""
    served_by: str | None = None
    """The kind of server that was found. Filled in by the run."""
    same_as: str | None = None
    """The model's name in the recipe, if not `weights`: for the same weights in another place."""
    model_pattern: str | None = None
    """A regular expression: the served models that a preset is for."""
    ask: Literal["all", "units"] = "all"
    """All units in one reply, or one question per unit."""
    thinking: Literal["none", "tagged", "opened_by_template"] = "none"
    """How the model marks its thinking. With `opened_by_template`, a reply starts inside it."""
    think: bool | None = None
    """The position of the model's thinking switch. None sends no switch."""
    thinking_prompt: str | None = None
    """For a model that thinks only if a system message asks it to. It is that model's switch."""
    embedded: bool = False
    """With no endpoint, run the model in this process. For the SmolVLM family."""
    sampling: Sampling = Sampling()
    """For first tries."""
    repair_sampling: dict[str, float | int] = {"temperature": 0.9}
    """What changes in `sampling` from the second try on."""
    sampling_without_thinking: dict[str, float | int] = {}
    """What changes in `sampling` when the thinking is turned off."""
    fields: dict[str, Any] = {}
    """Further fields for the body of every request."""
    price: Price | None = None
    """By default that of the bundled price list, if it has the model."""
    image: ImageSettings = ImageSettings()
    """Limits that images are brought within."""
    reasoning_parser: str | None = None
    """For `vllm serve`."""
    serve_args: tuple[str, ...] = ("--max-model-len", "16384")
    """Further arguments for `vllm serve`."""

    @field_validator("serve_args")
    @classmethod
    def _no_secret(cls, arguments: tuple[str, ...]) -> tuple[str, ...]:
        return without_secrets(arguments)

    @field_validator("fields")
    @classmethod
    def _free_to_set(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if taken := sorted(fields.keys() & {*_OURS_TO_SET, *Sampling.model_fields, "seed"}):
            raise ValueError(f"the run sets {', '.join(taken)} itself; sampling settings go under [sampling]")
        if regex.search(r"(?i)(?:api[-_]?key|authorization|secret|password|(?:access|auth)[-_]?token)': ", str(fields)):
            raise ValueError("these are stored, so they may hold no secret; set DISTILL_API_KEY")
        return fields

    def without_thinking(self) -> Self:
        sampling = self.sampling.changed(self.sampling_without_thinking | {"thinking_budget_tokens": None})
        return self.model_copy(update={"think": False, "thinking": "none", "sampling": sampling})

    def sampling_for_repairs(self) -> Sampling:
        return Sampling.parse(self.sampling.model_dump() | self.repair_sampling, "teacher.repair_sampling")


def without_secrets(arguments: tuple[str, ...]) -> tuple[str, ...]:
    if any(regex.match(r"--(?:api[-_]key|hf[-_]token)", argument) for argument in arguments):
        raise ValueError("these are stored, so they may hold no secret; set VLLM_API_KEY or HF_TOKEN")
    return arguments
