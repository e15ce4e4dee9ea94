"""A source that has been found and counted, and reading its rows."""

import os
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

from distill.core.ids import digest
from distill.core.records import PerImage, each_image, per_image
from distill.core.settings import FrozenModel
from distill.images.folder import is_in_table
from distill.sources.clips import Hint
from distill.sources.corpus import Candidate, Corpus, open_corpus, read_qrels
from distill.sources.hashes import TableHash
from distill.sources.image_ids import ImageIds
from distill.sources.tables.columns import Columns
from distill.sources.tables.findings import Findings
from distill.sources.tables.formats import SAMPLED_ROWS, read_rows
from distill.sources.tables.rows import Row
from distill.sources.tables.values import plain_name


class Source(FrozenModel):
    files: tuple[tuple[Path, str | None], ...]
    """Each table, with its subset; None where the rows may name their own."""
    name: str
    """The subset of rows that name none."""
    corpus: tuple[Path, ...] = ()
    qrels: tuple[Path, ...] = ()
    hashes: tuple[TableHash, ...] = ()
    """Of the tables, for a run."""
    columns: dict[str, str] = {}
    kept: tuple[str, ...] = ()
    """The user's own columns."""
    for_training: bool = True
    split: str | None = None
    """What a row's column `split` must say, where the tables have one."""
    split_name: str | None = None
    """The split that is read, by its rows' column or by its files' names. None where nothing names one."""
    qry_kind: str | None = None
    """Of the rows that name none."""
    pos_kind: str | None = None
    taskless_subsets: tuple[str, ...] = ()
    """Those that a run has asked before there was a kind for each task. They keep the kinds of retrieval."""
    unused_columns: tuple[str, ...] = ()
    sizes: dict[str, int] = {}
    """Rows in each chosen subset."""
    image_root: Path
    """What image paths are relative to."""
    has_images: bool = False
    """Whether the teacher must accept images."""
    lacking_images: dict[str, str] = {}
    """For each subset whose images are not there at all, what to tell the user."""

    @property
    def tables(self) -> list[Path]:
        return [*(path for path, _ in self.files), *filter(Path.is_file, self.corpus), *self.qrels]

    def reader(self, with_kept: bool = False) -> Columns:
        joined_by = "qry_id" if self.qrels else "pos_id" if self.corpus else ""
        columns = Columns(self.columns, self.split, self.kept if with_kept else (), joined_by, self.for_training)
        columns.keeps_label = "label" in map(plain_name, self.kept)
        return columns

    def rows(self, folder: str | None, with_negatives: bool = False) -> Iterator[tuple[str, Row]]:
        """Each row with its subset, from the tables that have `folder` as their subset."""
        columns = self.reader()
        for path, subset in self.files:
            if subset == folder:
                yield from (
                    item for item in self.rows_in(path, subset, columns, with_negatives) if item[0] in self.sizes
                )

    def fingerprint(self) -> str:
        """A hash of the content. It leaves out times and paths, so that a copy on another machine has the same."""
        chosen: list[object] = [(self.split, self.qry_kind)] if self.split or self.qry_kind else []
        chosen += [self.pos_kind] if self.pos_kind else []
        return digest(
            "source", [f"{table.size}:{table.sha256}" for table in self.hashes], self.sizes, self.columns, *chosen
        )

    def rows_in(
        self, path: Path, subset: str | None, columns: Columns, with_negatives: bool = False
    ) -> Iterator[tuple[str, Row]]:
        rows, last = read_rows(path, columns, self._from_root(path), with_negatives), self.name
        for row in self._joined(rows, columns.findings) if self.corpus else rows:
            last = subset or row.subset or (last if row.fault else self.name)
            if self.qry_kind or self.pos_kind:
                row = row._replace(
                    qry_kind=row.qry_kind or self.qry_kind or "", pos_kind=row.pos_kind or self.pos_kind or ""
                )
            yield last, row

    def open_corpus(self) -> Corpus:
        return open_corpus(self.corpus, self.reader().of_corpus)

    def corpus_rows(self) -> Iterator[Row]:
        """Each candidate of the corpus, as a row without a query."""
        if self.corpus:
            corpus, find = self.open_corpus(), self.finding_images()
            yield from (find(self._with(Row(pos_kind=self.pos_kind or ""), each, corpus)) for each in corpus)

    def finding_images(self) -> Callable[[Row], Row]:
        """What turns a row's ids and folders into the paths of images. It is left to the rows that are used."""
        corpus = self.open_corpus() if self.corpus else None

        def in_corpus(key: str) -> PerImage | None:
            return self._path_of(found) if corpus and (found := corpus.get(key)) else None

        return ImageIds(self.image_root, in_corpus).in_row

    def _joined(self, rows: Iterator[Row], findings: Findings) -> Iterator[Row]:
        corpus, qrels = self.open_corpus(), read_qrels(self.qrels, self.reader().of_qrels)
        first = list(islice(rows, SAMPLED_ROWS))
        has_ids_as_texts = any(row.key is None and not row.pos_image_path and corpus.get(row.pos_text) for row in first)
        for row in chain(first, rows):
            if (own := row.pos_text if has_ids_as_texts and not row.fault else row.key) is None:
                yield row
                continue
            for key, gain in (qrels.get(own, {}) if self.qrels else {own: 1.0}).items():
                lacking = f"the corpus has no candidate with the id {key[:60]!r}" if key else "it names no candidate"
                yield self._with(row._replace(gain=gain), corpus.get(key) or Candidate("", "", lacking), corpus)
            findings.note_query(own, qrels)

    def _with(self, row: Row, candidate: Candidate, corpus: Corpus) -> Row:
        hints = row.hints[0], Hint("page" if corpus.holds_pages else "")
        path = self._path_of(candidate)
        return row._replace(pos_text=candidate.text, pos_image_path=path, fault=candidate.fault, hints=hints)

    def _path_of(self, candidate: Candidate) -> PerImage:
        paths = each_image(candidate.image_path)
        return (
            per_image(self._from_root(each) if each[0] == "/" and is_in_table(each) else each for each in paths) or ""
        )

    def _from_root(self, path: str | Path) -> str:
        return Path(os.path.relpath(path, self.image_root)).as_posix()
