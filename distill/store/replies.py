"""The replies: written as they arrive, and found again through an index that is made on opening."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from distill.evidence.reply import Fault, Reply
from distill.scratch import scratch_table
from distill.store.history import History, history_of
from distill.store.journal import decode, encode, journal_files, next_journal, scan

_OPEN_FILES = 64
_MOST_WAITING = 32


class Key(NamedTuple):
    recipe: str
    input: str
    round: int
    rung: int
    unit: int | None


class ReplyWriter(AbstractContextManager["ReplyWriter"]):
    """Records wait for `flush`, so that replies which arrive together cost one write."""

    def __init__(self, run: Path, writer: str) -> None:
        self._journal = next_journal(run / "replies", writer)
        self._waiting: list[bytes] = []
        self.sync = self._journal.sync

    def reply(self, key: Key, reply: Reply, sent: Mapping[str, object], usable_by: str | None = None) -> None:
        """`usable_by` names a judge that found this reply's attempt usable, and spares a resumed run the parsing."""
        record = {"type": "reply", **key._asdict(), "usable_by": usable_by, "reply": reply, "sent": sent}
        self._add(record)

    def gave_up(self, recipe: str, input_id: str, round_number: int, fault: Fault) -> None:
        record = {"type": "gave_up", "recipe": recipe, "input": input_id, "round": round_number, "fault": fault}
        self._add(record)

    def flush(self) -> None:
        if self._waiting:
            data, self._waiting = b"".join(self._waiting), []
            self._journal.write(data)

    def __exit__(self, *_: object) -> None:
        try:
            self.flush()
        finally:
            self._journal.close()

    def _add(self, record: object) -> None:
        self._waiting.append(encode(record))
        if len(self._waiting) >= _MOST_WAITING:
            self.flush()


class Entry(NamedTuple):
    file: int
    offset: int
    length: int
    round: int
    rung: int | None
    unit: int | None
    usable_by: str | None


class ReplyIndex(AbstractContextManager["ReplyIndex"]):
    """The records of the given recipes, as they stood when it was opened."""

    def __init__(self, run: Path, recipes: Collection[str]) -> None:
        self._paths = journal_files(run / "replies")
        self._descriptors: dict[int, int] = {}
        self._table = scratch_table(f"replies (key BLOB, {', '.join(Entry._fields)})")
        self._empty = not self._table.executemany(
            "INSERT INTO replies VALUES (?, ?, ?, ?, ?, ?, ?, ?)", self._scan(set(recipes))
        ).rowcount
        self._table.execute("CREATE INDEX by_key ON replies (key)")

    def entries(self, recipe: str, input_id: str) -> list[Entry]:
        if self._empty:
            return []
        rows = self._table.execute("SELECT * FROM replies WHERE key = ?", (bytes.fromhex(input_id + recipe),))
        return [Entry(*row[1:]) for row in rows]

    def history(self, entries: list[Entry]) -> History:
        lines = (os.pread(self._descriptor(entry.file), entry.length, entry.offset) for entry in entries)
        return history_of(filter(None, map(decode, lines)))

    def __exit__(self, *_: object) -> None:
        self._table.close()
        for descriptor in self._descriptors.values():
            os.close(descriptor)

    def _scan(self, recipes: set[str]) -> Iterator[tuple[Any, ...]]:
        for file, path in enumerate(self._paths):
            for offset, length, record in scan(path):
                if record["recipe"] in recipes:
                    key, get = bytes.fromhex(record["input"] + record["recipe"]), record.get
                    yield key, file, offset, length, record["round"], get("rung"), get("unit"), get("usable_by")

    def _descriptor(self, file: int) -> int:
        if file not in self._descriptors:
            if len(self._descriptors) >= _OPEN_FILES:
                os.close(self._descriptors.pop(next(iter(self._descriptors))))
            self._descriptors[file] = os.open(self._paths[file], os.O_RDONLY)
        return self._descriptors[file]


def noted_usable(entries: list[Entry], judge_fingerprint: str, unit_count: int) -> bool:
    """Whether this very judge found an attempt usable that is still whole, and has no rival under its keys."""
    for entry in entries:
        if entry.usable_by == judge_fingerprint:
            units = [other.unit for other in entries if (other.round, other.rung) == (entry.round, entry.rung)]
            if len(units) == len(set(units)) == (1 if entry.unit is None else unit_count):
                return True
    return False
