"""Finding a source's tables and counting its rows, before any teacher is asked."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from distill.core.errors import UsageError, log
from distill.core.files import read_json, require_utf8
from distill.core.ids import digest
from distill.core.settings import FrozenModel
from distill.images.folder import IMAGE_FOLDERS, ImageFolder, is_in_table
from distill.sources.hashes import TableHash
from distill.sources.split_names import ALL, HELD_OUT, Purpose, choose_rows, role_of
from distill.sources.splits import TableFile, choose_files, matching, table_files
from distill.sources.tables.columns import EVERY_SPLIT, KEPT, Columns, nearest
from distill.sources.tables.findings import listed
from distill.sources.tables.formats import SUFFIXES, TAR, count_rows, is_table, read_rows, stem_and_suffix
from distill.sources.tables.rows import Row
from distill.sources.tables.values import plain_name

_SAMPLED_ROWS = 100  # per subset, to see whether its images are there at all
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


class Source(FrozenModel):
    files: tuple[tuple[Path, str | None], ...]
    """Each table, with its subset; None where the rows may name their own."""
    name: str
    """The subset of rows that name none."""
    hashes: tuple[TableHash, ...] = ()
    """Of the tables, for a run."""
    columns: dict[str, str] = {}
    split: str | None = None
    """What a row's column `split` must say, where the tables have one."""
    split_name: str | None = None
    """The split that is read, by its rows' column or by its files' names. None where nothing names one."""
    qry_kind: str | None = None
    """Of the rows that name none."""
    unused_columns: tuple[str, ...] = ()
    sizes: dict[str, int] = {}
    """Rows in each chosen subset."""
    image_root: Path
    """What image paths are relative to."""
    has_images: bool = False
    """Whether the teacher must accept images."""
    lacking_images: dict[str, str] = {}
    """For each subset whose images are not there at all, what to tell the user."""

    def rows(self, folder: str | None, with_negatives: bool = False) -> Iterator[tuple[str, Row]]:
        """Each row with its subset, from the tables that have `folder` as their subset."""
        columns = Columns(self.columns, self.split)
        for path, subset in self.files:
            if subset == folder:
                yield from (
                    item for item in self.rows_in(path, subset, columns, with_negatives) if item[0] in self.sizes
                )

    def fingerprint(self) -> str:
        """A hash of the content. It leaves out times and paths, so that a copy on another machine has the same."""
        chosen = [(self.split, self.qry_kind)] if self.split or self.qry_kind else []
        return digest(
            "source", [f"{table.size}:{table.sha256}" for table in self.hashes], self.sizes, self.columns, *chosen
        )

    def rows_in(
        self, path: Path, subset: str | None, columns: Columns, with_negatives: bool = False
    ) -> Iterator[tuple[str, Row]]:
        label = Path(os.path.relpath(path, self.image_root)).as_posix()
        last = self.name
        for row in read_rows(path, columns, label, with_negatives):
            last = subset or row.subset or (last if row.fault else self.name)
            yield last, row._replace(qry_kind=self.qry_kind) if self.qry_kind and not row.qry_kind else row


def open_source(
    name: str,
    subsets: Sequence[str] | None,
    split: str | None,
    images: Path | None,
    columns: Mapping[str, str] | None = None,
    *,
    purpose: Purpose = "any",
    qry_kind: str | None = None,
    require_images: bool = True,
    kept: Sequence[str] = (),
    recognise: Callable[[Source], Source] = lambda source: source,
) -> Source:
    """`recognise` may change the source once its files are found, before its rows are counted."""
    picks = split if split and plain_name(split) != ALL else EVERY_SPLIT if split or purpose != "any" else None
    reader = Columns(columns, picks, kept)
    if images and not (images := images.expanduser().absolute()).is_dir():
        raise UsageError(f"--images takes the folder that holds the images or their archives, and {images} is none.")
    source, has_split_files = _locate(name, subsets, split or (HELD_OUT if purpose == "evaluation" else None), images)
    source = recognise(source).model_copy(update={"columns": dict(columns or {}), "qry_kind": qry_kind})
    sizes, samples = _count(source, reader)
    findings = reader.findings
    if picks == EVERY_SPLIT and (picks := choose_rows(findings.splits, split, purpose, name)):
        sizes, samples = _count(source, Columns(columns, picks, kept))
    if absent := [column for column in kept if KEPT + column not in findings.kept_columns]:
        spare = f" Its other columns are {listed(findings.unused_columns)}." if findings.unused_columns else ""
        raise UsageError(
            f"{name} has no column {absent[0]} to keep.{nearest(absent[0], findings.unused_columns)}{spare}"
        )
    findings.tell()
    if findings.splits and not sizes:
        raise UsageError(f"No row of {name} has the split {split!r}. The splits are {listed(findings.splits)}.")
    if split and not findings.splits and not has_split_files:
        log.warning("%s has no splits, so --split is not used.", name)
    changes: dict[str, object] = {"unused_columns": tuple(findings.unused_columns)}
    if findings.splits:  # without a name, Karpathy's file would give its training rows
        changes |= {
            "split": picks or EVERY_SPLIT,
            "split_name": picks or ",".join(findings.splits) or source.split_name,
        }
    source = source.model_copy(update=changes)
    roles = set() if split or purpose == "any" else set(map(role_of, (source.split_name or "").split(",")))
    if roles & ({"test", "validation"} if purpose == "training" else {"train"}):
        log.warning("The split %s of %s is read for %s.", source.split_name, name, purpose)
    chosen = matching(subsets, list(sizes), name) if subsets else sizes
    sizes = {subset: size for subset, size in sizes.items() if size and subset in chosen}
    if not sizes:
        raise UsageError(f"{name} holds no rows.")
    spellings = {plain_name(subset): subset for subset in sizes}
    for subset in sizes.keys() - spellings.values():
        log.warning(
            "The subsets %s and %s differ in spelling alone, and count as two.", subset, spellings[plain_name(subset)]
        )
    if all(row.fault for subset in sizes for row in samples[subset]):
        raise UsageError(f"No row of {name} can be read. {samples[next(iter(sizes))][0].fault}.")
    if qry_kind and not any(row.qry and row.qry_image_path for subset in sizes for row in samples[subset]):
        log.warning("--qry-kind is for queries that have an image and a text, and the first rows have none.")
    paths = {
        subset: [path for row in samples[subset] for path in (row.qry_image_path, row.pos_image_path) if path]
        for subset in sizes
    }
    if images == source.image_root and any(
        is_in_table(path) and path.startswith("../") for subset_paths in paths.values() for path in subset_paths
    ):
        raise UsageError(f"{name} holds its images itself. Leave out --images.")
    source = source.model_copy(update={"sizes": sizes, "has_images": any(paths.values())})
    sampled_whole = {subset for subset in sizes if len(samples[subset]) == sizes[subset]}
    beside, *others = {path.parent for path, _ in source.files}
    sampled = [path for subset_paths in paths.values() for path in subset_paths if not is_in_table(path)]
    if not (images or others) and _holds_any(beside, sampled) and not _holds_any(source.image_root, sampled):
        source = source.model_copy(update={"image_root": beside})  # as in the hub's `train/metadata.csv`
    lacking = _missing_images(source, paths, sampled_whole)
    if lacking and require_images:
        raise UsageError(next(iter(lacking.values())))
    return source.model_copy(update={"lacking_images": lacking})


def _holds_any(folder: Path, paths: Sequence[str]) -> bool:
    return any(os.path.isfile(folder / path) for path in paths[:_SAMPLED_ROWS])  # noqa: PTH113 - never raises


def _missing_images(source: Source, paths: Mapping[str, list[str]], sampled_whole: set[str]) -> dict[str, str]:
    """A message for each subset without images. MMEB's subsets are judged one by one, and a single table as a whole."""
    table, by_folder = source.files[0]
    lacking: dict[str, str] = {}
    for group in [[subset] for subset in source.sizes] if by_folder else [list(source.sizes)]:
        sampled = [path for subset in group for path in paths[subset]]
        if why := ImageFolder(source.image_root).why_absent(sampled, sampled_whole.issuperset(group)):
            lacking |= dict.fromkeys(group, f"The images of {group[0] if by_folder else table.name} {why}")
    return lacking


def _count(source: Source, columns: Columns) -> tuple[dict[str, int], dict[str, list[Row]]]:
    """Each subset's size and first rows."""
    sizes: Counter[str] = Counter()
    samples: defaultdict[str, list[Row]] = defaultdict(list)
    for path, folder in source.files:
        known = count_rows(path, columns, rows_name_subsets=folder is None)
        if known is not None:
            sizes[folder or source.name] += known
        for subset, row in islice(source.rows_in(path, folder, columns), None if known is None else _SAMPLED_ROWS):
            sizes[subset] += known is None
            if len(samples[subset]) < _SAMPLED_ROWS:
                samples[subset].append(row)
    return sizes, samples


def _locate(name: str, subsets: Sequence[str] | None, split: str | None, images: Path | None) -> tuple[Source, bool]:
    """The source's tables, and whether their names gave their split."""
    path = Path(os.path.abspath(Path(name).expanduser()))  # noqa: PTH100 - `resolve` would follow the hub cache's links
    if (path / "refs/main").is_file():  # the hub cache's folder for a data set
        path = path / "snapshots" / (path / "refs/main").read_text().strip()
    if path.parent.name == "snapshots" and path.parent.parent.name.startswith("datasets--") and not subsets:
        log.warning("%s is the hub's cache, and may hold only a part. For the whole, give the data set's name.", name)
    unnamed = path.name
    if path.is_dir():
        root = image_root = path
        files = choose_files(table_files(_names_under(path)), subsets, split, path)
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
    require_utf8(images or root, *(root / file.name for file in files))
    if images and files[0].name.lower().endswith(TAR):
        log.info("%s holds its images itself, so --images is not used.", name)
        images = None
    if files[0].subset is None and _is_a_snapshots_subset(root, files[0].name):
        unnamed, image_root = root.name, root.parent
    tables = [(root / file.name, file.subset) for file in files]
    splits = ",".join(dict.fromkeys(file.split for file in files if file.split))
    named = splits or next((file.split for file in table_files([path.name]) if role_of(file.split or "")), None)
    return Source(files=tables, name=unnamed, image_root=images or image_root, split_name=named), bool(splits)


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
            elif depth > 1 and entry.name not in IMAGE_FOLDERS and entry.name[0] != "." and os.access(entry, os.R_OK):
                yield from _names_under(root, depth - 1, f"{prefix}{entry.name}/")


def _is_a_snapshots_subset(folder: Path, table: str) -> bool:
    """Whether the user has named one subset's folder or table inside a snapshot of MMEB, whose images are above it."""
    places = (f"{images}/{folder.name}{suffix}" for images in IMAGE_FOLDERS for suffix in ("", ".zip"))
    sharded = re.fullmatch(r"(?:original|diverse_instruction|train|test)-\d+-of-\d+\.parquet", table)
    return bool(sharded) and any((folder.parent / place).exists() for place in places)
