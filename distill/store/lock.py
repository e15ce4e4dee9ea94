"""One process to a piece of work. The kernel holds the locks, so a dead process holds none."""

import errno
import fcntl
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from distill.errors import UsageError

log = logging.getLogger(__name__)

_SPACE = 1 << 28  # the values of an id's first seven hexadecimal digits
# POSIX locks do not exclude threads of one process, and closing any descriptor of the file drops them.
_held_here: dict[Path, threading.Lock] = {}


class Partition(NamedTuple):
    """A share of the inputs, by id. The same range of the lock file is locked, so shares that overlap collide."""

    number: int = 0
    of: int = 1

    @property
    def range(self) -> range:
        return range(self.number * _SPACE // self.of, (self.number + 1) * _SPACE // self.of)

    @property
    def label(self) -> str:
        return "all" if self.of == 1 else f"{self.number}of{self.of}"

    def owns(self, input_id: str) -> bool:
        return self.of == 1 or int(input_id[:7], 16) in self.range


WHOLE = Partition()


@contextmanager
def locked(folder: Path, work: str, partition: Partition = WHOLE) -> Iterator[bool]:
    """Hold the lock on `work` in `folder`. Yields whether other partitions of it are running."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder.resolve() / f".{work}.lock"
    busy = UsageError(f"Another {work} is at work in {folder}. Wait for it, or stop it.")
    here = _held_here.setdefault(path, threading.Lock())
    if not here.acquire(blocking=False):
        raise busy
    try:
        with path.open("ab") as file:
            if not _take(file.fileno(), partition.range):
                raise busy
            others = False
            for rest in filter(None, (range(partition.range.start), range(partition.range.stop, _SPACE))):
                others |= not _free(file.fileno(), rest)
            yield others
    finally:
        here.release()


def _take(descriptor: int, span: range) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, len(span), span.start)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN):
            return False
        log.warning("This file system has no locks (%s), so a second run here would not be noticed.", error.strerror)
    return True


def _free(descriptor: int, span: range) -> bool:
    """Test without taking, so that a partition that starts at this moment is not turned away."""
    os.lseek(descriptor, span.start, os.SEEK_SET)
    try:
        os.lockf(descriptor, os.F_TEST, len(span))
    except OSError as error:
        return error.errno not in (errno.EACCES, errno.EAGAIN)
    return True
