"""The rows of a table, in whichever format it has."""

from collections.abc import Iterator
from pathlib import Path, PurePath

from distill.sources.tables.columns import SIDES, Columns
from distill.sources.tables.delimited import delimited_records
from distill.sources.tables.json_records import json_records
from distill.sources.tables.rows import Row, rows_of
from distill.sources.tables.webdataset import tar_records

_COLUMNAR = (".parquet", ".arrow")
_JSON = (".jsonl", ".ndjson", ".json")
SUFFIXES = (*_COLUMNAR, *_JSON, ".csv", ".tsv")
TAR = ".tar"
_ALSO_DELIMITED = (".txt", ".tab")  # what spreadsheets call TSV; read only when named


def stem_and_suffix(path: PurePath) -> tuple[str, str]:
    """Of `pairs.CSV.gz`: `pairs` and `.csv`."""
    inner = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    return inner.stem, inner.suffix.lower()


def is_table(path: PurePath) -> bool:
    return stem_and_suffix(path)[1] in (*SUFFIXES, *_ALSO_DELIMITED, TAR)


def is_columnar(path: PurePath) -> bool:
    return stem_and_suffix(path)[1] in _COLUMNAR


def read_rows(path: Path, columns: Columns, label: str, with_negatives: bool = False) -> Iterator[Row]:
    suffix = stem_and_suffix(path)[1]
    if suffix in _COLUMNAR:
        from distill.sources.tables.parquet import parquet_records  # pyarrow takes a fifth of a second to load

        records = parquet_records(path, columns, label)
    elif suffix == TAR:
        records = tar_records(path, columns, label)
    else:
        records = (json_records if suffix in _JSON else delimited_records)(path, columns)
    name = path.name
    return (row for place, record in records for row in rows_of(record, columns, f"{name}, {place}", with_negatives))


def count_rows(path: Path, columns: Columns, rows_name_subsets: bool) -> int | None:
    """The number of rows, where the file tells it: each record is one row, and all are of one subset."""
    if not is_columnar(path):
        return None
    from distill.images.arrow_table import ArrowTable

    table = ArrowTable(path)
    found = columns.find(tuple(table.schema.names))
    lists = {field for field, name in found.items() if table.holds_lists(name) and field not in columns.kept}
    lists -= set(SIDES[1]) if columns.lists_candidates(found) else set()
    return None if lists or "split" in found or (rows_name_subsets and "subset" in found) else table.rows
