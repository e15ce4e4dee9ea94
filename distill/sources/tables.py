"""The rows of a table, in whichever format it has."""

from collections.abc import Iterator
from pathlib import Path, PurePath

from distill.sources.columns import Columns, Row
from distill.sources.delimited import delimited_records
from distill.sources.jsonrows import json_records

_COLUMNAR = (".parquet", ".arrow")
_JSON = (".jsonl", ".ndjson", ".json")
SUFFIXES = (*_COLUMNAR, *_JSON, ".csv", ".tsv")
_ALSO_DELIMITED = (".txt", ".tab")  # what spreadsheets call TSV; read only when named


def stem_and_suffix(path: PurePath) -> tuple[str, str]:
    """Of `pairs.CSV.gz`: `pairs` and `.csv`."""
    inner = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    return inner.stem, inner.suffix.lower()


def is_table(path: PurePath) -> bool:
    return stem_and_suffix(path)[1] in SUFFIXES + _ALSO_DELIMITED


def read_rows(path: Path, columns: Columns, label: str, with_negatives: bool = False) -> Iterator[Row]:
    suffix = stem_and_suffix(path)[1]
    if suffix in _COLUMNAR:
        from distill.sources.columnar import ColumnarFile  # pyarrow takes a fifth of a second to load

        records = ColumnarFile(path).records(columns, label)
    else:
        records = (json_records if suffix in _JSON else delimited_records)(path, columns)
    name = path.name
    return (columns.row(record, f"{name}, {place}", with_negatives) for place, record in records)


def count_rows(path: Path, columns: Columns, rows_name_subsets: bool) -> int | None:
    """The number of rows, where the file tells it and all are of one subset."""
    if stem_and_suffix(path)[1] not in _COLUMNAR:
        return None
    from distill.sources.columnar import ColumnarFile

    table = ColumnarFile(path)
    return None if rows_name_subsets and "subset" in columns.find(tuple(table.schema.names)) else table.rows
