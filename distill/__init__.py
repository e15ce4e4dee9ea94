"""Evidence targets for EviAlign. The names in `__all__` are public, as are those of `distill.student`."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from distill.core.errors import DiskError, DistillError, TeacherError, UsageError

if TYPE_CHECKING:
    from distill.api import build, calibrate, compare, draw_sample, import_records, label, run, status, validate, verify
    from distill.config import Config
    from distill.exchange.stage import export
    from distill.pipeline import ask, describe, mine, write_report, write_review
    from distill.preview.check import check

__all__ = [
    "Config",
    "DiskError",
    "DistillError",
    "TeacherError",
    "UsageError",
    "ask",
    "build",
    "calibrate",
    "check",
    "compare",
    "describe",
    "draw_sample",
    "export",
    "import_records",
    "label",
    "mine",
    "run",
    "status",
    "validate",
    "verify",
    "write_report",
    "write_review",
]

_HOMES = {"Config": "distill.config", "check": "distill.preview.check", "export": "distill.exchange.stage"}
_HOMES |= dict.fromkeys(("ask", "describe", "mine", "write_report", "write_review"), "distill.pipeline")

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> object:
    """The pipeline is imported on first use, which keeps `--help` and the feeder's start quick."""
    if name in __all__:
        return getattr(import_module(_HOMES.get(name, "distill.api")), name)
    raise AttributeError(f"module 'distill' has no attribute {name!r}")
