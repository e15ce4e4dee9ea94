"""Finding a source's tables and counting its rows, before any teacher is asked."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path

from distill.core.errors import UsageError, log
from distill.core.kinds import KINDS
from distill.core.records import each_image
from distill.images.folder import ImageFolder, is_in_table
from distill.images.names import why_not_read
from distill.sources.locating import locate
from distill.sources.source import Source
from distill.sources.split_names import ALL, HELD_OUT, Purpose, choose_rows, role_of
from distill.sources.splits import matching
from distill.sources.tables.columns import EVERY_SPLIT, KEPT, Columns, nearest
from distill.sources.tables.findings import Findings, listed
from distill.sources.tables.formats import SAMPLED_ROWS, count_rows
from distill.sources.tables.rows import Row
from distill.sources.tables.values import as_kind, plain_name

_Samples = Mapping[str, list[Row]]  # the first rows of each subset
_NEAR = 2  # folders between a table and one that it shares with its corpus


def open_source(
    name: str,
    subsets: Sequence[str] | None,
    split: str | None,
    images: Path | None,
    columns: Mapping[str, str] | None = None,
    *,
    purpose: Purpose = "any",
    qry_kind: str | None = None,
    pos_kind: str | None = None,
    corpus: Path | None = None,
    qrels: Path | None = None,
    require_images: bool = True,
    kept: Sequence[str] = (),
    recognise: Callable[[Source], Source] = lambda source: source,
) -> Source:
    """`recognise` may change the source once its files are found, before its rows are counted."""
    if images and not (images := images.expanduser().absolute()).is_dir():
        raise UsageError(f"--images takes the folder that holds the images or their archives, and {images} is none.")
    kinds = {"qry_kind": _named_kind(qry_kind, "--qry-kind"), "pos_kind": _named_kind(pos_kind, "--pos-kind")}
    found = locate(name, subsets, split or (HELD_OUT if purpose == "evaluation" else None), images, corpus, qrels)
    picks = split if split and plain_name(split) != ALL else EVERY_SPLIT if split or purpose != "any" else None
    located = {field: value for field, value in found._asdict().items() if field in Source.model_fields}
    source = recognise(
        Source(**located, **kinds, columns=columns or {}, kept=kept, split=picks, for_training=purpose == "training")
    )
    if source.corpus and not images and (source.open_corpus().holds_images or source.corpus[0].is_dir()):
        source = source.model_copy(update={"image_root": _roots(source)[-1]})
    sizes, samples = _count(source, reader := source.reader(with_kept=True))
    findings = reader.findings
    if picks == EVERY_SPLIT and (picks := choose_rows(findings.splits, split, purpose, name)):
        source = source.model_copy(update={"split": picks})
        sizes, samples = _count(source, source.reader(with_kept=True))
    _require_kept(kept, findings, name)
    findings.tell()
    if source.corpus:
        source.open_corpus().findings.tell(of_corpus=True)
    if findings.splits and not sizes:
        raise UsageError(f"No row of {name} has the split {split!r}. The splits are {listed(findings.splits)}.")
    if split and not findings.splits and not found.has_split_files:
        log.warning("%s has no splits, so --split is not used.", name)
    changes: dict[str, object] = {"unused_columns": tuple(findings.unused_columns), "split": None}
    if findings.splits:  # without a name, Karpathy's file would give its training rows
        changes |= {
            "split": picks or EVERY_SPLIT,
            "split_name": picks or ",".join(findings.splits) or source.split_name,
        }
    source = source.model_copy(update=changes | {"sizes": _chosen(sizes, subsets, name)})
    roles = set() if split or purpose == "any" else set(map(role_of, (source.split_name or "").split(",")))
    if roles & ({"test", "validation"} if purpose == "training" else {"train"}):
        log.warning("The split %s of %s is read for %s.", source.split_name, name, purpose)
    rows = [row for subset in source.sizes for row in samples[subset]]
    if all(row.fault for row in rows):
        raise UsageError(f"No row of {name} can be read. {rows[0].fault}.")
    _warn_if_none_fits(source.qry_kind, "--qry-kind is for queries", [row[1:3] for row in rows])
    _warn_if_none_fits(source.pos_kind, "--pos-kind is for candidates", [row[3:5] for row in rows])
    source = _with_images(source, samples, name, images)
    if source.lacking_images and require_images:
        raise UsageError(next(iter(source.lacking_images.values())))
    return source


def _named_kind(kind: str | None, flag: str) -> str | None:
    try:
        return as_kind(kind, flag) or None
    except ValueError as error:
        raise UsageError(f"{error}.") from None


def _warn_if_none_fits(kind: str | None, purpose: str, sides: Sequence[Sequence[object]]) -> None:
    """Each side is a text and a path."""
    if kind and (traits := KINDS[kind]).images != "none":
        needs_text = traits.text != "optional"
        if not any(path and (text or not needs_text) for text, path in sides):
            log.warning("%s that have an image%s, and the first rows have none.", purpose, " and a text" * needs_text)


def _require_kept(kept: Sequence[str], findings: Findings, name: str) -> None:
    if absent := [column for column in kept if KEPT + column not in findings.kept_columns]:
        spare = f" Its other columns are {listed(findings.unused_columns)}." if findings.unused_columns else ""
        raise UsageError(
            f"{name} has no column {absent[0]} to keep.{nearest(absent[0], findings.unused_columns)}{spare}"
        )


def _count(source: Source, columns: Columns) -> tuple[dict[str, int], _Samples]:
    sizes: Counter[str] = Counter()
    samples: defaultdict[str, list[Row]] = defaultdict(list)
    for path, folder in source.files:
        known = count_rows(path, columns, rows_name_subsets=folder is None)
        if known is not None:
            sizes[folder or source.name] += known
        for subset, row in islice(source.rows_in(path, folder, columns), None if known is None else SAMPLED_ROWS):
            sizes[subset] += known is None
            if len(samples[subset]) < SAMPLED_ROWS:
                samples[subset].append(row)
    return sizes, samples


def _chosen(sizes: Mapping[str, int], subsets: Sequence[str] | None, name: str) -> dict[str, int]:
    chosen = matching(subsets, list(sizes), name) if subsets else sizes
    sizes = {subset: size for subset, size in sizes.items() if size and subset in chosen}
    if not sizes:
        raise UsageError(f"{name} holds no rows that give a pair.")
    spellings = {plain_name(subset): subset for subset in sizes}
    for subset in sizes.keys() - spellings.values():
        log.warning(
            "The subsets %s and %s differ in spelling alone, and count as two.", subset, spellings[plain_name(subset)]
        )
    return sizes


def _with_images(source: Source, samples: _Samples, name: str, images: Path | None) -> Source:
    """With the folder that has its images, and a message for each subset that lacks them."""
    paths = _sampled_paths(source, samples)
    if any(is_in_table(path) and path.startswith("../") for own in paths.values() for path in own):
        if images == source.image_root:
            raise UsageError(f"{name} holds its images itself. Leave out --images.")
        if source.corpus:
            raise UsageError(f"The corpus holds images, so it must lie in one folder with {name}, or next to it.")
    if not images and len(roots := dict.fromkeys(_roots(source))) > 1:
        for other in (source.model_copy(update={"image_root": root}) for root in roots):
            its_paths = _sampled_paths(other, samples)
            files = [other.image_root / path for own in its_paths.values() for path in own]
            if any(map(os.path.isfile, files[:SAMPLED_ROWS])):
                source, paths = other, its_paths
                break
    table, by_folder = source.files[0]
    lacking: dict[str, str] = {}
    # MMEB's subsets are judged one by one, and a single table as a whole.
    for group in [[subset] for subset in source.sizes] if by_folder else [list(source.sizes)]:
        are_all = all(len(samples[subset]) == source.sizes[subset] for subset in group)
        if why := ImageFolder(source.image_root).why_absent([path for each in group for path in paths[each]], are_all):
            lacking |= dict.fromkeys(group, f"The images of {group[0] if by_folder else table.name} {why}")
    return source.model_copy(update={"has_images": any(paths.values()), "lacking_images": lacking})


def _sampled_paths(source: Source, samples: _Samples) -> dict[str, list[str]]:
    find = source.finding_images()

    def paths(row: Row) -> list[str]:
        named = (*each_image(row.qry_image_path), *each_image(row.pos_image_path))
        return [path for path in named if not why_not_read(path)]

    return {subset: [path for row in samples[subset] for path in paths(find(row))] for subset in source.sizes}


def _roots(source: Source) -> list[Path]:
    """Where image paths may start: beside the tables, as in the hub's `train/metadata.csv`, or by the corpus."""
    folders = list(dict.fromkeys(path.parent for path, _ in source.files))
    roots = [source.image_root, *(folders if len(folders) == 1 else ())]
    if source.corpus and source.corpus[0].is_dir():
        return [source.corpus[0]]
    if source.corpus:
        both = [folders[0], source.corpus[0].parent]
        shared = Path(os.path.commonpath(both))
        # Further up, a stranger's table could name any of the user's own pictures.
        is_near = all(len(folder.relative_to(shared).parts) <= _NEAR for folder in both)
        roots += [both[1], *([shared] if is_near else ())]
    return roots
