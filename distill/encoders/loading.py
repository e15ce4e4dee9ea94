"""What all code that loads a user's model shares: the extra that it needs, its errors, and a hash of its weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from distill.core.errors import UsageError, first_line
from distill.core.ids import digest

HUB_OPTIONS = ("subfolder", "token", "cache_folder", "revision", "local_files_only")  # of sentence-transformers
_PACKAGES = {"sentence_transformers": "sentence-transformers", "faiss": "faiss-cpu"}


def require_extra(work: str, *modules: str) -> None:
    if missing := [_PACKAGES.get(name, name) for name in ("torch", *modules) if not find_spec(name)]:
        raise UsageError(f'{work} needs {", ".join(missing)}. In the clone, run: pip install ".[train]"')


@contextmanager
def loading(name: str) -> Iterator[None]:
    if name.startswith(("/", ".")) and not Path(name).is_dir():
        raise UsageError(f"No model folder {name}.")
    import transformers

    transformers.utils.logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # the hub and the file formats raise many kinds
        raise UsageError(f"Cannot load the model {name!r}: {first_line(error)}") from error


def weights_digest(model: Any) -> str:
    """The same in float32 and bf16, and whatever names a version of transformers gives the tensors."""
    import torch

    rounded = (tensor.detach().to("cpu", torch.bfloat16).flatten().view(torch.int16) for tensor in model.parameters())
    return digest("weights", sorted({sha256(tensor.numpy()).hexdigest() for tensor in rounded}))
