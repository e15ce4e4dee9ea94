"""Text files as people save them: gzipped or not, in Unicode or Windows-1252, with any line ends."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from importlib.resources.abc import Traversable
from itertools import filterfalse, islice
from pathlib import Path
from typing import IO, Any, TextIO

import chardet

from distill.core.errors import UsageError, log

# A few accents cannot tell code pages apart, so only the commonest is a candidate.
_ENCODINGS = "utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be cp1252".split()
# Any bytes decode as Windows-1252. These are UTF-8, a word of another script, and Mac Roman's and DOS's letters.
_MISREAD = re.compile(
    rb"[\xc3\xe2][\x80-\xbf]|[\xa1-\xff]{4}|[a-z][\x82-\x84\x87\x88\x8a\x8c\x8e\x9f\xc0-\xd6\xd8-\xde]"
)
_SAVE = "Save it as UTF-8."

MAX_LINE_CHARACTERS = 10_000_000
TOO_LONG = f"(longer than the limit of {MAX_LINE_CHARACTERS:,} characters)\n"
_CHUNK = 1 << 20


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    stat = path.stat()
    with _clear_errors(path):
        encoding = _encoding_of(path, stat.st_size, stat.st_mtime_ns)
        with io.TextIOWrapper(_open_bytes(path), encoding) as text:
            yield text


def bounded_lines(file: TextIO) -> Iterator[str]:
    """`TOO_LONG` takes the place of a line past the limit, which is never held whole."""
    while line := file.readline(MAX_LINE_CHARACTERS + 1):
        if len(line) > MAX_LINE_CHARACTERS and line[-1] != "\n":
            while line and line[-1] != "\n":
                line = file.readline(_CHUNK)
            line = TOO_LONG
        yield line


def read_text(path: Traversable) -> str:
    try:
        return decoded(path.read_bytes(), path)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}") from None


def decoded(data: bytes, name: object) -> str:
    with _clear_errors(name):
        return io.TextIOWrapper(io.BytesIO(data), _encoding(io.BytesIO(data), name)).read()


@contextmanager
def _clear_errors(name: object) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise UsageError(f"{name} is cut short, or mixes encodings ({error}). {_SAVE}") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UsageError(f"{name} is cut short or damaged ({error}). Fetch it again.") from None


def _open_bytes(path: Path) -> Any:
    with path.open("rb") as file:
        return gzip.open(path) if file.read(2) == b"\x1f\x8b" else path.open("rb")


@lru_cache(maxsize=64)
def _encoding_of(path: Path, *_size_and_mtime: int) -> str:
    with _open_bytes(path) as file:
        return _encoding(file, path)


def _encoding(file: IO[bytes], name: object) -> str:
    """By the words that are not plain ASCII, however late they come. In UTF-16 and UTF-32, the start tells."""
    if (head := file.read(1024)).startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise UsageError(f"{name} is a workbook or an archive, not text. Save its table as CSV.")
    file.seek(0)
    lines = filterfalse(bytes.isascii, iter(partial(file.readline, MAX_LINE_CHARACTERS), b""))
    words = (word for line in lines for word in line.split() if not word.isascii())
    piece = head if b"\0" in head else b" ".join(islice(words, 2000))
    found = chardet.detect(piece, include_encodings=_ENCODINGS, no_match_encoding="utf-8", compat_names=False)
    encoding = found["encoding"] or "utf-8"
    if encoding == "cp1252" and _MISREAD.search(piece):
        raise UsageError(f"{name} mixes encodings, or is in a code page other than Windows-1252. {_SAVE}")
    if encoding == "cp1252":
        log.info("%s is not UTF-8, and is read as Windows-1252.", name)
    return encoding
