"""Append-only JSON Lines with a checksum on each line and one writer to a file.

That is safe on a network file system, and damage costs only the records that it touches.
"""

import os
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from distill.core.errors import log

_MARK = b'{"crc":"'
_BODY_START = len(_MARK) + len(b'01234567",')


def encode(record: object) -> bytes:
    body = orjson.dumps(record)[1:]
    return b'%b%08x",%b\n' % (_MARK, zlib.crc32(body), body)


def decode(line: bytes) -> dict[str, Any] | None:
    """None for a damaged record."""
    line = line.rstrip(b"\r\n")
    if line[:_BODY_START] != b'%b%08x",' % (_MARK, zlib.crc32(line[_BODY_START:])) or len(line) == _BODY_START:
        return None
    record: dict[str, Any] = orjson.loads(line)
    return record


def scan(path: Path, start: int = 0) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """(offset, length, record) of each sound record."""
    damaged, offset = 0, start
    with path.open("rb", buffering=1 << 17) as file:
        file.seek(start)
        for line in file:
            if (record := decode(line)) is not None:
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


def journal_files(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob("[0-9]*-*.jsonl"))


def next_journal(folder: Path, label: str) -> Journal:
    numbers = [int(number) for path in journal_files(folder) if (number := path.name.partition("-")[0]).isdigit()]
    stamp = max(int(time.time()), max(numbers, default=0) + 1)  # the time puts merged stores' files in order too
    return Journal(folder / f"{stamp}-{os.urandom(4).hex()}-{label}.jsonl")
