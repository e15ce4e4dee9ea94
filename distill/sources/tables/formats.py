"""The rows of a table, in whichever format it has."""

from collections.abc import Iterator
from pathlib import Path, PurePath

from distill.sources.tables.columns import SIDES, BadRecord, Columns, Record
from distill.sources.tables.delimited import delimited_records
from distill.sources.tables.json_records import json_records
from distill.sources.tables.rows import Row, rows_of
from distill.sources.tables.webdataset import tar_records

_COLUMNAR = (".parquet", ".arrow")
_JSON = (".jsonl", ".ndjson", ".json")
SUFFIXES = (*_COLUMNAR, *_JSON, ".csv", ".tsv")
TAR = ".tar"
SAMPLED_ROWS = 100  # to see what a table holds, and whether its images are there at all
_ALSO_DELIMITED = (".txt", ".tab")  # what spreadsheets call TSV; read only when named


def stem_and_suffix(path: PurePath) -> tuple[str, str]:
    """Of `pairs.CSV.gz`: `pairs` and `.csv`."""
    inner = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    return inner.stem, inner.suffix.lower()


def is_table(path: PurePath) -> bool:
    return stem_and_suffix(path)[1] in (*SUFFIXES, *_ALSO_DELIMITED, TAR)


def is_columnar(path: PurePath) -> bool:
    return stem_and_suffix(path)[1] in _COLUMNAR


def read_records(path: Path, columns: Columns, label: str) -> Iterator[tuple[str, Record]]:
    """Each with its place in the file. `label` is what the file is called in the path of an image inside it."""
    suffix = stem_and_suffix(path)[1]
    if suffix in _COLUMNAR:
        from distill.sources.tables.parquet import parquet_records  # pyarrow takes a fifth of a second to load

        return parquet_records(path, columns, label)
    if suffix == TAR:
        return tar_records(path, columns, label)
    return (json_records if suffix in _JSON else delimited_records)(path, columns)


def read_rows(path: Path, columns: Columns, label: str, with_negatives: bool = False) -> Iterator[Row]:
    name = path.name
    for number, (place, record) in enumerate(read_records(path, columns, label)):
        if number < SAMPLED_ROWS and not isinstance(record, BadRecord):
            columns.findings.note_values(record)
        yield from rows_of(record, columns, f"{name}, {place}", with_negatives)


def count_rows(path: Path, columns: Columns, rows_name_subsets: bool) -> int | None:
    """The number of rows, where the file tells it: each record is one row, and all are of one subset."""
    if not is_columnar(path):
        return None
    from distill.images.arrow_table import ArrowTable

    table = ArrowTable(path)
    columns.require(table.schema.names, path)
    found = columns.find(tuple(table.schema.names))
    lists = {field for field, name in found.items() if table.holds_lists(name) and field not in columns.kept}
    lists -= set(SIDES[1]) if columns.lists_candidates(found) else set()
    picks_rows = columns.joined_by or not found.keys().isdisjoint({"split", "label", "status"})
    return None if lists or picks_rows or (rows_name_subsets and "subset" in found) else table.rows
