"""Which inputs a model was trained on, kept as hashes in its folder, so that an evaluation can count them."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from distill.core.errors import UsageError, first_line
from distill.core.files import replacing

_FILE = "trained_on.npy"

Keys = NDArray[np.int64]


def key_of(digest: str) -> int:
    """As much of a hash as an integer tensor holds."""
    return int(digest[:15], 16)


def keys_of(digests: Iterable[str]) -> Keys:
    return np.fromiter(map(key_of, digests), np.int64)


def write_seen(folder: Path, *keys: Keys | None) -> None:
    """With a None among them, not all is known, and nothing is written."""
    if len(known := [each for each in keys if each is not None]) == len(keys):
        with replacing(folder / _FILE) as file:
            np.save(file, np.unique(np.concatenate(known)))


def read_seen(folder: Path) -> Keys | None:
    """None for a model that has no such record."""
    try:
        return np.asarray(np.load(folder / _FILE), np.int64)
    except FileNotFoundError:
        return None
    except (ValueError, EOFError) as error:
        raise UsageError(f"{folder / _FILE} is damaged ({first_line(error)}). Restore it, or delete it.") from None
