"""From the name of a source to its tables, on this machine or on the hub."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from distill.core.errors import UsageError, log
from distill.core.files import read_json, require_utf8
from distill.images.folder import IMAGE_FOLDERS
from distill.sources.split_names import HELD_OUT, role_of
from distill.sources.splits import TableFile, choose_files, table_files
from distill.sources.tables.formats import SUFFIXES, TAR, is_table, stem_and_suffix

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


class Located(NamedTuple):
    files: list[tuple[Path, str | None]]
    name: str
    image_root: Path
    split_name: str | None
    has_split_files: bool
    corpus: Sequence[Path] = ()
    qrels: Sequence[Path] = ()


def locate(
    name: str,
    subsets: Sequence[str] | None,
    split: str | None,
    images: Path | None,
    corpus: Path | None,
    qrels: Path | None,
) -> Located:
    path = _absolute(name)
    if (path / "refs/main").is_file():  # the hub cache's folder for a data set
        path = path / "snapshots" / (path / "refs/main").read_text().strip()
    if path.parent.name == "snapshots" and path.parent.parent.name.startswith("datasets--") and not subsets:
        log.warning("%s is the hub's cache, and may hold only a part. For the whole, give the data set's name.", name)
    unnamed, files = path.name, list[TableFile]()
    if path.is_dir():
        root = image_root = path
    elif path.is_file() and is_table(path):
        root = image_root = path.parent
        files, unnamed = [TableFile(path.name, None, None, None)], stem_and_suffix(path)[0]
    elif path.exists():
        raise UsageError(f"{name} is not a source: give a folder, or save it as one of {', '.join((*SUFFIXES, TAR))}.")
    elif (
        _HUB_NAME.fullmatch(name) and not is_table(path) and (name.startswith("TIGER-Lab/") or not path.parent.is_dir())
    ):
        from distill.sources.hub import fetch

        root, files, image_root = fetch(name, subsets, split, with_images=images is None)
    else:
        raise UsageError(f"No such source: {name}. Give a folder, a table, or a hub name like TIGER-Lab/MMEB-train.")
    queries, *beside = (None if path.is_file() else _part(root, part) for part in ("queries", "corpus", "qrels"))
    if queries and all(beside):  # BEIR's layout
        log.info("Reading it as BEIR: %s, joined to %s by %s.", *(path.name for path in (queries, *beside) if path))
        corpus, qrels = corpus or beside[0], qrels or beside[1]
        files = [file._replace(name=os.path.relpath(file.name, root)) for file in _tables(queries, "SOURCE", split)]
    files = files or choose_files(table_files(_names_under(root)), subsets, split, root)
    if qrels and not corpus:
        raise UsageError("--qrels names candidates by id, so it needs their table: give --corpus FILE.")
    require_utf8(images or root, *(root / file.name for file in files), *filter(None, (corpus, qrels)))
    if images and files[0].name.lower().endswith(TAR):
        log.info("%s holds its images itself, so --images is not used.", name)
        images = None
    if files[0].subset is None and _is_a_snapshots_subset(root, files[0].name):
        unnamed, image_root = root.name, root.parent
    judged = _tables(qrels, "--qrels", split) if qrels else []
    splits = ",".join(dict.fromkeys(file.split for file in judged or files if file.split))
    named = splits or next((file.split for file in table_files([path.name]) if role_of(file.split or "")), None)
    return Located(
        [(root / file.name, file.subset) for file in files],
        unnamed,
        images or image_root,
        named,
        bool(splits),
        [Path(file.name) for file in _tables(corpus, "--corpus", split)] if corpus else (),
        [Path(file.name) for file in judged],
    )


def _absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 - `resolve` would follow the hub cache's links


def _part(root: Path, name: str) -> Path | None:
    named = (
        path
        for path in sorted(root.glob(f"[{name[0]}{name[0].upper()}]*"))
        if path.name.partition(".")[0].lower() == name
    )
    return next((path for path in named if path.is_dir() or is_table(path)), None)


def _tables(path: Path, flag: str, split: str | None) -> list[TableFile]:
    """A file, or one split of a folder, by their absolute paths. A corpus may also be a folder of images."""
    if not (path := _absolute(path)).exists():
        raise UsageError(f"{flag} takes a file or a folder, and {path} is neither.")
    found = table_files(_names_under(path, depth=1) if path.is_dir() else [path.name])
    if path.is_file() or (not found and flag == "--corpus"):
        return [TableFile(str(path), None, found[0].split if found else None, None)]
    is_shared = flag != "--qrels" and split != HELD_OUT and len({file.split for file in found}) == 1
    chosen = choose_files(found, None, None if is_shared else split, path)
    return [file._replace(name=str(path / file.name)) for file in chosen]


def _names_under(root: Path, depth: int = 3, prefix: str = "") -> Iterator[str]:
    """Folders of images are not entered: they can hold a million files."""
    folder = root / prefix
    if prefix and any((folder / mark).exists() for mark in (".run.lock", ".build.lock", "origin.json")):
        return  # what we wrote ourselves
    if (folder / "state.json").is_file() and (listed := read_json(folder / "state.json").get("_data_files")):
        yield from (prefix + saved["filename"] for saved in listed)  # saving twice leaves the older files there
        return
    with os.scandir(folder) as entries:
        for entry in islice(entries, 20_000):
            if not entry.is_dir():
                yield prefix + entry.name
            elif entry.name.isdecimal() and (folder / f"{entry.name}.parquet").is_file():
                continue  # img2dataset's images
            elif depth > 1 and entry.name not in IMAGE_FOLDERS and entry.name[0] != "." and os.access(entry, os.R_OK):
                yield from _names_under(root, depth - 1, f"{prefix}{entry.name}/")


def _is_a_snapshots_subset(folder: Path, table: str) -> bool:
    """Whether the user has named one subset's folder or table inside a snapshot of MMEB, whose images are above it."""
    places = (f"{images}/{folder.name}{suffix}" for images in IMAGE_FOLDERS for suffix in ("", ".zip"))
    sharded = re.fullmatch(r"(?:original|diverse_instruction|train|test)-\d+-of-\d+\.parquet", table)
    return bool(sharded) and any((folder.parent / place).exists() for place in places)
