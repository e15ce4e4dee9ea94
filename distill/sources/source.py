"""Finding a source's files and counting its rows, before any teacher is asked."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from distill.errors import UsageError, first_line
from distill.hashing import digest
from distill.settings import Settings
from distill.sources.images import ImageFolder
from distill.sources.tables import SUFFIXES, Row, count_parquet_rows, read_rows

log = logging.getLogger(__name__)

HUB_NAME = "TIGER-Lab/MMEB-train"
RETRIEVAL_SUBSETS = (
    "CIRR",
    "MSCOCO_i2t",
    "MSCOCO_t2i",
    "NIGHTS",
    "VisDial",
    "VisualNews_i2t",
    "VisualNews_t2i",
    "WebQA",
)
_SAMPLED_ROWS = 100  # per subset, to see whether its images are there at all


class Source(Settings):
    files: tuple[tuple[Path, str | None], ...]
    """Each file, with its subset; None where the rows name their own."""
    sizes: dict[str, int]
    """Rows in each chosen subset."""
    image_root: Path
    """What image paths are relative to."""
    has_images: bool
    """Whether the teacher must accept images."""

    def rows(self) -> Iterator[tuple[str, Row]]:
        return (item for item in _rows(self.files) if item[0] in self.sizes)

    def fingerprint(self) -> str:
        stats = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path, _ in self.files]
        return digest("source", stats, self.sizes)


def open_source(name: str, subsets: Sequence[str] | None, split: str, images: Path | None) -> Source:
    path = Path(name).expanduser()
    if not path.exists() and name.lower() == HUB_NAME.lower():
        path = _download(subsets or RETRIEVAL_SUBSETS, split, with_images=images is None)
        subsets = subsets or RETRIEVAL_SUBSETS
    path = Path(os.path.abspath(path))  # noqa: PTH100 - `resolve` would follow the hub cache's links to its blobs
    sizes: Counter[str] = Counter()
    samples: defaultdict[str, list[Row]] = defaultdict(list)
    files: Sequence[tuple[Path, str | None]]
    if path.is_dir():
        files = _snapshot_files(path, subsets, split)
        for file, subset in files:
            sizes[subset] += count_parquet_rows(file)
            samples[subset] += islice(read_rows(file), _SAMPLED_ROWS)
    elif path.is_file() and path.suffix.lower() in SUFFIXES:
        files = [(path, None)]
        for subset, row in _rows(files):
            sizes[subset] += 1
            if len(samples[subset]) < _SAMPLED_ROWS:
                samples[subset].append(row)
        _require(subsets or (), list(sizes), path)
    elif path.exists():
        raise UsageError(f"{name} is not a source: give an MMEB-train folder, or a {', '.join(SUFFIXES)} file.")
    else:
        raise UsageError(f"No such source: {name}. Give an MMEB-train folder, a table, or {HUB_NAME}.")
    chosen = {subset: size for subset, size in sizes.items() if size and (not subsets or subset in subsets)}
    if not chosen:
        raise UsageError(f"{name} holds no rows.")
    root = images.expanduser().absolute() if images else path if path.is_dir() else path.parent
    paths = {
        subset: [image for row in samples[subset] for image in (row.qry_image_path, row.pos_image_path) if image]
        for subset in chosen
    }
    for subset, sampled in paths.items():
        ImageFolder(root).require_some(sampled, subset)
    return Source(files=tuple(files), sizes=chosen, image_root=root, has_images=any(paths.values()))


def _rows(files: Sequence[tuple[Path, str | None]]) -> Iterator[tuple[str, Row]]:
    for path, subset in files:
        unnamed = path.stem
        for row in read_rows(path):
            yield subset or row.subset or unnamed, row


def _snapshot_files(root: Path, subsets: Sequence[str] | None, split: str) -> list[tuple[Path, str]]:
    found = sorted(file for file in root.glob("*/*-*.parquet") if not file.name.startswith("."))
    if not found:
        raise UsageError(f"{root} is not an MMEB-train snapshot: it has no <Subset>/{split}-*.parquet.")
    present = sorted({file.parent.name for file in found})
    _require(subsets or (), present, root)
    chosen = subsets or [name for name in present if name in RETRIEVAL_SUBSETS] or present
    if not subsets and (left_out := [name for name in present if name not in chosen]):
        log.info("Reading the retrieval subsets only. To add others, use --subsets: %s.", ", ".join(left_out))
    files = []
    for subset in sorted(set(chosen)):
        own = [file for file in found if file.parent.name == subset]
        parts = [file for file in own if file.name.startswith(f"{split}-")]
        if not parts:
            splits = sorted({file.name.partition("-")[0] for file in own})
            raise UsageError(f"{root / subset} has no split {split!r}, only {', '.join(splits)}.")
        _, of, expected = parts[0].stem.rpartition("-of-")
        if of and expected.isdigit() and len(parts) != int(expected):
            raise UsageError(f"{root / subset} holds {len(parts)} of the {int(expected)} files of {split!r}.")
        files += [(file, subset) for file in parts]
    return files


def _require(subsets: Sequence[str], present: Sequence[str], where: Path) -> None:
    if unknown := [name for name in subsets if name not in present]:
        raise UsageError(f"{where} has no subset {', '.join(unknown)}. It has {', '.join(present) or 'none'}.")


def _download(subsets: Sequence[str], split: str, with_images: bool) -> Path:
    from huggingface_hub import snapshot_download

    patterns = [f"{subset}/{split}-*.parquet" for subset in subsets]
    patterns += [f"images_zip/{subset}.zip" for subset in subsets if with_images]
    try:
        return Path(snapshot_download(HUB_NAME, repo_type="dataset", allow_patterns=patterns))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        cause = first_line(error)
        raise UsageError(f"Cannot fetch {HUB_NAME} from the hub: {cause}") from error
