"""What the user is told: the log, and errors that each have a one-line message and an exit status."""

import errno
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("distill")


class DistillError(Exception):
    """Base of every error that this package raises on purpose."""

    exit_status = 2


class UsageError(DistillError):
    """Wrong arguments, or a source that cannot be read."""


class TeacherError(DistillError):
    """The run stopped because of the teacher. It can be resumed."""

    exit_status = 3


class OutOfMoney(TeacherError):
    """The account is empty, or the run has reached --max-cost."""


class DiskError(DistillError):
    """The run stopped because of the disk. It can be resumed."""

    exit_status = 3


def first_line(error: BaseException) -> str:
    """What a library's error says, short enough to stand in a message of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


DISK_FAULTS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT}


@contextmanager
def file_errors() -> Iterator[None]:
    """Turn an error of the file system into a `DiskError` if the disk has failed, and otherwise into a `UsageError`."""
    try:
        yield
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error)
        if error.errno in DISK_FAULTS:
            raise DiskError(f"The disk failed or is full: {message}.") from error
        raise UsageError(message) from error
    except sqlite3.OperationalError as error:
        raise DiskError(f"The temporary folder (TMPDIR) failed or is full: {error}.") from error
