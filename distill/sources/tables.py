"""Rows with MMEB's columns, streamed from Parquet or JSON Lines."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from distill.errors import UsageError
from distill.files import json_lines

COLUMNS = ("qry", "qry_image_path", "pos_text", "pos_image_path")
SUBSET_COLUMNS = ("subset", "dataset_name")
SUFFIXES = (".parquet", ".jsonl", ".ndjson")


class Row(NamedTuple):
    subset: str
    """Empty where the table has no such column."""
    qry: str
    qry_image_path: str
    pos_text: str
    pos_image_path: str


def read_rows(path: Path) -> Iterator[Row]:
    records = _parquet_records(path) if path.suffix.lower() == ".parquet" else json_lines(path)
    for number, record in records:
        where = "row" if path.suffix.lower() == ".parquet" else "line"
        if not isinstance(record, dict):
            raise UsageError(f"{path}, {where} {number}, is not a JSON object.")
        for text, image in (COLUMNS[:2], COLUMNS[2:]):
            if text not in record and image not in record:
                raise UsageError(f"{path}, {where} {number}, has neither {text} nor {image}.")
        values = [record.get("subset") or record.get("dataset_name"), *map(record.get, COLUMNS)]
        for name, value in zip(Row._fields, values, strict=True):
            if value is not None and not isinstance(value, str):
                raise UsageError(f"{path}, {where} {number}: {name} must be text, and is {value!r:.40}.")
        yield Row(*[value or "" for value in values])


def count_parquet_rows(path: Path) -> int:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        return int(pq.read_metadata(path).num_rows)
    except pa.ArrowException as error:
        raise UsageError(f"{path} is not a whole Parquet file: {error}") from None


def _parquet_records(path: Path) -> Iterator[tuple[int, object]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            columns = [name for name in file.schema_arrow.names if name in COLUMNS + SUBSET_COLUMNS]
            if not columns:
                raise UsageError(f"{path} has none of the columns {', '.join(COLUMNS)}.")
            batches = file.iter_batches(1024, columns=columns, use_threads=False)
            yield from enumerate(record for batch in batches for record in batch.to_pylist())
    except (pa.ArrowException, OSError) as error:
        raise UsageError(f"Cannot read {path}: {' '.join(str(error).split())}") from None
