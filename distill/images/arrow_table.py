"""Opening a Parquet or Arrow table, and reading an image that one of its cells holds."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from distill.core.errors import DISK_FAULTS, UsageError, first_line

LARGE_BATCH_ROWS = 16  # of images, or of lists of a thousand candidates


class ArrowTable:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._parquet = self._arrow = None
        with self.clear_errors():
            if path.suffix.lower() == ".arrow":
                mapped = pa.memory_map(str(path))
                is_feather = mapped.size() > 6 and mapped.read_at(6, 0) == b"ARROW1"
                self._arrow = (pa.ipc.open_file if is_feather else pa.ipc.open_stream)(mapped).read_all()
                self.schema, self.rows = self._arrow.schema, int(self._arrow.num_rows)
            else:
                self._parquet = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
                self.schema, self.rows = self._parquet.schema_arrow, int(self._parquet.metadata.num_rows)
        self._cursors: dict[str, tuple[int, pa.Array, Iterator[pa.RecordBatch]]] = {}

    def image(self, row: int, name: str) -> bytes | None:
        """The bytes in one cell. Read rows in order: in Parquet, a jump backwards rereads the row group."""
        column, _, index = name.rpartition("/")
        is_listed = index.isdecimal() and column in self.schema.names and self.holds_lists(column)
        # A path loses its spaces.
        name = column if is_listed else next((known for known in self.schema.names if known.rstrip() == name), name)
        if row >= self.rows or name not in self.schema.names or not self.holds_images(name):
            return None
        with self.clear_errors():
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
        return is_list(self.schema.field(name).type)

    def _seek(self, file: pq.ParquetFile, row: int, name: str) -> Any:
        starts = [0, *accumulate(file.metadata.row_group(n).num_rows for n in range(file.num_row_groups))]
        group = bisect_right(starts, row) - 1
        cursor = self._cursors.get(name)
        if cursor is None or not starts[group] <= cursor[0] <= row:
            batches = file.iter_batches(LARGE_BATCH_ROWS, [group], [name], use_threads=False)
            cursor = (starts[group], next(batches)[name], batches)
        first, values, batches = cursor
        while row >= first + len(values):
            first, values = first + len(values), next(batches)[name]
        self._cursors[name] = (first, values, batches)
        return values[row - first].as_py()

    def batches(self, names: list[str], size: int) -> Iterator[pa.RecordBatch]:
        if self._arrow is not None:
            yield from self._arrow.select(names).to_batches(size)
        elif self._parquet is not None:
            yield from self._parquet.iter_batches(size, columns=names, use_threads=False)

    def holds_images(self, name: str) -> bool:
        kind = self.schema.field(name).type
        kind = kind.value_type if is_list(kind) else kind
        return is_binary(kind) or (pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0)

    @contextmanager
    def clear_errors(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None) in DISK_FAULTS:
                raise
            raise UsageError(f"{self._path} is cut short or damaged ({first_line(error)}). Fetch it again.") from None


def is_binary(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))
