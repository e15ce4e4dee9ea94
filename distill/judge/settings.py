"""What the user says of the judge."""

from pathlib import Path

from pydantic import Field, field_validator

from distill.core.settings import FrozenModel
from distill.teacher.vllm.urls import base_urls


class JudgeSettings(FrozenModel):
    name: str | None = None
    """A preset, a TOML file or a model id, as for a teacher. By default the endpoint's model, or the embedded judge."""
    endpoints: tuple[str, ...] = ()
    """The URLs of vLLM servers of the judge. With none, the judge runs in this process."""
    concurrency: int | None = Field(default=None, ge=1)
    """Requests in flight to each endpoint. By default sized from its /metrics."""
    calibration: Path | None = None
    """A file from `distill calibrate`."""

    _base_urls = field_validator("endpoints")(base_urls)

    @field_validator("calibration")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()
