"""Notes and warnings from reading a source. They are collected, so that the user is told each only once."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping

from distill.core.errors import log
from distill.images.names import names_an_image, why_not_read
from distill.sources.tables.values import plain_name

_MOST_MESSAGES = 20
_MOST_NAMES = 200
_NEGATIVES = ("neg_", "negative_", "hard_neg", "rejected_")
_MMEBS_OWN = {"neg_text", "neg_image_path"}


class Findings:
    def __init__(self) -> None:
        self._levels: dict[str, int] = {}
        self.unused_columns: dict[str, None] = {}
        self.kept_columns: set[str] = set()
        self.splits: dict[str, None] = {}
        """The values of the column `split`, where rows are picked by it."""
        self._skipped: Counter[str] = Counter()
        self._expected: set[str] = set()
        """Unused columns that need no word."""
        self._media_columns: dict[str, str] = {}
        self._in_qrels, self._judged = 0, set[str]()

    def say(self, message: str, level: int = logging.INFO) -> None:
        if len(self._levels) < _MOST_MESSAGES:
            self._levels[message] = level

    def warn(self, message: str) -> None:
        self.say(message, logging.WARNING)

    def note_unused(self, names: Iterable[str]) -> None:
        if len(self.unused_columns) < _MOST_NAMES:
            self.unused_columns.update(dict.fromkeys(filter(None, names)))

    def note_values(self, record: Mapping[str, object]) -> None:
        """Which columns name files that a model could be shown. A URL could not."""
        for name, value in record.items():
            while isinstance(value, list) and value:
                value = value[0]
            if isinstance(value, dict):  # as `datasets` saves an image
                value = value.get("path") or value
            is_path = isinstance(value, str) and "://" not in value and "\n" not in value
            if is_path and (names_an_image(path := str(value).strip()) or why_not_read(path)):
                self._media_columns[name] = "images" if names_an_image(path) else "videos, sounds or PDF files"
            elif value and plain_name(name) in ("video", "videos"):
                self._media_columns[name] = "videos"

    def note_layout(self, message: str, columns: Iterable[str]) -> None:
        self.say(message)
        self._expected.update(columns)

    def note_skipped(self, column: str, why: str) -> None:
        self._skipped[f"{why}. By the column {listed([column])}, "] += 1
        self._expected.add(plain_name(column))

    def note_query(self, key: str, qrels: Mapping[str, object]) -> None:
        """BEIR keeps the queries of all splits in one table, so those that the qrels lack need no word."""
        self._in_qrels = len(qrels)
        self._judged |= {key} if key in qrels else set()

    def note_split(self, name: str) -> None:
        if len(self.splits) < _MOST_NAMES:
            self.splits[name] = None

    def tell(self, of_corpus: bool = False) -> None:
        whose = " of the corpus" * of_corpus
        for message, level in self._levels.items():
            log.log(level, "%s", message)
        if absent := self._in_qrels - len(self._judged):
            log.warning("The source lacks %d of the %d queries that the qrels name.", absent, self._in_qrels)
        for why, count in self._skipped.items():
            log.warning("%s%s row(s) are left out.", why, f"{count:,}")
        unused = [name for name in self.unused_columns if plain_name(name) not in self._expected | _MMEBS_OWN]
        media = [name for name in unused if name in self._media_columns and not plain_name(name).startswith(_NEGATIVES)]
        for name in media:
            fields = ["corpus_image_path"] if of_corpus else ["qry_image_path", "pos_image_path"]
            shown, what = listed([name]), self._media_columns[name]
            advice = " or ".join(f"{field}={shown}" for field in fields)
            log.warning(
                "The column %s holds %s, and is not used. If it should be, give --columns %s.",
                shown + whose,
                what,
                advice,
            )
        if others := [name for name in unused if name not in media]:
            has_split = any(name.strip().lower() == "split" for name in others)
            hint = " Rows of every split are read: choose one with --split." if has_split and not of_corpus else ""
            log.warning("These columns%s are not used: %s.%s", whose, listed(others), hint)


def listed(names: Iterable[str]) -> str:
    """Names from a user's file, fit for one line of a terminal."""
    return ", ".join(name[:60] if name and name.isprintable() else repr(name[:60]) for name in names)
