"""The reference consumer of the shards. The names in `__all__` are public, and need the extra `train`."""

from importlib import import_module
from typing import TYPE_CHECKING

from distill.encoders.loading import require_extra

if TYPE_CHECKING:
    from distill.student.data.collator import Collator
    from distill.student.embedder import Embedder

__all__ = ["Collator", "Embedder"]
_MODULES = {"Collator": ".data.collator", "Embedder": ".embedder"}


def require_student_extra() -> None:
    require_extra("The student", "accelerate", "peft")


def __getattr__(name: str) -> object:
    """PyTorch is imported on first use, so that a wrong argument is reported without waiting for it."""
    if name in __all__:
        require_student_extra()
        return getattr(import_module(_MODULES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
