"""The user's own columns, read from the source into one Arrow table with a line for each of its rows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from distill.core.errors import UsageError, first_line
from distill.images.arrow_table import ArrowTable
from distill.sources.source import Source
from distill.sources.tables.columns import Columns
from distill.sources.tables.formats import is_columnar

FIRST_ROWS, FEATURES = b"first_rows", b"features"  # in the table's metadata: by subset, and by column
_PLAIN = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
_NEED_THEIR_FEATURE = ("ClassLabel", "Image")  # `datasets` infers the others from Arrow's types


def kept_table(source: Source) -> pa.Table:
    """Parquet and Arrow keep their types, JSON's are inferred from all its values, and CSV holds only text."""
    names, columns, parts, count = source.kept, source.reader(with_kept=True), list[list[pa.Array]](), 0
    places: defaultdict[str, list[int]] = defaultdict(list)
    features: dict[str, Any] = {}
    for path, folder in source.files:
        rows: list[Sequence[object]] = []
        for subset, row in source.rows_in(path, folder, columns):
            if subset in source.sizes:
                places[subset].append(count + len(rows))
                rows.append(row.kept or [None] * len(names))
        count += len(rows)
        types = (
            _types(path, dict(zip(columns.kept, names, strict=True)), columns, features) if is_columnar(path) else {}
        )
        parts.append([_array(name, [row[at] for row in rows], types.get(name)) for at, name in enumerate(names)])
    order = [place for found in places.values() for place in found]
    first_rows = dict(zip(places, accumulate(map(len, places.values()), initial=0), strict=False))
    arrays = {name: _joined(name, [part[at] for part in parts], order) for at, name in enumerate(names)}
    return pa.table(arrays, metadata={FIRST_ROWS: orjson.dumps(first_rows), FEATURES: orjson.dumps(features)})


def retyped(kind: pa.DataType, changes: Mapping[pa.DataType, pa.DataType]) -> pa.DataType:
    """With those types changed, at any depth."""
    if pa.types.is_dictionary(kind):
        return retyped(kind.value_type, changes)
    fields = [field.with_type(retyped(field.type, changes)) for field in map(kind.field, range(kind.num_fields))]
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(fields[0], getattr(kind, "list_size", -1))
    return pa.large_list(fields[0]) if pa.types.is_large_list(kind) else changes.get(kind, kind)


def _types(path: Path, names: dict[str, str], columns: Columns, features: dict[str, Any]) -> dict[str, pa.DataType]:
    """It adds to `features`."""
    types = {}
    schema = ArrowTable(path).schema
    declared = orjson.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features") or {}
    for field, column in columns.find(tuple(schema.names)).items():
        if name := names.get(field):
            types[name], feature = schema.field(column).type, declared.get(column)
            is_needed = isinstance(feature, dict) and feature.get("_type") in _NEED_THEIR_FEATURE
            if is_needed and features.setdefault(name, feature) != feature:
                raise UsageError(
                    f"The column {name} cannot be kept: {path} gives it other labels than an earlier file."
                )
    return types


def _array(name: str, values: list[Any], kind: pa.DataType | None) -> pa.Array:
    """With a `kind`, each value is an Arrow array of one."""
    with _refusing(name, f"`datasets` cannot load its type, {kind}" if kind else "its values have no one type"):
        if not (kind and values):
            return pa.array(values)
        return pa.concat_arrays([pa.nulls(1, kind) if value is None else value for value in values]).cast(
            retyped(kind, _PLAIN)
        )


def _joined(name: str, parts: Sequence[pa.Array], order: list[int]) -> pa.ChunkedArray:
    """It goes through all that a build and an export will do to it, so that none of them fails later."""
    from datasets import Features  # type: ignore[import-untyped]

    with _refusing(name, "its values have no one type"):
        table = pa.concat_tables([pa.table({name: part}) for part in parts], promote_options="permissive")
    with _refusing(name, f"`datasets` cannot load its type, {table[name].type}"):
        if "map<" in str(table[name].type) or "extension<" in str(table[name].type):
            raise TypeError("save it as text")
        Features.from_arrow_schema(table.schema)
        pq.write_table(table.slice(0, 1), pa.BufferOutputStream())
        return table.take(order)[name]


@contextmanager
def _refusing(name: str, cause: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise UsageError(f"The column {name} cannot be kept: a value holds half of a surrogate pair.") from None
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise UsageError(f"The column {name} cannot be kept: {cause} ({first_line(error)}).") from None
