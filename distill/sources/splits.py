"""Choosing the tables of a folder or a hub data set: which subsets, and which split. Only their names are read."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from distill.core.errors import UsageError, log
from distill.sources.mmeb import IN_DOMAIN, OUT_OF_DOMAIN
from distill.sources.split_names import HELD_OUT, is_all, preferred, role_of
from distill.sources.tables.columns import nearest
from distill.sources.tables.formats import SUFFIXES, TAR, stem_and_suffix
from distill.sources.tables.values import plain_name

_SPLITS = ("original", "train", "test", "validation", "valid", "val", "dev")  # the first that is there is the default
_SHARDED = re.compile(r"(?P<split>.+?)-0\d{3,4}(?:-of-(?P<count>\d+))?(?:-[0-9a-f]{16})?")
_BESIDE_A_TAR = re.compile(
    r"(?:^|/)(?:\d+(?:\.parquet|_stats\.json)|_info\.json|sizes\.json)$"
)  # as img2dataset writes
_NUMBERED = re.compile(r"\d+\.parquet")  # as img2dataset names its parts
_NOT_TABLES = re.compile(
    r"(?:^|/)(?:\.|~\$|__MACOSX/|cache-\w+\.arrow$|(?:state|dataset_(?:dict|infos?)|variant|tokenizer)\.json$)"
)


_LICENCE = re.compile(
    r"(?:licen[cs]es?|copying|copyright|notice|credits|attributions?)(?:[-_][\w.-]*?)?(?:\.(?:txt|md|rst|[ct]sv|html|pdf))?",
    re.IGNORECASE,
)


def is_licence(name: str) -> bool:
    return bool(_LICENCE.fullmatch(name)) and not re.search(
        r"\.(?:jpe?g|png|webp|gif|zip|tar|parquet|jsonl?)$", name, re.I
    )


class TableFile(NamedTuple):
    name: str
    """From the root, with forward slashes."""
    subset: str | None
    """None where no folder names it."""
    split: str | None
    parts: int | None
    """How many files its split has, where its name says so."""


def table_files(names: Iterable[str]) -> list[TableFile]:
    names = sorted(names)
    saved_splits = "dataset_dict.json" in names
    suffixes = {name: stem_and_suffix(PurePosixPath(name))[1] for name in names if not _NOT_TABLES.search(name)}
    tables = [name for name, suffix in suffixes.items() if suffix in SUFFIXES]
    tars = [name for name, suffix in suffixes.items() if suffix == TAR]
    # Beside any other table, a tar file more likely holds its images than other pairs.
    if all(_BESIDE_A_TAR.search(name) for name in tables):
        tables = tars or [name for name in tables if not name.endswith("_stats.json")]
    found = (_table_file(name, saved_splits) for name in tables)
    return [file for file in found if "/" not in (file.subset or "")]  # what lies deeper is another data set


def _table_file(name: str, saved_splits: bool) -> TableFile:
    path = PurePosixPath(name)
    stem = stem_and_suffix(path)[0]
    folders = [folder for folder in path.parts[:-1] if folder != "data"]
    sharded = _SHARDED.fullmatch(stem)
    split = sharded["split"] if sharded else stem.lower() if stem.lower() in _SPLITS else None
    if folders and (saved_splits or folders[-1] in _SPLITS):
        split = folders.pop()
    parts = int(sharded["count"]) if sharded and sharded["count"] else None
    return TableFile(name, "/".join(folders) or None, split, parts)


def choose_files(
    found: Sequence[TableFile], subsets: Sequence[str] | None, split: str | None, where: object
) -> list[TableFile]:
    """One split of the chosen subsets. A table with no split in its name counts only where it is the only one."""
    if not any(file.split for file in found):
        if len(found) == 1 or (found and all(map(_is_a_part, found))):
            return [file._replace(subset=None) for file in found]
        held = f"several tables ({', '.join(file.name for file in found[:8])}). Name one of them" if found else ""
        raise UsageError(
            f"{where} holds {held or 'no table: neither <Subset>/<split>-*.parquet nor a saved data set'}."
        )
    files = [file for file in found if file.split]
    present = sorted({file.subset for file in files if file.subset})
    chosen: Sequence[str | None] = [None]
    if all(file.subset for file in files) or (
        present and subsets and not any(is_all(name, present) for name in subsets)
    ):
        chosen = matching(subsets, present, where) if subsets else _default_subsets(present)
    elif present:
        log.warning("Reading the tables at the top of %s. For those in %s, use --subsets.", where, ", ".join(present))
    splits = sorted({str(file.split) for file in files if file.subset in chosen})
    named = None if split == HELD_OUT else split
    held_out = (
        [name for name in preferred(splits, "evaluation") if role_of(name) != "train"] if split == HELD_OUT else []
    )
    wanted = named or _usual(held_out or splits)
    if wanted is None:
        raise UsageError(f"{where} has the splits {', '.join(splits)}. Choose one with --split.")
    if beside := [file.name for file in found if not file.split and file.subset in chosen]:
        # Targets made from a test set would go unnoticed, and so would an evaluation on the training set.
        if not named and (role_of(wanted) == "train") == (split == HELD_OUT):
            raise UsageError(f"{where} holds {beside[0]} beside the split {wanted}. Name one table, or give --split.")
        log.warning("Reading the split %s of %s, and not %s.", wanted, where, ", ".join(beside[:8]))
    if not named and len(splits) > 1 and wanted != "original":
        log.info("Reading the split %s, of %s. Choose another with --split.", wanted, ", ".join(splits))
    tables = []
    for subset in chosen:
        own = [table for table in files if table.subset == subset]
        for each in sorted({str(table.split) for table in own}) if is_all(wanted, splits) else [wanted]:
            tables += _whole_split(own, each, f"{where}/{subset or ''}")
    return tables


def _is_a_part(file: TableFile) -> bool:
    return file.name.lower().endswith(TAR) or bool(_NUMBERED.fullmatch(file.name))


def _usual(splits: Sequence[str]) -> str | None:
    return next((name for name in _SPLITS if name in splits), splits[0] if len(splits) == 1 else None)


def matching(wanted: Sequence[str], present: Sequence[str], where: object) -> list[str]:
    """The subsets named, in any letter case."""
    if any(is_all(name, present) for name in wanted):
        return sorted(present)
    found = set()
    for name in wanted:
        same = [name] if name in present else [table for table in present if plain_name(table) == plain_name(name)]
        if not same:
            known = ", ".join(present[:40]) or "none"
            raise UsageError(f"{where} has no subset {name}.{nearest(name, present)} It has {known}.")
        found.update(same)
    return sorted(found)


def _default_subsets(present: list[str]) -> list[str]:
    chosen = [name for name in present if name in IN_DOMAIN + OUT_OF_DOMAIN] or present
    if left_out := [name for name in present if name not in chosen]:
        log.info(
            "Reading the retrieval subsets only. Name others with --subsets, or give `all`: %s.", ", ".join(left_out)
        )
    return chosen


def _whole_split(subset_files: Sequence[TableFile], split: str, where: str) -> list[TableFile]:
    parts = [file for file in subset_files if plain_name(str(file.split)) == plain_name(split)]
    if not parts:
        splits = sorted({str(file.split) for file in subset_files})
        raise UsageError(f"{where} has no split {split!r}, only {', '.join(splits)}. Choose with --split.")
    # The same rows in a second format would come twice.
    named = sorted(
        ((stem_and_suffix(PurePosixPath(file.name)), file) for file in parts),
        key=lambda named_file: -(*SUFFIXES, TAR).index(named_file[0][1]),
    )
    parts = sorted({stem: file for (stem, _), file in named}.values())
    for expected in {file.parts for file in parts if file.parts} - {len(parts)}:
        raise UsageError(f"{where} holds {len(parts)} files of {split!r}, whose names say {expected}. Fetch it again.")
    return parts
