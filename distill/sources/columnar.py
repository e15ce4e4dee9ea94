"""Parquet and Arrow tables, and the images embedded in them. An image's path is then `TABLE#ROW/COLUMN`.

In a list of images, it is `TABLE#ROW/COLUMN/INDEX`.
"""

import json
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from distill.errors import DISK_FAULTS, UsageError, first_line
from distill.sources.columns import BadRecord, Columns, Record

_BATCH_ROWS = 1024
_LARGE_BATCH_ROWS = 16  # of images, or of lists of a thousand candidates


class ColumnarFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._parquet = self._arrow = None
        with self._reading():
            if path.suffix.lower() == ".arrow":
                mapped = pa.memory_map(str(path))
                is_feather = mapped.size() > 6 and mapped.read_at(6, 0) == b"ARROW1"
                self._arrow = (pa.ipc.open_file if is_feather else pa.ipc.open_stream)(mapped).read_all()
                self.schema, self.rows = self._arrow.schema, int(self._arrow.num_rows)
            else:
                self._parquet = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
                self.schema, self.rows = self._parquet.schema_arrow, int(self._parquet.metadata.num_rows)
        self._cursors: dict[str, tuple[int, pa.Array, Iterator[pa.RecordBatch]]] = {}

    def records(self, columns: Columns, label: str) -> Iterator[tuple[str, Record]]:
        """`label` is what this table is called in the path of an embedded image."""
        columns.require(self.schema.names, self._path)
        found = columns.find(tuple(self.schema.names))
        names = list(dict.fromkeys(found.values()))
        images = {name for field, name in found.items() if field.endswith("image_path") and self._holds_images(name)}
        large = images or any(pa.types.is_nested(self.schema.field(name).type) for name in names)
        class_names = {name: self._class_names(name) for name in names}
        first = 0
        with self._reading():
            for batch in self._batches(names, _LARGE_BATCH_ROWS if large else _BATCH_ROWS):
                values = [
                    _image_paths(batch[name], label, first, name)
                    if name in images
                    else _values(batch[name], class_names[name])
                    for name in names
                ]
                for number, row in enumerate(zip(*values, strict=True), first):
                    bad = next((value for value in row if isinstance(value, BadRecord)), None)
                    yield f"row {number}", bad or dict(zip(names, row, strict=True))
                first += batch.num_rows

    def image(self, row: int, name: str) -> bytes | None:
        """Quick in the order of the rows. In Parquet, a jump reads its row group from the start."""
        column, _, index = name.rpartition("/")
        is_listed = index.isdecimal() and column in self.schema.names and self.holds_lists(column)
        # A path loses its spaces.
        name = column if is_listed else next((each for each in self.schema.names if each.rstrip() == name), name)
        if row >= self.rows or name not in self.schema.names or not self._holds_images(name):
            return None
        with self._reading():
            if self._parquet is None:
                assert self._arrow is not None
                value = self._arrow[name][row].as_py()
            else:
                value = self._seek(self._parquet, row, name)
        if isinstance(value, list):
            value = value[int(index)] if is_listed and int(index) < len(value) else None
        data: bytes | None = value.get("bytes") if isinstance(value, dict) else value
        return data

    def holds_lists(self, name: str) -> bool:
        return _is_list(self.schema.field(name).type)

    def _seek(self, file: pq.ParquetFile, row: int, name: str) -> Any:
        starts = [0, *accumulate(file.metadata.row_group(n).num_rows for n in range(file.num_row_groups))]
        group = bisect_right(starts, row) - 1
        cursor = self._cursors.get(name)
        if cursor is None or not starts[group] <= cursor[0] <= row:
            batches = file.iter_batches(_LARGE_BATCH_ROWS, [group], [name], use_threads=False)
            cursor = (starts[group], next(batches)[name], batches)
        first, values, batches = cursor
        while row >= first + len(values):
            first, values = first + len(values), next(batches)[name]
        self._cursors[name] = (first, values, batches)
        return values[row - first].as_py()

    def _batches(self, names: list[str], size: int) -> Iterator[pa.RecordBatch]:
        if self._arrow is not None:
            yield from self._arrow.select(names).to_batches(size)
        elif self._parquet is not None:
            yield from self._parquet.iter_batches(size, columns=names, use_threads=False)

    def _holds_images(self, name: str) -> bool:
        kind = self.schema.field(name).type
        kind = kind.value_type if _is_list(kind) else kind
        return _is_binary(kind) or (pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0)

    def _class_names(self, name: str) -> list[str] | None:
        """A `datasets.ClassLabel` is stored as numbers, and means its names."""
        try:
            names: list[str] = json.loads(self.schema.metadata[b"huggingface"])["info"]["features"][name]["names"]
        except (LookupError, TypeError, ValueError):
            return None
        return names

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None) in DISK_FAULTS:
                raise
            raise UsageError(f"{self._path} is cut short or damaged ({first_line(error)}). Fetch it again.") from None


def _is_binary(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind))


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _image_paths(column: pa.Array, label: str, first: int, name: str) -> list[Any]:
    cells = (f"{label}#{row}/{name}" for row in range(first, first + len(column)))
    if not _is_list(column.type):
        return _paths(column, cells)
    return [
        _paths(images.values, (f"{cell}/{index}" for index in range(len(images)))) if images.is_valid else None
        for cell, images in zip(cells, column, strict=True)
    ]


def _paths(column: pa.Array, cells: Iterator[str]) -> list[str | None]:
    """An image that has no bytes in the table goes by its own path."""
    data, paths = column, [None] * len(column)
    if pa.types.is_struct(column.type):
        data = pc.struct_field(column, "bytes")
        if column.type.get_field_index("path") >= 0:
            paths = pc.struct_field(column, "path").to_pylist()
    held = data.is_valid().to_pylist()
    return [cell if is_held else path for cell, is_held, path in zip(cells, held, paths, strict=True)]


def _values(column: pa.Array, class_names: list[str] | None) -> list[Any]:
    try:
        values: list[Any] = column.to_pylist()
        if _is_binary(column.type):
            values = [value and value.decode() for value in values]
    except UnicodeDecodeError:
        if len(column) == 1:
            return [BadRecord("its text is not UTF-8")]
        return [_values(column.slice(row, 1), class_names)[0] for row in range(len(column))]
    if class_names:
        return [class_names[value] if value in range(len(class_names)) else None for value in values]
    return values
