"""Writing and streaming folders that `datasets.load_from_disk` opens."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from distill.core.errors import UsageError
from distill.core.files import read_json, write_json

_END_OF_STREAM = b"\xff\xff\xff\xff\x00\x00\x00\x00"


class ShardWriter(AbstractContextManager["ShardWriter"]):
    """Arrow streams of at most `max_bytes` each, unless one row alone is larger."""

    def __init__(self, folder: Path, schema: pa.Schema, max_bytes: int) -> None:
        folder.mkdir(parents=True)
        self._folder = folder
        self._header = schema.serialize().to_pybytes()
        self._room = max_bytes - len(self._header) - len(_END_OF_STREAM)
        self._content = sha256(self._header)
        self._count = 0
        self._file = self._next_file()

    def write(self, batch: pa.RecordBatch) -> None:
        message = batch.serialize()
        if message.size > self._room and batch.num_rows > 1:
            self.write(batch.slice(0, batch.num_rows // 2))
            self.write(batch.slice(batch.num_rows // 2))
            return
        used = self._file.tell() - len(self._header)
        if used and used + message.size > self._room:
            self._end_file()
            self._file = self._next_file()
        self._content.update(message)
        self._file.write(message)

    def finish(self, description: str) -> None:
        self._end_file()
        names = [f"data-{number:05d}-of-{self._count:05d}.arrow" for number in range(self._count)]
        for number, name in enumerate(names):
            (self._folder / f"{number}.part").rename(self._folder / name)
        state: dict[str, object] = {
            "_data_files": [{"filename": name} for name in names],
            "_fingerprint": self._content.hexdigest()[:16],
            "_format_columns": None,
            "_format_kwargs": {},
            "_format_type": None,
            "_output_all_columns": False,
            "_split": None,
        }
        write_json(self._folder / "state.json", state)
        write_json(self._folder / "dataset_info.json", {"description": description})

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # only a build that has already failed leaves it open
            self._file.close()

    def _next_file(self) -> BinaryIO:
        file = (self._folder / f"{self._count}.part").open("wb")
        self._count += 1
        file.write(self._header)
        return file

    def _end_file(self) -> None:
        self._file.write(_END_OF_STREAM)
        self._file.flush()
        os.fsync(self._file.fileno())
        self._file.close()


def data_files(folder: Path) -> list[Path]:
    return [folder / entry["filename"] for entry in read_json(folder / "state.json")["_data_files"]]


def read_file(path: Path) -> Iterator[pa.RecordBatch]:
    """The file is read and not mapped, since a mapped file counts in full towards a job's memory."""
    with path.open("rb") as file:
        try:
            yield from pa.ipc.open_stream(file)
            file.seek(-len(_END_OF_STREAM), os.SEEK_END)
            if file.read() != _END_OF_STREAM:
                raise OSError("its end is missing")
        except (pa.ArrowException, OSError) as error:
            raise UsageError(f"{path} is cut short or damaged: {error}") from None


def read_batches(folder: Path) -> Iterator[pa.RecordBatch]:
    for path in data_files(folder):
        yield from read_file(path)


def read_rows(folder: Path, *columns: str) -> Iterator[tuple[Any, ...]]:
    for batch in read_batches(folder):
        yield from zip(*(batch[name].to_pylist() for name in columns), strict=True)
