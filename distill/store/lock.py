"""Locks that keep two processes from doing the same work. The kernel holds them, so a dead process holds none."""

import errno
import fcntl
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from distill.core.errors import UsageError, log

_SPACE = 1 << 28  # the values of a hash's first seven hexadecimal digits
# Where in the lock file a share is claimed, and where it is marked as begun.
_CLAIMED, _BEGUN = 0, _SPACE
# POSIX locks do not exclude threads of one process, and closing any descriptor of the file drops them.
_held_here: dict[Path, threading.Lock] = {}


class Busy(UsageError):
    """Another process holds the work."""


class Partition(NamedTuple):
    """One share of the inputs, by hash. It locks its range of the lock file, so overlapping shares collide."""

    number: int = 0
    of: int = 1

    @classmethod
    def of_text(cls, text: str | None) -> "Partition":
        """From I/N. Raises ValueError."""
        if not (found := re.fullmatch(r"(\d{1,6})/(\d{1,6})", text or "0/1")):
            raise ValueError(f"a partition is I/N, such as 0/4, and not {text!r}")
        if int(found[1]) >= int(found[2]):
            raise ValueError(f"partition I/N counts from 0, so {text} does not exist")
        return cls(int(found[1]), int(found[2]))

    @property
    def range(self) -> range:
        return range(self.number * _SPACE // self.of, (self.number + 1) * _SPACE // self.of)

    @property
    def label(self) -> str:
        return "all" if self.of == 1 else f"{self.number}of{self.of}"

    def owns(self, address: str) -> bool:
        return int(address[:7], 16) in self.range


WHOLE = Partition()


class Lock(NamedTuple):
    descriptor: int
    share: range

    def others_have_begun(self) -> bool:
        """Whether other partitions are asking already."""
        return _is_taken(self.descriptor, _BEGUN, _SPACE)

    def begin(self) -> None:
        with suppress(OSError):  # a file system without locks has been warned of
            fcntl.lockf(self.descriptor, fcntl.LOCK_EX, len(self.share), _BEGUN + self.share.start)


@contextmanager
def locked(folder: Path, work: str, partition: Partition = WHOLE) -> Iterator[Lock]:
    """Hold the lock on `work` in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder.resolve() / f".{work}.lock"
    busy = Busy(f"Another {work} is at work in {folder}. Wait for it, or stop it.")
    here = _held_here.setdefault(path, threading.Lock())
    if not here.acquire(blocking=False):
        raise busy
    try:
        with path.open("ab") as file:
            if not _take(file.fileno(), partition.range):
                raise busy
            yield Lock(file.fileno(), partition.range)
    finally:
        here.release()


def is_held(folder: Path, work: str, partition: Partition = WHOLE) -> bool:
    """Whether some process holds any of that share. Asking takes no lock, and so gets in nobody's way."""
    path = folder.resolve() / f".{work}.lock"
    if path in _held_here and _held_here[path].locked():
        return True
    with suppress(OSError), path.open("rb") as file:
        return _is_taken(file.fileno(), _CLAIMED + partition.range.start, len(partition.range))
    return False


@contextmanager
def one_at_a_time(folder: Path, work: str) -> Iterator[None]:
    """A lock for work that takes a moment. Unlike `locked`, it waits for its turn."""
    path = folder.resolve() / f".{work}.lock"
    with _held_here.setdefault(path, threading.Lock()), path.open("ab") as file:
        with suppress(OSError):  # a file system without locks has been warned of
            fcntl.lockf(file, fcntl.LOCK_EX)
        yield


def _is_taken(descriptor: int, start: int, length: int) -> bool:
    os.lseek(descriptor, start, os.SEEK_SET)
    try:
        os.lockf(descriptor, os.F_TEST, length)
    except OSError as error:
        return error.errno in (errno.EACCES, errno.EAGAIN)
    return False


def _take(descriptor: int, share: range) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, len(share), _CLAIMED + share.start)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN):
            return False
        log.warning("This file system has no locks (%s), so a second run here would not be noticed.", error.strerror)
    return True
