"""Candidates that are named by id: the corpus that holds them, and the qrels that say which belong to a query."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from distill.core.errors import UsageError
from distill.core.files import parse_json
from distill.core.records import PerImage
from distill.core.text_files import bounded_lines, open_text
from distill.images.folder import is_in_table
from distill.images.names import names_an_image
from distill.runtime.scratch import scratch_table
from distill.sources.tables.columns import BadRecord, Columns
from distill.sources.tables.findings import listed
from distill.sources.tables.formats import SAMPLED_ROWS, is_columnar, read_records, stem_and_suffix
from distill.sources.tables.sides import side_of
from distill.sources.tables.values import as_id, plain_name

_IDS = ("corpus_id", "doc_id", "docid", "did", "pid", "pos_id")
_OF_A_CORPUS = {
    "corpus_id": (*_IDS, "_id", "id"),
    "title": ("title",),
    "corpus_text": ("text", "txt", "contents", "body", "passage", "caption", "pos_text"),
    "corpus_image_path": ("image", "img_path", "image_path", "pos_image_path", "images", "video"),
}
_OF_QRELS = {
    "qrels_query": ("query_id", "qid", "qry_id"),
    "qrels_candidate": _IDS,
    "qrels_score": ("score", "relevance", "rel", "label", "grade", "relevant"),
    "split": ("split",),
}
_RUN_FIELDS = 6  # of a TREC run, whose fourth field is a rank
_WHOLE_JSON_BYTES = 64 << 20


class Candidate(NamedTuple):
    text: str
    image_path: PerImage
    fault: str | None = None


class _Lookup(Columns):
    """The columns of a table that holds no pairs. It must have one field of each group that is `needed`."""

    def __init__(self, names: Mapping[str, Sequence[str]], *needed: Sequence[str], named: Mapping[str, str] = {}):
        super().__init__()
        self._wanted = {field: list(each) for field, each in names.items()}
        self._wanted |= {field: [plain_name(name)] if name else [] for field, name in named.items()}
        self._needed = [*needed, *([field] for field in named if named[field])]

    def gives_a_side(self, names: Any) -> bool:
        return bool(self.find(tuple(names)))

    def require(self, names: Sequence[str], where: object) -> None:
        for fields in (fields for fields in self._needed if self.find(tuple(names)).keys().isdisjoint(fields)):
            wanted = [name for field in fields for name in self._wanted[field]]
            raise UsageError(
                f"{where} has none of the columns {', '.join(wanted)}. It has {listed(names[:30])}. "
                f"Name yours with --columns {fields[0]}=COLUMN."
            )
        found = self.use(tuple(names))
        spare = [name for name in names if name not in found.values()]
        if spare and "qrels_query" in found and "qrels_score" not in found and self._wanted["qrels_score"]:
            raise UsageError(
                f"{where} has no column score, but has {listed(spare[:30])}. Name the scores with --columns "
                "qrels_score=COLUMN, or give qrels_score= if every row is a positive."
            )

    def values(self, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each record by field. One that cannot be read may be any query's answer, so it stops the command."""
        for number, (place, record) in enumerate(read_records(path, self, path.as_posix())):
            if isinstance(record, BadRecord):
                raise UsageError(f"{path}, {place}: {record.why}.")
            if number < SAMPLED_ROWS:
                self.findings.note_values(record)
            yield f"{path}, {place}", {field: record[name] for field, name in self.use(tuple(record)).items()}


class Corpus:
    """The path of an image that a table holds starts with the table's absolute path."""

    def __init__(self, tables: Sequence[Path], named: Mapping[str, str]) -> None:
        self._database = scratch_table("corpus (id TEXT UNIQUE, candidate BLOB)")
        self.holds_pages = self.holds_images = False
        columns = _Lookup(_OF_A_CORPUS, ["corpus_id"], ["corpus_text", "corpus_image_path", "title"], named=named)
        self.findings = columns.findings
        for path in tables:
            for place, values in _bare(path, columns) or columns.values(path):
                self._add(place, values)
            if is_columnar(path):
                from distill.images.arrow_table import ArrowTable

                names = set(map(plain_name, ArrowTable(path).schema.names))
                self.holds_pages |= names >= {"corpus_id", "image"}  # ViDoRe's

    def get(self, key: str) -> Candidate | None:
        found = self._database.execute("SELECT candidate FROM corpus WHERE id = ?", (key,)).fetchone()
        return _candidate(found[0]) if found else None

    def __iter__(self) -> Iterator[Candidate]:
        return (_candidate(data) for (data,) in self._database.execute("SELECT candidate FROM corpus ORDER BY rowid"))

    def _add(self, place: str, values: Mapping[str, Any]) -> None:
        try:
            key = as_id(values.get("corpus_id"), "its id")
        except ValueError as error:
            raise UsageError(f"{place}: {error}.") from None
        try:  # BEIR's models read the title and the text as one
            text, path, _ = side_of(values.get("corpus_text"), values.get("corpus_image_path"), values.get("title"), 1)
            candidate = Candidate(text, path)
        except ValueError as error:
            candidate = Candidate("", "", f"{place}: {error}")
        self.holds_images |= isinstance(candidate.image_path, str) and is_in_table(candidate.image_path)
        added = self._database.execute("INSERT OR IGNORE INTO corpus VALUES (?, ?)", (key, orjson.dumps([*candidate])))
        if not added.rowcount and self.get(key) != candidate:
            raise UsageError(f"{place}: the id {key[:60]!r} is that of another candidate too.")


def open_corpus(tables: Sequence[Path], named: Mapping[str, str]) -> Corpus:
    """A process reads it once."""
    return _corpus(tuple(tables), tuple(named.items()), *(path.stat().st_mtime_ns for path in tables))


@lru_cache(maxsize=1)
def _corpus(tables: tuple[Path, ...], named: tuple[tuple[str, str], ...], *_times: int) -> Corpus:
    return Corpus(tables, dict(named))


def read_qrels(tables: Sequence[Path], named: Mapping[str, str]) -> dict[str, dict[str, float]]:
    """By query id, then by candidate id: the scores above 0."""
    qrels: defaultdict[str, dict[str, float]] = defaultdict(dict)
    columns, splits = _Lookup(_OF_QRELS, ["qrels_query"], ["qrels_candidate"], named=named), set()
    for path in tables:
        for place, values in _headless(path, columns) or columns.values(path):
            try:
                query, candidate = (as_id(values.get(field), "an id") for field in ("qrels_query", "qrels_candidate"))
                score = _score(values.get("qrels_score", 1))
            except ValueError as error:
                raise UsageError(f"{place}: {error}.") from None
            splits.add(str(values.get("split")))
            if score > 0:
                qrels[query][candidate] = score
        if len(splits) > 1:
            raise UsageError(f"{path} mixes the splits {listed(sorted(splits)[:9])}. Give --qrels a file of one split.")
    return dict(qrels)


def _score(value: object) -> float:
    with suppress(ValueError):
        if math.isfinite(score := float({"true": "1", "false": "0"}.get(text := str(value).lower(), text))):
            return score
    raise ValueError(f"the score must be a number, and is {value!r:.40}")


def _candidate(data: bytes) -> Candidate:
    text, path, fault = orjson.loads(data)
    return Candidate(text, tuple(path) if isinstance(path, list) else path, fault)


def _bare(path: Path, columns: Columns) -> list[tuple[str, dict[str, Any]]] | None:
    """A corpus that is no table: a folder of images, a JSON list of their ids, or a JSON object from id to path."""
    value = None
    if path.is_dir():
        files = [file for file in sorted(path.rglob("[!.]*")) if names_an_image(file.name)]
        value = {file.stem: file.relative_to(path).as_posix() for file in files}
        if not files or len(value) < len(files):
            raise UsageError(
                f"{path} is no corpus: it holds no table, and no images that each have a name of their own."
            )
    elif stem_and_suffix(path)[1] == ".json" and path.stat().st_size < _WHOLE_JSON_BYTES:
        with open_text(path) as file, suppress(ValueError):  # JSON Lines
            value = parse_json(file.read(_WHOLE_JSON_BYTES))
    if isinstance(value, list) and all(isinstance(each, str | int) for each in value):
        value = {str(each): str(each) for each in value}
    if (
        not isinstance(value, dict)
        or columns.find(tuple(value)[:9])
        or not all(isinstance(v, str) for v in value.values())
    ):
        return None
    return [
        (str(path), {"corpus_id": key, "corpus_image_path": each.removeprefix("./")}) for key, each in value.items()
    ]


def _headless(path: Path, columns: Columns) -> list[tuple[str, dict[str, Any]]] | None:
    """TREC's form: query, an unused field, candidate and score. Or the same without that field."""
    if stem_and_suffix(path)[1] in (".parquet", ".arrow", ".json", ".jsonl", ".ndjson"):
        return None
    with open_text(path) as file:
        lines = [line.replace(",", " ").replace(";", " ").replace('"', "").split() for line in bounded_lines(file)]
    if any(columns.find(tuple(cells)) for cells in lines[:50]) or {len(cells) for cells in lines} & {1, 2}:
        return None
    if any(len(cells) == _RUN_FIELDS for cells in lines):
        raise UsageError(f"{path} has six fields, as a TREC run has. Qrels have four: query, 0, candidate and score.")
    fields = (cells if len(cells) == 3 else [cells[0], *cells[2:4]] for cells in lines if cells)
    return [(f"{path}, row {at}", dict(zip(_OF_QRELS, cells, strict=False))) for at, cells in enumerate(fields, 1)]
