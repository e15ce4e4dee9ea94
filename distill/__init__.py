"""Evidence targets for EviAlign. The names in `__all__` are the public API; every submodule is private."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from distill.errors import DiskError, DistillError, TeacherError, UsageError

if TYPE_CHECKING:
    from distill.config import Config
    from distill.pipeline import ask, build, export, import_records, run, validate

__all__ = [
    "Config",
    "DiskError",
    "DistillError",
    "TeacherError",
    "UsageError",
    "ask",
    "build",
    "export",
    "import_records",
    "run",
    "validate",
]

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> object:
    """The pipeline is imported on first use, which keeps `--help` and the feeder's start quick."""
    if name in __all__:
        return getattr(import_module("distill.pipeline"), name)
    raise AttributeError(f"module 'distill' has no attribute {name!r}")
