"""Fetching from the hub no more than a run needs."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from huggingface_hub import get_cached_repo_tree, list_repo_files, snapshot_download
from huggingface_hub.errors import (
    CachedRepoTreeNotFoundError,
    GatedRepoError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
)

from distill.core.errors import DISK_FAULTS, UsageError, first_line, log
from distill.images.names import IMAGE_SUFFIXES
from distill.sources.mmeb import IMAGES_FROM
from distill.sources.splits import TableFile, choose_files, is_licence, table_files

_IMAGE_SUFFIXES = {".zip", *IMAGE_SUFFIXES}


def fetch(
    name: str, subsets: Sequence[str] | None, split: str | None, with_images: bool
) -> tuple[Path, list[TableFile], Path]:
    """The snapshot's folder, its chosen tables, and the folder of their images."""
    names = _file_names(name)
    found = table_files(names)
    files = choose_files(found, subsets, split, name)
    unwanted = {file.subset for file in found} - {file.subset for file in files}
    wanted = [glob.escape(each) for each in (*(file.name for file in files), *filter(is_licence, names))]
    images = _image_patterns(names, unwanted) if with_images else []
    root = _download(name, wanted + images)
    if with_images and not images and (other := IMAGES_FROM.get(name.lower())):
        return root, files, _download(other, _image_patterns(_file_names(other), unwanted))
    return root, files, root


def _image_patterns(names: Sequence[str], unwanted_subsets: set[str | None]) -> list[str]:
    """Each archive by name, and loose images by folder: a pattern for each of those would be too many."""
    paths = (PurePosixPath(name) for name in names)
    return sorted(
        {
            glob.escape(str(path))
            if path.suffix == ".zip"
            else str(PurePosixPath(glob.escape(str(path.parent)), f"*{path.suffix}"))
            for path in paths
            if path.suffix.lower() in _IMAGE_SUFFIXES and unwanted_subsets.isdisjoint([*path.parts[:-1], path.stem])
        }
    )


def _file_names(name: str) -> list[str]:
    with _asking(name):
        try:
            return list_repo_files(name, repo_type="dataset")
        except Exception as error:
            # Compute nodes often have no network, but share the cache. Its files may be only some of those listed.
            try:
                listing = get_cached_repo_tree(name, repo_type="dataset")
            except CachedRepoTreeNotFoundError:
                raise error from None
            log.info("The hub does not answer (%s). Reading %s from its cache.", first_line(error), name)
            return [file.path for file in listing]


def _download(name: str, patterns: list[str]) -> Path:
    with _asking(name):
        try:
            return Path(snapshot_download(name, repo_type="dataset", allow_patterns=patterns))
        except LocalEntryNotFoundError as error:
            raise UsageError(
                f"The hub does not answer, and its cache lacks a part of {name}. Fetch the rest where there is a "
                f"network, or name the cached part with --subsets. ({first_line(error)})"
            ) from error


@contextmanager
def _asking(name: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except GatedRepoError:  # a kind of "not found"
        raise UsageError(
            f"{name} is gated. Accept its terms on its page of the hub, and log in with `hf auth login` or HF_TOKEN."
        ) from None
    except RepositoryNotFoundError:
        raise UsageError(
            f"No such source: {name} is neither here nor on the hub. A private data set needs `hf auth login`."
        ) from None
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        if isinstance(error, OSError) and error.errno in DISK_FAULTS:
            raise
        raise UsageError(f"{name} is not here, and cannot be fetched from the hub: {first_line(error)}") from error
