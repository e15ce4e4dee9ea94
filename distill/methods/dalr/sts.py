"""STS files: pairs of sentences with a score of their likeness, and a model's Spearman correlation with it."""

import csv
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, product
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from distill.core.errors import UsageError, log
from distill.core.text_files import read_text
from distill.metrics.recall import require_finite, unit
from distill.sources.tables.columns import Columns
from distill.sources.tables.formats import is_columnar, read_rows

_SENTENCES = (
    ("sentence1", "sentence2"),
    ("sentence_1", "sentence_2"),
    ("sentence_a", "sentence_b"),
    ("text1", "text2"),
)
_SCORES = ("score", "similarity_score", "relatedness_score", "label", "similarity")


class Sts(NamedTuple):
    first: Sequence[str]
    second: Sequence[str]
    scores: Sequence[float]

    def spearman(self, model: Any) -> float:
        from scipy.stats import spearmanr

        first, second = (unit(model.encode(list(texts), show_progress_bar=False)) for texts in self[:2])
        require_finite(cosines := (first * second).sum(axis=1))
        return float(spearmanr(cosines, self.scores).statistic)


def read_sts(path: Path) -> Sts:
    rows = [(first, second, _number(score)) for first, second, score in _named(path) or _without_header(path)]
    scored = [(first, second, score) for first, second, score in rows if first and second and score is not None]
    if len({score for _, _, score in scored}) < 2:
        raise UsageError(f"{path} needs the columns sentence1, sentence2 and score, and at least two different scores.")
    if len(scored) < len(rows):
        log.warning("%s: %d row(s) lack a sentence or a score, and are left out.", path, len(rows) - len(scored))
    return Sts(*zip(*scored, strict=True))


def _named(path: Path) -> list[tuple[str, str, object]]:
    for (first, second), score in product(_SENTENCES, _SCORES):
        columns = Columns({"qry": first, "pos_text": second}, kept=[score])
        with suppress(UsageError):
            rows = read_rows(path, columns, path.name)
            if (head := next(rows, None)) and columns.findings.kept_columns:
                return [(row.qry, row.pos_text, row.kept[0] if row.kept else None) for row in chain([head], rows)]
    return []


def _without_header(path: Path) -> Iterator[tuple[str, str, object]]:
    """Three columns with the score first or last, or the STS benchmark's own seven."""
    lines = [] if is_columnar(path) else [line for line in read_text(path).split("\n") if line.strip()]
    for cells in (line.split("\t") for line in lines) if lines and "\t" in lines[0] else csv.reader(lines):
        a, b, c = cells[4:7] if len(cells) >= 7 else cells if len(cells) == 3 else ("", "", "")
        yield (b, c, a) if _number(a) is not None else (a, b, c)


def _number(value: object) -> float | None:
    try:
        number = float(str(value[0] if isinstance(value, pa.Array) else value).replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None
