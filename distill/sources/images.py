"""Image files, unzipped or read in place from their archives."""

import os
import zipfile
import zlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from distill.errors import DISK_FAULTS, DiskError, UsageError

_CONVINCING = 8  # sampled paths, none of them found, that show a whole subset to be without images


class ImageFault(Exception):
    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class ImageFolder:
    """`images/<Subset>/x.jpg` is a file under the root, or a member of `images_zip/<Subset>.zip`."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._prefix = f"{root}/"
        # A table can interleave its subsets, and an archive's directory takes a second to read.
        self._archive = lru_cache(maxsize=24)(self._open_archive)

    def forget_archives(self) -> None:
        """Free the directories of the archives read so far: about 70 MB for 100,000 members."""
        self._archive.cache_clear()

    def stamp(self, path: str) -> str:
        """Changes when the image does, and costs no read."""
        try:
            stat = os.stat(self._file(path))  # noqa: PTH116 - pathlib costs more than the call, a million times
        except (FileNotFoundError, NotADirectoryError):
            _, member = self._member(path)
            return f"zip:{member.file_size}:{member.CRC}"
        except (OSError, ValueError) as error:
            raise _unreadable(path, error) from None
        return f"{stat.st_size}:{stat.st_mtime_ns}"

    def read(self, path: str) -> bytes:
        try:
            try:
                with open(self._file(path), "rb", buffering=0) as file:  # noqa: PTH123
                    return file.read()
            except (FileNotFoundError, NotADirectoryError):
                archive, member = self._member(path)
                return archive.read(member)
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise _unreadable(path, error) from None

    def require_some(self, paths: Sequence[str], subset: str) -> None:
        """Stop if a subset's images were never downloaded, or their archive is cut short."""
        unzipped = [os.path.exists(self._file(path)) for path in paths]  # noqa: PTH110 - never raises
        archives = {self._archive_path(_parts(path)[0]) for path in paths}
        present = [archive for archive in archives if os.path.isfile(archive)]  # noqa: PTH113
        for archive in present:
            if not all(unzipped) and not zipfile.is_zipfile(archive):
                raise _broken(archive)
        if not paths or any(unzipped) or present:
            return
        file = Path(self._file(paths[0]))
        if len(set(paths)) >= _CONVINCING or not file.parent.is_dir():
            raise UsageError(
                f"The images of {subset} are missing: looked for {file} and {self._archive_path(_parts(paths[0])[0])}. "
                "Download them, or give their folder with --images."
            )

    def _file(self, path: str) -> str:
        path = path.replace("\\", "/")
        return path if path.startswith("/") else self._prefix + path

    def _archive_path(self, name: str) -> Path:
        return self._root / "images_zip" / f"{name}.zip"

    def _open_archive(self, name: str) -> zipfile.ZipFile | None:
        path = self._archive_path(name)
        try:
            return zipfile.ZipFile(path) if os.path.isfile(path) else None  # noqa: PTH113
        except zipfile.BadZipFile:
            raise _broken(path) from None

    def _member(self, path: str) -> tuple[zipfile.ZipFile, zipfile.ZipInfo]:
        name, rest = _parts(path)
        if archive := self._archive(name):
            for candidate in (f"{name}/{rest}", f"images/{name}/{rest}", rest):
                if member := archive.NameToInfo.get(candidate):
                    return archive, member
        raise ImageFault("missing_image", path)


def _parts(path: str) -> tuple[str, str]:
    name, _, rest = path.replace("\\", "/").removeprefix("./").removeprefix("images/").partition("/")
    return name, rest


def _unreadable(path: str, error: Exception) -> Exception:
    """A failing mount stops the run. Taken for bad images, it would drop every pair that came up meanwhile."""
    if isinstance(error, OSError) and error.errno in DISK_FAULTS:
        return DiskError(f"The disk failed while reading {path}: {error.strerror}.")
    return ImageFault("unreadable_image", f"{path}: {error}")


def _broken(archive: Path) -> UsageError:
    return UsageError(f"{archive} is cut short or damaged. Download it again.")
