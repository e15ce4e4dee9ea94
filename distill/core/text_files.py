"""Text files as people save them: gzipped or not, in any Unicode encoding or Windows-1252, with any line ends."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import IO, Any, TextIO

from distill.core.errors import UsageError, log

# Any bytes decode as Windows-1252, so what Western text never holds must give another encoding away: bytes
# without a meaning, whole words outside ASCII (Cyrillic, Greek, CJK), and a capital or a mark within a
# word, which Mac Roman's and DOS's letters become.
_NOT_WESTERN = re.compile(
    rb"[\x81\x8d\x8f\x90\x9d]|[\xa1-\xff]{4}|[a-z][\x82-\x84\x87\x88\x8a\x8c\x8e\x9f\xc0-\xd6\xd8-\xde]"
)
_UNDECODED = re.compile("[\udc80-\udcff]")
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
    """No statistical detector is used: on a short file, one takes even valid UTF-8 for UTF-16."""
    if (head := file.read(4)).startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise UsageError(f"{name} is a workbook or an archive, not text. Save its table as CSV.")
    if (encoding := json.detect_encoding(head)) != "utf-8":  # it has a byte-order mark, or is UTF-16 or UTF-32
        return encoding
    file.seek(0)
    first_line: dict[str, int] = {}  # of each encoding
    utf8 = codecs.getincrementaldecoder("utf-8")("surrogateescape")  # a very long line comes in pieces
    for number, line in enumerate(iter(partial(file.readline, _CHUNK), b""), 1):
        if not line.isascii():
            is_utf8 = not _UNDECODED.search(utf8.decode(line, final=len(line) < _CHUNK))
            if not is_utf8 and _NOT_WESTERN.search(line):
                raise UsageError(f"{name}, line {number}, is neither UTF-8 nor Windows-1252. {_SAVE}")
            first_line.setdefault("utf-8" if is_utf8 else "cp1252", number)
    if len(first_line) > 1:
        lines = f"line {first_line['utf-8']} is UTF-8, and line {first_line['cp1252']} is not"
        raise UsageError(f"{name} mixes encodings: {lines}. {_SAVE}")
    if "cp1252" in first_line:
        log.info("%s is not UTF-8, and is read as Windows-1252.", name)
    return next(iter(first_line), "utf-8")
