"""The processes that torchrun or `accelerate launch` started, or just this one, and their devices."""

import atexit
import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from distill.core.errors import UsageError

T = TypeVar("T")

_PATIENCE = timedelta(days=7)  # one process may have hours left to encode; if it dies, the launcher ends the rest
_WHILE_ONE_SAVES = timedelta(hours=1)  # NCCL's own ten minutes are too few to write a large checkpoint


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if count() > 1 else 0


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def owns(key: str) -> bool:
    """Whether the work with this hash is this process's."""
    return int(key, 16) % count() == rank()


def use_huge_pages() -> None:
    """For a command, before PyTorch has made a tensor. On a CPU, page faults would take a fifth of a step."""
    if Path("/sys/kernel/mm/transparent_hugepage").is_dir():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def device() -> str:
    import torch

    return f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"


def has_bf16() -> bool:
    import torch

    return bool(torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False))


def from_all(value: T) -> list[T]:
    """Each process's value, once all have come this far."""
    values = [value] * count()
    if count() > 1:
        import torch.distributed as dist

        dist.all_gather_object(values, value, _group())
    return values


def wait_for_all() -> None:
    from_all(None)


@contextmanager
def fitting_in_memory(advice: str) -> Iterator[None]:
    """Also frees the GPU afterwards, for the next model of a study."""
    import torch

    try:
        yield
    except torch.OutOfMemoryError:
        raise UsageError(f"The GPU is out of memory. {advice}") from None
    gc.collect()
    torch.cuda.empty_cache()


@cache
def _group() -> Any:
    import torch
    import torch.distributed as dist

    if not dist.is_initialized():
        if torch.cuda.is_available():
            torch.cuda.set_device(device())
        dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo", timeout=_WHILE_ONE_SAVES)
        atexit.register(dist.destroy_process_group)
    atexit.register(_end_group)
    return dist.new_group(backend="gloo", timeout=_PATIENCE)


def _end_group() -> None:
    """Its threads end only with its last reference, and must end before the interpreter does.

    A thread that is late to free the last barrier's tensors would ask a dying interpreter for its lock, and abort.
    """
    import torch.distributed as dist

    if dist.is_initialized():
        dist.destroy_process_group(_group())
    _group.cache_clear()
