"""The hashes of a source's files. A file that has not been touched since its last hash is not read again."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from distill.core.files import sha256_of
from distill.core.settings import FrozenModel


class TableHash(FrozenModel):
    name: str
    size: int
    sha256: str
    stamp: str
    """Its inode and times. No program can set the time of an inode's last change."""


def table_hashes(paths: Sequence[Path], earlier: Iterable[TableHash] = ()) -> tuple[TableHash, ...]:
    known = {(table.size, table.stamp): table.sha256 for table in earlier}

    def hashed(path: Path) -> TableHash:
        about = path.stat()
        stamp = f"{about.st_ino}:{about.st_mtime_ns}:{about.st_ctime_ns}"
        content = known.get((about.st_size, stamp)) or sha256_of(path)
        return TableHash(name=path.name, size=about.st_size, sha256=content, stamp=stamp)

    with ThreadPoolExecutor(4) as threads:
        return tuple(threads.map(hashed, paths))
