"""The pairs of a run, as each invocation lists them while it reads the source."""

import heapq
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from distill.evidence.reply import Fault
from distill.scratch import scratch_table
from distill.store.journal import encode, journal_files, next_journal, scan

ROLES = ("qry", "pos")


@dataclass(frozen=True, slots=True)
class Side:
    text: str
    kind: str
    image_path: str | None = None
    id: str | None = None
    """The input's id; None where the source is at fault."""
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
        """A whole listing supersedes this writer's earlier ones. They cost nothing to make again."""
        self.flush()
        self._journal.close()
        for path in journal_files(self._journal.path.parent):
            if path.name < self._journal.path.name and path.stem.endswith(f"-{self._writer}"):
                path.unlink(missing_ok=True)


def read_listing(run: Path, selection: str) -> Iterator[Pair]:
    """The listed pairs in order. Where the newest listing stops short, earlier ones of the same selection fill in."""
    newest_first = [path for path in reversed(journal_files(run / "pairs")) if f"-{selection}-" in path.name]
    records = heapq.merge(*map(_records, newest_first), key=_position)
    for position, same in groupby(records, key=_position):
        record = next(same)
        yield Pair(position, record["id"], record["subset"], record["row"], _side(record["qry"]), _side(record["pos"]))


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


def _side(record: dict[str, Any]) -> Side:
    return Side(**{**record, "fault": Fault(**record["fault"])}) if record["fault"] else Side(**record)
