"""Parquet and Arrow tables. An image that a cell holds gets the path `TABLE#ROW/COLUMN`, or `.../INDEX` in a list."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from distill.images.arrow_table import LARGE_BATCH_ROWS, ArrowTable, is_binary, is_list
from distill.sources.tables.columns import BadRecord, Columns, Record
from distill.sources.tables.layouts import IMG2DATASET

_BATCH_ROWS = 1024


def parquet_records(path: Path, columns: Columns, label: str) -> Iterator[tuple[str, Record]]:
    """`label` is what this table is called in the path of an embedded image."""
    table = ArrowTable(path)
    columns.require(table.schema.names, path)
    found = columns.find(tuple(table.schema.names))
    kept = {field: name for field, name in found.items() if field in columns.kept}
    names = list(dict.fromkeys(name for field, name in found.items() if field not in kept))
    images = {name for field, name in found.items() if "image_path" in field and table.holds_images(name)}
    large = images or any(pa.types.is_nested(table.schema.field(name).type) for name in names)
    class_names = {name: _class_names(table.schema, name) for name in names}
    # img2dataset saves the images of 00000.parquet in the folder 00000, each under its key.
    by_key = columns.layout is IMG2DATASET and "key" in (found.get("qry_image_path"), found.get("pos_image_path"))
    first = 0
    with table.clear_errors():
        columns.findings.note_values(_first_values(table, [name for name in table.schema.names if name not in names]))
        for batch in table.batches(
            list(dict.fromkeys([*names, *kept.values()])), LARGE_BATCH_ROWS if large else _BATCH_ROWS
        ):
            values = [
                _image_paths(batch[name], label, first, name)
                if name in images
                else _values(batch[name], class_names[name])
                for name in names
            ]
            # Each kept value stays an Arrow array of one, which loses no digit to Python's types.
            values += [[batch[name].slice(row, 1) for row in range(len(batch))] for name in kept.values()]
            for number, row in enumerate(zip(*values, strict=True), first):
                bad = next((value for value in row if isinstance(value, BadRecord)), None)
                record = dict(zip([*names, *kept], row, strict=True))
                record |= {"key": f"{label.rpartition('.')[0]}/{record['key']}"} if by_key else {}
                yield f"row {number}", bad or record
            first += batch.num_rows


def _first_values(table: ArrowTable, names: list[str]) -> dict[str, Any]:
    """Enough of those columns to tell which hold images."""
    kinds = {field.name: str(field.type) for field in table.schema if table.schema.names.count(field.name) == 1}
    values: dict[str, Any] = {name: ".jpg" for name in names if "bytes: binary" in kinds.get(name, "")}
    texts = [name for name in names if "string" in kinds.get(name, "") and name not in values]
    for batch in islice(table.batches(texts, LARGE_BATCH_ROWS), 1 if texts else 0):
        values |= {name: next(filter(None, _values(batch[name], None)), None) for name in texts}
    return values


def _class_names(schema: pa.Schema, name: str) -> list[str] | None:
    """A `datasets.ClassLabel` is stored as numbers, and means its names."""
    try:
        names: list[str] = json.loads(schema.metadata[b"huggingface"])["info"]["features"][name]["names"]
    except (LookupError, TypeError, ValueError):
        return None
    return names


def _image_paths(column: pa.Array, label: str, first: int, name: str) -> list[Any]:
    cells = (f"{label}#{row}/{name}" for row in range(first, first + len(column)))
    if not is_list(column.type):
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
        if is_binary(column.type):
            values = [value and value.decode() for value in values]
    except UnicodeDecodeError:
        if len(column) == 1:
            return [BadRecord("its text is not UTF-8")]
        return [_values(column.slice(row, 1), class_names)[0] for row in range(len(column))]
    if class_names:
        return [class_names[value] if value in range(len(class_names)) else None for value in values]
    return values
