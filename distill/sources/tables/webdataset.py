"""WebDataset's tar files, in which the members of one sample share a name. An image's path is `TAR#OFFSET/MEMBER`."""

import tarfile
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from distill.core.errors import UsageError
from distill.core.files import parse_json
from distill.core.text_files import decoded
from distill.images.folder import read_tar_member
from distill.images.names import names_an_image
from distill.sources.tables.columns import BadRecord, Columns, Record

_TEXTS = ("txt", "text", "caption", "json")  # the first that a sample has counts
_MAX_END_BYTES = 1 << 15
_MAX_TEXT_BYTES = 1 << 20


def tar_records(path: Path, columns: Columns, label: str) -> Iterator[tuple[str, Record]]:
    """`label` is what this file is called in the path of an image."""
    if path.suffix.lower() == ".gz":
        raise UsageError(f"{path} is compressed, so its images cannot be read in place. Unpack it with gunzip.")
    try:
        with tarfile.open(path, "r:") as tar:
            for name, members in groupby(_files(tar), key=lambda member: _name_and_ending(member)[0]):
                by_ending = {_name_and_ending(member)[1]: member for member in members}
                yield f"sample {name[:200]!r}", _record(tar, by_ending, columns, label)
            # tarfile takes a damaged header for the end. A whole file ends in a few kilobytes of zeros.
            tar.fileobj.seek(tar.offset)
            if len(end := tar.fileobj.read(_MAX_END_BYTES)) not in range(1024, _MAX_END_BYTES) or any(end):
                raise tarfile.ReadError(f"it breaks off at byte {tar.offset:,}")
    except tarfile.TarError as error:
        raise UsageError(f"{path} is cut short, damaged, compressed or no tar file ({error}).") from None


def _files(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    while member := tar.next():
        if member.isfile() and not member.name.rpartition("/")[2].startswith("."):  # macOS adds such twins
            yield member


def _name_and_ending(member: tarfile.TarInfo) -> tuple[str, str]:
    folder, slash, file = member.name.rpartition("/")
    name, _, ending = file.partition(".")
    return folder + slash + name, ending.lower()


def _record(tar: tarfile.TarFile, members: dict[str, tarfile.TarInfo], columns: Columns, label: str) -> Record:
    endings = sorted(members, key=lambda ending: "." in ending)  # 0.jpg goes before 0.depth.png
    image = next((ending for ending in endings if names_an_image(f".{ending}")), None)
    text = next((ending for wanted in _TEXTS for ending in endings if ending.rpartition(".")[2] == wanted), None)
    columns.findings.note_unused(ending for ending in members if ending not in (image, text))
    if image is None or text is None:
        return BadRecord("it needs an image and a .txt or .json of one name, side by side in the file")
    if members[text].size > _MAX_TEXT_BYTES:
        return BadRecord(f"its .{text} is longer than the limit of {_MAX_TEXT_BYTES >> 20} MiB")
    try:
        caption = decoded(read_tar_member(tar, members[text], _MAX_TEXT_BYTES), f"its .{text}").strip()
        if not text.endswith("json") and "\n" in caption:
            columns.findings.warn(f"Some .{text} files have several lines. Each is read as one caption.")
        if text.endswith("json"):
            about = parse_json(caption)
            caption = next(about[name] for name in ("caption", "captions", "text", "txt") if name in about)
    except (UsageError, ValueError) as error:
        return BadRecord(str(error))
    except (StopIteration, TypeError):
        return BadRecord("its .json has no caption")
    return columns.captioned(f"{label}#{members[image].offset}/{members[image].name}", caption)
