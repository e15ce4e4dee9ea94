"""The source's licence files. A run keeps copies, so that an export can carry them without the source."""

from collections.abc import Iterable
from pathlib import Path

from distill.core.files import copy_file, sha256_of
from distill.sources.splits import is_licence
from distill.store.folder import LICENCES


def licence_files(folders: Iterable[Path]) -> list[Path]:
    found = (path for folder in dict.fromkeys(folders) for path in sorted(folder.glob("[LlCcNnAa]*")))
    return [path for path in found if is_licence(path.name) and path.is_file()]


def keep_licences(run: Path, folders: Iterable[Path]) -> tuple[str, ...]:
    """Returns their places in `licences/`. Each has a folder named by its hash, so none replaces another."""
    places = {f"{sha256_of(path)[:12]}/{path.name}": path for path in licence_files(folders)}
    for place, path in places.items():
        copy_file(path, run / LICENCES / place)
    return tuple(places)
