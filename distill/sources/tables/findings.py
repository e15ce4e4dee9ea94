"""Notes and warnings from reading a source. They are collected, so that the user is told each only once."""

import logging
from collections.abc import Iterable

from distill.core.errors import log

_MOST_MESSAGES = 20
_MOST_NAMES = 200


class Findings:
    def __init__(self) -> None:
        self._levels: dict[str, int] = {}
        self.unused_columns: dict[str, None] = {}
        self.kept_columns: set[str] = set()
        self.splits: dict[str, None] = {}
        """The values of the column `split`, where rows are picked by it."""

    def say(self, message: str, level: int = logging.INFO) -> None:
        if len(self._levels) < _MOST_MESSAGES:
            self._levels[message] = level

    def warn(self, message: str) -> None:
        self.say(message, logging.WARNING)

    def note_unused(self, names: Iterable[str]) -> None:
        if len(self.unused_columns) < _MOST_NAMES:
            self.unused_columns.update(dict.fromkeys(filter(None, names)))

    def note_split(self, name: str) -> None:
        if len(self.splits) < _MOST_NAMES:
            self.splits[name] = None

    def tell(self) -> None:
        for message, level in self._levels.items():
            log.log(level, "%s", message)
        if self.unused_columns:
            has_split = any(name.strip().lower() == "split" for name in self.unused_columns)
            hint = " Rows of every split are read: choose one with --split." if has_split else ""
            log.warning("These columns are not used: %s.%s", listed(self.unused_columns), hint)


def listed(names: Iterable[str]) -> str:
    """Names from a user's file, fit for one line of a terminal."""
    return ", ".join(name[:60] if name and name.isprintable() else repr(name[:60]) for name in names)
