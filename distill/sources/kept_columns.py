"""The user's own columns, read from the source into one Arrow table with a line for each of its rows."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa

from distill.core.errors import UsageError, first_line
from distill.images.arrow_table import ArrowTable
from distill.sources.source import Source
from distill.sources.tables.columns import Columns
from distill.sources.tables.formats import is_columnar

FIRST_ROWS, FEATURES = b"first_rows", b"features"  # in the table's metadata: by subset, and by column
_NEED_THEIR_FEATURE = ("ClassLabel", "Image")  # `datasets` infers the others from Arrow's types


def kept_table(source: Source, names: Sequence[str]) -> pa.Table:
    """Parquet and Arrow keep their types, JSON's are inferred from all its values, and CSV holds only text."""
    columns = Columns(source.columns, source.split, names)
    rows: defaultdict[str, list[Sequence[object]]] = defaultdict(list)
    types: defaultdict[str, list[pa.DataType]] = defaultdict(list)
    features: dict[str, Any] = {}
    for path, folder in source.files:
        for subset, row in source.rows_in(path, folder, columns):
            if subset in source.sizes:
                rows[subset].append(row.kept or [None] * len(names))
        if is_columnar(path):
            _note_types(path, dict(zip(columns.kept, names, strict=True)), columns, types, features)
    first_rows, lines = {}, list[Sequence[object]]()
    for subset, found in rows.items():
        first_rows[subset] = len(lines)
        lines += found
    arrays = {name: _array(name, [line[at] for line in lines], types[name]) for at, name in enumerate(names)}
    return pa.table(arrays, metadata={FIRST_ROWS: orjson.dumps(first_rows), FEATURES: orjson.dumps(features)})


def _note_types(
    path: Path, names: dict[str, str], columns: Columns, types: dict[str, list[pa.DataType]], features: dict[str, Any]
) -> None:
    schema = ArrowTable(path).schema
    declared = orjson.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features") or {}
    for field, column in columns.find(tuple(schema.names)).items():
        if name := names.get(field):
            kind, feature = schema.field(column).type, declared.get(column)
            types[name].append(kind.value_type if pa.types.is_dictionary(kind) else kind)
            is_needed = isinstance(feature, dict) and feature.get("_type") in _NEED_THEIR_FEATURE
            if is_needed and features.setdefault(name, feature) != feature:
                raise UsageError(
                    f"The column {name} cannot be kept: {path} gives it other labels than an earlier file."
                )


def _array(name: str, values: list[object], types: Sequence[pa.DataType]) -> pa.Array:
    try:
        schemas = [pa.schema({name: kind}) for kind in types]
        kind = pa.unify_schemas(schemas, promote_options="permissive")[0].type if schemas else None
        if kind and ("map<" in str(kind) or "dictionary<" in str(kind)):
            raise UsageError(f"The column {name} cannot be kept: `datasets` cannot load its type, {kind}.")
        return pa.array(values, kind)
    except UnicodeError:
        raise UsageError(f"The column {name} cannot be kept: a value holds half of a surrogate pair.") from None
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise UsageError(
            f"The column {name} cannot be kept: its values have no one type ({first_line(error)})."
        ) from None
