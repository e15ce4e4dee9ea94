"""Finding and reading an image: a file under the root, a member of an archive there, or a cell of a table."""

import os
import posixpath
import re
import stat
import tarfile
import unicodedata
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from distill.core.errors import DISK_FAULTS, DiskError, UsageError
from distill.core.ids import digest_bytes
from distill.core.teacher_settings import USUAL_LIMITS, ImageSettings
from distill.images.fitting import ImageFault, as_jpeg

if TYPE_CHECKING:
    from distill.images.arrow_table import ArrowTable

MAX_BYTES = 128 << 20
IMAGE_FOLDERS = ("images", "images_zip", "eval_images")

# Where `[images/]<Subset>/x.jpg` ends up, by where and how its archive was unzipped. {0} is the subset.
_FOLDERS = (
    *("images/{0}", "{0}", "images/images/{0}", "images_zip/{0}", "images_zip/images/{0}", "eval_images/{0}"),
    *("images/{0}/{0}", "{0}/{0}", "images_zip/{0}/{0}", "images/{0}/images/{0}", "images_zip/{0}/images/{0}"),
)
_ARCHIVES = ("images_zip/{0}.zip", "{0}.zip", "images/{0}.zip", "images.zip")
_IN_TABLE = re.compile(r"(.+\.(?:parquet|arrow|tar))#(\d+)/(.+)", re.IGNORECASE)
_ELSEWHERE = re.compile(r"[A-Za-z][\w+.-]*:/|data:|//")  # a URL, or a Windows drive or share
_CONVINCING = 8  # paths, none of them found, that show a source to be without its images


@contextmanager
def images_required() -> Iterator[None]:
    """For work that cannot leave an image out."""
    try:
        yield
    except ImageFault as fault:
        raise UsageError(f"Cannot read an image ({fault.reason}: {fault}). If they moved, use --images.") from None


def is_in_table(path: str) -> bool:
    return "#" in path and bool(_IN_TABLE.fullmatch(path))


class ImageFolder:
    def __init__(self, root: Path) -> None:
        self._prefix = posixpath.normpath(root).rstrip("/") + "/"
        self._places = lru_cache(maxsize=256)(self._find_places)
        # A table can interleave its subsets, and an archive's directory takes a second to read.
        self._archive = lru_cache(maxsize=24)(_open_archive)
        self._table = lru_cache(maxsize=8)(_open_table)

    def forget_archives(self) -> None:
        """Free the directories of the archives read so far: about 70 MB for 100,000 members."""
        self._archive.cache_clear()

    def has(self, path: str) -> bool:
        try:
            return bool(self.stamp(path))
        except ImageFault:
            return False

    def names_in(self, path: str) -> list[str] | None:
        """None unless it is a folder under the root."""
        try:
            folder = self._prefix + self._inside(path)
        except ImageFault:
            return None
        return os.listdir(folder) if os.path.isdir(folder) else None  # noqa: PTH112, PTH208 - pathlib is slow

    def stamp(self, path: str) -> str:
        """A text that changes when the image does. It is made without reading the image."""
        try:
            _, about = self._find(path)
        except (OSError, ValueError) as error:
            raise _unreadable(path, error) from None
        if isinstance(about, zipfile.ZipInfo):
            return f"zip:{about.file_size}:{about.CRC}"
        return f"{about.st_size}:{about.st_mtime_ns}"

    def unchanged(self, path: str, digest: str | None) -> bytes:
        """The file's bytes. They must have this digest, if one is known."""
        data = self.read(path)
        if digest and digest != digest_bytes(data):
            raise ImageFault("changed_image", f"{path} has changed since the run read it")
        return data

    def fitted(self, path: str, digest: str | None = None, limits: ImageSettings = USUAL_LIMITS) -> tuple[bytes, str]:
        """(the JPEG that a model is shown, the file's digest)"""
        data = self.unchanged(path, digest)
        return as_jpeg(data, limits), digest or digest_bytes(data)

    def read(self, path: str) -> bytes:
        try:
            place, about = self._find(path)
            if isinstance(about, zipfile.ZipInfo):
                _require_small(about.file_size, path)
                return _read_from_zip(self._archive(place), about)
            if "#" in path and (cell := _IN_TABLE.fullmatch(path)):
                if place.lower().endswith(".tar"):
                    data: bytes | None = _read_from_tar(place, int(cell[2]))
                else:
                    data = self._table(place).image(int(cell[2]), cell[3])
                if data is None:
                    raise ImageFault("missing_image", path)
                _require_small(len(data), path)
                return data
            _require_small(about.st_size, path)
            with open(place, "rb", buffering=0) as file:  # noqa: PTH123 - pathlib costs more than the read
                return file.read()
        except (OSError, ValueError) as error:
            raise _unreadable(path, error) from None

    def why_absent(self, paths: Sequence[str], are_all: bool) -> str | None:
        """A message for the user if these paths show that the images were never fetched. Raises on a cut archive."""
        inside, faults = [], []
        for path in dict.fromkeys(paths):
            try:
                inside.append(self._inside(path))
            except ImageFault as fault:
                faults.append(fault)
        if not inside:
            convincing = len(faults) >= _CONVINCING
            return (
                f"are not opened: {faults[0]}. Put them in a folder, and give it with --images." if convincing else None
            )
        loose = [path for path in inside if self._loose(path)]
        archives = {place for path in inside for place in self._places(_parts(path)[0])[1]}
        for archive in sorted(archives):
            if not zipfile.is_zipfile(archive):
                raise _broken(archive)
        if loose or archives:
            return None
        file, (subset, rest) = Path(self._prefix + inside[0]), _parts(inside[0])
        folders = [file.parent, *(Path(place, rest).parent for place in self._places(subset)[0])]
        begun = any(os.path.isdir(place) and any(place.iterdir()) for place in folders)  # noqa: PTH112 - never raises
        if begun and (len(inside) < _CONVINCING or (not are_all and "/" in inside[0])):
            return None
        archive = self._prefix + (_ARCHIVES[0].format(subset) if subset else _ARCHIVES[-1])
        return f"are missing: looked for {file} and {archive}. Download them, or give their folder with --images."

    def _inside(self, path: str) -> str:
        """The path relative to the root. Links are not resolved, so that those of the hub's cache keep working."""
        if _ELSEWHERE.match(path):
            raise ImageFault("outside_root", f"{path[:200]} is a URL, or a path of another machine")
        relative = posixpath.normpath(path.replace("\\", "/"))
        if relative.startswith(self._prefix):
            return relative[len(self._prefix) :]
        if relative[0] == "/":  # the root may go by another name, through a link
            folder, name = posixpath.split(relative)
            relative = posixpath.relpath(posixpath.join(os.path.realpath(folder), name), os.path.realpath(self._prefix))
        if relative.partition("/")[0] == "..":
            raise ImageFault("outside_root", f"{path} is outside {self._prefix}")
        return relative

    def _find(self, path: str) -> tuple[str, os.stat_result | zipfile.ZipInfo]:
        """The file and its status, or the archive and its member."""
        inside = self._inside(path)
        # macOS stores accents apart from their letters, and a table seldom does.
        for spelt in (
            [inside] if inside.isascii() else [inside, *(unicodedata.normalize(f, inside) for f in ("NFC", "NFD"))]
        ):
            if found := self._loose(spelt) or self._zipped(spelt):
                return found
        raise ImageFault("missing_image", path)

    def _loose(self, path: str) -> tuple[str, os.stat_result] | None:
        def files() -> Iterator[str]:
            yield self._prefix + (cell[1] if "#" in path and (cell := _IN_TABLE.fullmatch(path)) else path)
            subset, rest = _parts(path)
            folders = self._places(subset)[0]
            # Where the path's own folder is there, a file of the same name elsewhere is another picture.
            parent = path.rpartition("/")[0]
            if folders and not (parent and os.path.isdir(self._prefix + parent)):  # noqa: PTH112 - pathlib is slow
                yield from (f"{folder}/{rest}" for folder in folders)

        for file in files():
            try:
                about = os.stat(file)  # noqa: PTH116 - pathlib costs more than the call, a million times
            except (OSError, ValueError) as error:  # the latter for a name that this locale cannot spell
                if getattr(error, "errno", None) in DISK_FAULTS:
                    raise
            else:
                if stat.S_ISREG(about.st_mode):  # a pipe or a device would never end
                    return file, about
        return None

    def _zipped(self, path: str) -> tuple[str, zipfile.ZipInfo] | None:
        subset, rest = _parts(path)
        for archive in self._places(subset)[1]:
            opened = self._archive(archive)
            for name in _member_names(subset, rest, archive, opened):
                if member := opened.NameToInfo.get(name):
                    return archive, member
        return None

    def _find_places(self, subset: str) -> tuple[list[str], list[str]]:
        """The folders and the archives that a subset's images may be in."""
        folders, archives = (
            dict.fromkeys(self._prefix + form.format(subset) for form in forms) for forms in (_FOLDERS, _ARCHIVES)
        )
        return list(filter(os.path.isdir, folders)), list(filter(os.path.isfile, archives))


def _parts(path: str) -> tuple[str, str]:
    """(subset, rest) of `[images/]<Subset>/rest`. A bare file name has no subset."""
    subset, slash, rest = path.removeprefix("images/").partition("/")
    return (subset, rest) if slash else ("", subset)


def _member_names(subset: str, rest: str, path: str, archive: zipfile.ZipFile) -> Iterator[str]:
    """The names that an image may have in a zip file, depending on which folder was zipped and on which system."""
    yield (name := f"{subset}/{rest}" if subset else rest)
    names = [name, f"images/{name}", f"eval_images/{name}", *[rest] * path.endswith(f"/{subset}.zip")]
    yield from names[1:]
    if subset:
        tops = sorted({member.filename.partition("/")[0] for member in archive.filelist[:3]})
        yield from (f"{top}/{name}" for top in tops for name in names[:2])
    for name in names:
        yield from (name.replace("/", "\\"), name.encode().decode("cp437"))


def _open_archive(path: str) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise _broken(path) from None


def _read_from_zip(archive: zipfile.ZipFile, about: zipfile.ZipInfo) -> bytes:
    try:
        with archive.open(about) as member:
            return member.read(about.file_size + 1)  # bounded, even where the directory lies
    except OSError:
        raise
    except Exception as error:  # each compression has errors of its own
        raise ValueError(str(error)) from None


def _open_table(path: str) -> "ArrowTable":
    from distill.images.arrow_table import ArrowTable

    return ArrowTable(Path(path))


def _require_small(size: int, path: str) -> None:
    if size > MAX_BYTES:
        raise ImageFault("image_too_large", f"{path} has {size:,} bytes, and the limit is {MAX_BYTES:,}")


def _unreadable(path: str, error: Exception) -> Exception:
    """A failing mount must stop the run. If it counted as bad images, every pair read meanwhile would be dropped."""
    if isinstance(error, OSError) and error.errno in DISK_FAULTS:
        return DiskError(f"The disk failed while reading {path}: {error.strerror}.")
    return ImageFault("unreadable_image", f"{path}: {error}")


def _broken(archive: str) -> UsageError:
    return UsageError(f"{archive} is cut short or damaged. Download it again, or remove it if all is unzipped.")


def _read_from_tar(path: str, offset: int) -> bytes:
    with Path(path).open("rb") as file:
        file.seek(offset)
        try:
            with tarfile.open(fileobj=file, mode="r:") as tar:
                return read_tar_member(tar, tar.next(), MAX_BYTES + 1)
        except tarfile.TarError as error:
            raise ValueError(str(error)) from None


def read_tar_member(tar: tarfile.TarFile, member: tarfile.TarInfo | None, most_bytes: int) -> bytes:
    if not (member and member.isfile() and (file := tar.extractfile(member))):
        raise ValueError("the tar file has no member there")
    return file.read(most_bytes)
