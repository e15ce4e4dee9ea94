"""Reading JSON, and writing files so that a reader never sees one half-written."""

import hashlib
import json
import os
import resource
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from distill.core.errors import UsageError
from distill.core.text_files import open_text


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, and take its place only once all is on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def draft_folder(path: Path) -> Iterator[Path]:
    """A place to make files before moving them. The caller creates it, and nothing of it stays."""
    shutil.rmtree(path, ignore_errors=True)
    new_parents = [parent for parent in path.parents if not parent.exists()]
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):  # it holds the result
            for parent in new_parents:
                parent.rmdir()


def write_json(path: Path, value: object) -> None:
    with replacing(path) as file:
        file.write(orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = orjson.loads(path.read_bytes())
    except orjson.JSONDecodeError as error:
        raise UsageError(f"{path} is damaged: {error}") from None
    if not isinstance(value, dict):
        raise UsageError(f"{path} is damaged: expected a JSON object.")
    return value


def copy_file(path: Path, to: Path) -> None:
    with path.open("rb") as source, replacing(to) as file:
        shutil.copyfileobj(source, file)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def given_path(path: str | Path | None) -> Path | None:
    return Path(path).expanduser() if path else None


def image_root(images: str | Path | None) -> Path | None:
    if (root := given_path(images)) and not root.is_dir():
        raise UsageError(f"--images takes a folder, and {images} is none.")
    return root


def require_utf8(*paths: Path) -> None:
    """Refuse a path that cannot be stored as JSON. Archives made on Windows leave names in other encodings."""
    for path in paths:
        if (shown := os.fsencode(path).decode(errors="replace")) != str(path):
            raise UsageError(f"The name {shown} is not UTF-8, or the locale is not. Rename it, or set PYTHONUTF8=1.")


def allow_many_files() -> None:
    """The usual soft limit of 1,024 is too few for a large server's sockets."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def parse_json(text: str) -> Any:
    """Parse a user's JSON leniently: NaN becomes null, and half a surrogate pair U+FFFD. Raises ValueError."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        try:
            text = json.dumps(json.loads(text, strict=False, parse_constant=lambda _: None), ensure_ascii=False)
        except (ValueError, RecursionError) as error:
            raise ValueError(getattr(error, "msg", error)) from None
        return json.loads(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def json_lines(path: Path) -> Iterator[tuple[int, Any]]:
    """(line number, value) for each line that is not blank."""
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if not line.isspace():
                try:
                    yield number, parse_json(line)
                except ValueError as error:
                    raise UsageError(f"{path}, line {number}, is not JSON: {error}") from None


def public_name(name: str) -> str:
    """Keep a hub id as it is, and cut a path down to its last part."""
    return Path(name).name or name if name.count("/") > 1 or name.startswith(("/", ".", "~")) else name
