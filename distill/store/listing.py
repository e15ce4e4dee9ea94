"""The pairs of a run, as each invocation lists them while it reads the source."""

import heapq
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from distill.evidence.reply import Fault
from distill.files import allow_many_files
from distill.scratch import scratch_table
from distill.store.journal import encode, journal_files, next_journal, scan
from distill.store.lock import WHOLE

ROLES = ("qry", "pos")


@dataclass(frozen=True, slots=True)
class Side:
    text: str
    kind: str
    image_path: str | None = None
    id: str | None = None
    """The input's id; None where the source is at fault, or where the image is another partition's to open."""
    image_stamp: str | None = None
    image_digest: str | None = None
    fault: Fault | None = None


@dataclass(frozen=True, slots=True)
class Pair:
    position: int
    """From 0, among all the pairs of the run."""
    id: str
    subset: str
    row: int
    qry: Side
    pos: Side

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.qry, self.pos


class ListingWriter:
    def __init__(self, run: Path, selection: str, writer: str) -> None:
        self._writer = writer
        self._journal = next_journal(run / "pairs", f"{selection}-{writer}")
        self._waiting: list[bytes] = []

    def add(self, pair: Pair) -> None:
        self._waiting.append(encode(pair))
        if len(self._waiting) >= 1024:
            self.flush()

    def flush(self) -> None:
        self._journal.write(b"".join(self._waiting))
        self._waiting.clear()

    def finish(self) -> None:
        """A whole listing supersedes the earlier ones of its share. They cost nothing to make again."""
        self.flush()
        self._journal.close()
        for path in journal_files(self._journal.path.parent):
            if path.name < self._journal.path.name and self._writer in (WHOLE.label, path.stem.rpartition("-")[2]):
                path.unlink(missing_ok=True)


def read_listing(run: Path, selection: str) -> Iterator[Pair]:
    """The listed pairs in order. Each side is from the newest listing of this selection that has looked at it."""
    allow_many_files()  # there is one for each partition
    newest_first = [path for path in reversed(journal_files(run / "pairs")) if f"-{selection}-" in path.name]
    for position, group in groupby(heapq.merge(*map(_records, newest_first), key=_position), key=_position):
        same = list(group)
        sides = (next((each[role] for each in same if _looked_at(each[role])), same[0][role]) for role in ROLES)
        yield Pair(position, same[0]["id"], same[0]["subset"], same[0]["row"], *map(_side, sides))


class DigestCache:
    """The digests of images already seen and found sound, so that a resumed run opens none of them."""

    def __init__(self, run: Path) -> None:
        self._table = scratch_table("images (path TEXT PRIMARY KEY, stamp TEXT, digest TEXT) WITHOUT ROWID")
        self._table.executemany(
            "INSERT OR REPLACE INTO images VALUES (?, ?, ?)",
            (
                (side["image_path"], side["image_stamp"], side["image_digest"])
                for path in journal_files(run / "pairs")
                for record in _records(path)
                for side in (record["qry"], record["pos"])
                if side["image_digest"]
            ),
        )

    def get(self, path: str) -> tuple[str | None, str | None]:
        """(stamp, digest)"""
        return self._table.execute("SELECT stamp, digest FROM images WHERE path = ?", (path,)).fetchone() or (
            None,
            None,
        )

    def put(self, path: str, stamp: str, digest: str) -> None:
        self._table.execute("INSERT OR REPLACE INTO images VALUES (?, ?, ?)", (path, stamp, digest))


def _records(path: Path) -> Iterator[dict[str, Any]]:
    with suppress(FileNotFoundError):  # a live run has just superseded it
        yield from (record for _, _, record in scan(path))


def _position(record: dict[str, Any]) -> int:
    return int(record["position"])


def _looked_at(side: dict[str, Any]) -> bool:
    return bool(side["id"] or side["fault"])


def _side(record: dict[str, Any]) -> Side:
    return Side(**{**record, "fault": Fault(**record["fault"])}) if record["fault"] else Side(**record)
