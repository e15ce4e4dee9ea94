"""Append-only JSON Lines with a checksum on each line and one writer to a file.

That is safe on a network file system, and damage costs only the records that it touches.
"""

import os
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import orjson

from distill.core.errors import log
from distill.runtime.workers import in_order, worker_count

Result = TypeVar("Result")

_PIECE_BYTES = 8 << 20
_MANY_BYTES = 64 << 20  # with fewer, starting workers takes longer than they save
_MOST_WORKERS = 4
_OPEN_FILES = 64
_MARK = b'{"crc":"'
_BODY_START = len(_MARK) + len(b'01234567",')


def encode(record: object) -> bytes:
    body = orjson.dumps(record)[1:]
    return b'%b%08x",%b\n' % (_MARK, zlib.crc32(body), body)


def decode(line: bytes, before: bytes | None = None) -> dict[str, Any] | None:
    """None for a damaged record. With `before`, the fields from that mark on are checked and not parsed."""
    line = line.rstrip(b"\r\n")
    if line[:_BODY_START] != b'%b%08x",' % (_MARK, zlib.crc32(line[_BODY_START:])) or len(line) == _BODY_START:
        return None
    if before and (cut := line.find(before)) > 0:
        line = line[:cut] + b"}"
    record: dict[str, Any] = orjson.loads(line)
    return record


def scan(
    path: Path, start: int = 0, end: int | None = None, before: bytes | None = None
) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """(offset, length, record) of each sound record, in the lines that begin from `start` and before `end`."""
    damaged, offset = 0, start
    with path.open("rb", buffering=1 << 17) as file:
        file.seek(start)
        for line in file:
            if end is not None and offset >= end:
                break
            if (record := decode(line, before)) is not None:
                yield offset, len(line), record
            else:
                # A torn tail is what a killed writer leaves, or a live one shows, and is no damage.
                damaged += line.endswith(b"\n")
                yield from _salvage(line, offset)
            offset += len(line)
    if damaged:
        log.warning("%s: skipped %d damaged record(s). A run makes up for them.", path, damaged)


def _salvage(line: bytes, offset: int) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """Recover records from a damaged line. If a newline was damaged, the record after it may still be whole."""
    first, *pieces = line.split(_MARK)
    offset += len(first)
    for piece in (_MARK + piece for piece in pieces):
        if (record := decode(piece)) is not None:
            yield offset, len(piece), record
        offset += len(piece)


class Piece(NamedTuple):
    """Whole lines of one of several files."""

    file: int
    path: Path
    start: int
    end: int


def in_pieces(make_work: Callable[[], Callable[[Piece], Result]], paths: Sequence[Path]) -> Iterator[Result]:
    """The work's result for each piece of the files, in order. Workers share the pieces of large files."""
    pieces = []
    for number, path in enumerate(paths):
        with suppress(FileNotFoundError), path.open("rb") as file:  # a live run removes the listings that it replaces
            start, size = 0, os.fstat(file.fileno()).st_size
            while start < size:
                file.seek(start + _PIECE_BYTES)
                end = min(size, start + _PIECE_BYTES + len(file.readline()))
                pieces.append(Piece(number, path, start, end))
                start = end
    is_large = sum(piece.end - piece.start for piece in pieces) >= _MANY_BYTES
    return in_order(make_work, pieces, worker_count(is_large, _MOST_WORKERS))


class Journal:
    """One file to append to, made at the first write. Writes are unbuffered, so `kill -9` loses none."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor: int | None = None

    def write(self, data: bytes) -> None:
        try:
            if self._descriptor is None:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            while data:
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path)) from None

    def sync(self) -> None:
        """Make what was written outlive the machine too."""
        if self._descriptor is not None:
            os.fsync(self._descriptor)

    def close(self) -> None:
        if self._descriptor is not None:
            try:
                self.sync()
            finally:
                os.close(self._descriptor)
                self._descriptor = None


class OpenFiles:
    """Reads records at their places. Only so many of the files are open at once."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self._open = lru_cache(_OPEN_FILES)(lambda file: _Descriptor(os.open(paths[file], os.O_RDONLY)))
        self.close = self._open.cache_clear

    def read(self, file: int, offset: int, length: int) -> bytes:
        return os.pread(self._open(file), length, offset)


class _Descriptor(int):
    def __del__(self) -> None:
        os.close(self)


def journal_files(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob("[0-9]*-*.jsonl"))


def next_journal(folder: Path, label: str) -> Journal:
    numbers = [int(number) for path in journal_files(folder) if (number := path.name.partition("-")[0]).isdigit()]
    stamp = max(int(time.time()), max(numbers, default=0) + 1)  # the time puts merged stores' files in order too
    return Journal(folder / f"{stamp}-{os.urandom(4).hex()}-{label}.jsonl")
