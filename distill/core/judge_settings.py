"""What defines a judge, the model that scores how well an input bears out a claim."""

import math

from pydantic import Field

from distill.core.files import public_name
from distill.core.settings import FrozenModel
from distill.core.teacher_settings import TeacherConfig

THRESHOLD = 0.5
"""A claim with less support than this is unsupported."""


class Scale(FrozenModel):
    """Turns a judge's raw score into support. With the defaults, log-odds become a probability."""

    threshold: float = Field(default=0, allow_inf_nan=False)
    """The raw score that gets a support of 0.5."""
    slope: float = Field(default=1, gt=0, allow_inf_nan=False)

    def support(self, raw: float) -> float:
        return (1 + math.tanh(self.slope * (raw - self.threshold) / 2)) / 2  # the logistic function, without overflow


_UNCALIBRATED = Scale()


class JudgeRecord(FrozenModel):
    id: str
    """The hash of its models and questions, under which raw scores are stored. A new calibration does not change it."""
    model: str
    """The vision-language model that it asks."""
    embedded: bool = False
    scales: dict[str, Scale] = {}
    """Its calibration, by kind of input."""
    items: dict[str, tuple[str, ...]] = {}
    """By kind, some items of the label sheet that it was calibrated on. They tell whose evidence that was."""

    @property
    def name(self) -> str:
        return f"embedded {public_name(self.model)}" if self.embedded else public_name(self.model)

    def support(self, kind: str, raw: float) -> float:
        return self.scales.get(kind, _UNCALIBRATED).support(raw)

    def is_model_of(self, teacher: TeacherConfig | None) -> bool:
        return teacher is not None and self.model in (teacher.model, teacher.weights, teacher.same_as)
