"""Text files as people save them: gzipped or not, in any Unicode encoding or Windows-1252, with any line ends."""

import codecs
import gzip
import io
import logging
import re
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any, TextIO

from distill.errors import UsageError

log = logging.getLogger(__name__)

_MARKS = (  # UTF-32 first, since its mark starts with that of UTF-16
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    ((codecs.BOM_UTF8,), "utf-8-sig"),
)
# Any bytes decode as Windows-1252, so what Western text never holds must give another encoding away: bytes
# without a meaning, whole words outside ASCII (Cyrillic, Greek, CJK), and a capital or a mark within a
# word, which Mac Roman's and DOS's letters become.
_NOT_WESTERN = re.compile(
    rb"[\x81\x8d\x8f\x90\x9d]|[\xa1-\xff]{4}|[a-z][\x82-\x84\x87\x88\x8a\x8c\x8e\x9f\xc0-\xd6\xd8-\xde]"
)
_SAVE = "Save it as UTF-8."

MAX_LINE_CHARACTERS = 10_000_000
TOO_LONG = f"(longer than the limit of {MAX_LINE_CHARACTERS:,} characters)\n"
_CHUNK = 1 << 20


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        stat = path.stat()
        with io.TextIOWrapper(_open_bytes(path), _encoding_of(path, stat.st_size, stat.st_mtime_ns)) as text:
            yield text
    except UnicodeError as error:
        raise UsageError(f"{path} is cut short, or mixes encodings ({error}). {_SAVE}") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UsageError(f"{path} is cut short or damaged ({error}). Fetch it again.") from None


def bounded_lines(file: TextIO) -> Iterator[str]:
    """`TOO_LONG` takes the place of a line past the limit, which is never held whole."""
    while line := file.readline(MAX_LINE_CHARACTERS + 1):
        if len(line) > MAX_LINE_CHARACTERS and line[-1] != "\n":
            while line and line[-1] != "\n":
                line = file.readline(_CHUNK)
            line = TOO_LONG
        yield line


def decoded(data: bytes, name: object) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(data), _encoding(lambda: io.BytesIO(data), name)).read()
    except UnicodeError as error:
        raise UsageError(f"{name} is cut short, or mixes encodings ({error}). {_SAVE}") from None


def _open_bytes(path: Path) -> Any:
    with path.open("rb") as file:
        return gzip.open(path) if file.read(2) == b"\x1f\x8b" else path.open("rb")


@lru_cache(maxsize=64)
def _encoding_of(path: Path, *_stamp: int) -> str:
    return _encoding(lambda: _open_bytes(path), path)


def _encoding(reopen: Callable[[], IO[bytes]], name: object) -> str:
    with reopen() as file:
        head = file.read(64)
        for marks, encoding in _MARKS:
            if head.startswith(marks):
                return encoding
        if head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
            raise UsageError(f"{name} is a workbook or an archive, not text. Save its table as CSV.")
        for start, encoding in ((1, "utf-16-le"), (0, "utf-16-be")):
            if head[start::2].count(0) > len(head) // 4:
                return encoding
        file.seek(0)
        with suppress(UnicodeDecodeError):
            deque(codecs.iterdecode(iter(partial(file.read, _CHUNK), b""), "utf-8"), maxlen=0)
            return "utf-8"
        file.seek(0)
        first: dict[str, int] = {}  # the first line of each sort; the whole file decides, not its start
        for number, line in enumerate(iter(partial(file.readline, 4 * MAX_LINE_CHARACTERS), b""), 1):
            if not line.isascii():
                first.setdefault(_sort(line), number)
    if "unknown" in first:
        raise UsageError(f"{name}, line {first['unknown']}, is neither UTF-8 nor Windows-1252. {_SAVE}")
    if len(first) > 1:
        lines = f"line {first['utf-8']} is UTF-8, and line {first['cp1252']} is not"
        raise UsageError(f"{name} mixes encodings: {lines}. {_SAVE}")
    if "cp1252" in first:
        log.info("%s is not UTF-8, and is read as Windows-1252.", name)
    return next(iter(first), "utf-8")


def _sort(line: bytes) -> str:
    try:
        line.decode()
    except UnicodeDecodeError:
        return "unknown" if _NOT_WESTERN.search(line) else "cp1252"
    return "utf-8"
