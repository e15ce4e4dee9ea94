"""Listings: the files in `pairs/`. Each run or partition writes down the pairs that it has read from the source."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

from distill.core.files import allow_many_files
from distill.core.records import Fault, Input, Pair
from distill.runtime.scratch import scratch_table
from distill.store.journal import Journal, encode, journal_files, next_journal, scan
from distill.store.lock import WHOLE

_AT_ONCE = 1024  # records


class ListingWriter:
    """Writes a listing in one or more parts, each in order of position. It replaces the partition's earlier ones."""

    def __init__(self, run: Path, selection: str, writer: str) -> None:
        folder = run / "pairs"
        self._selection = selection
        self._journals: defaultdict[int, Journal] = defaultdict(lambda: next_journal(folder, f"{selection}-{writer}"))
        self._waiting: defaultdict[int, list[bytes]] = defaultdict(list)
        self._earlier = {
            path for path in journal_files(folder) if writer in (WHOLE.label, path.stem.rpartition("-")[2])
        }
        self._ends: dict[Path, int] = {}

    def add(self, pair: Pair, part: int = 0) -> None:
        self._waiting[part].append(encode(pair))
        if len(self._waiting[part]) >= _AT_ONCE:
            self.flush()

    def flush(self) -> None:
        while self._waiting:
            part, records = self._waiting.popitem()
            self._journals[part].write(b"".join(records))

    def note_end(self, earlier: Path, position: int) -> None:
        if earlier in self._earlier and _is_of(earlier, self._selection):
            self._ends[earlier] = position

    def complete_before(self, position: int) -> None:
        """Say that this listing is complete before `position`. Earlier listings that end before it are then removed."""
        if passed := [path for path, end in self._ends.items() if end < position]:
            self.flush()
            for journal in self._journals.values():
                journal.sync()
            for path in passed:
                path.unlink(missing_ok=True)
                del self._ends[path]

    def finish(self) -> None:
        self.flush()
        for journal in self._journals.values():
            journal.close()
        for path in self._earlier:
            path.unlink(missing_ok=True)


def read_listing(run: Path, selection: str) -> Iterator[Pair]:
    """The run's pairs in order, merged from the listings of all partitions and resumed runs."""
    allow_many_files()  # there is one for each partition
    newest_first = [path for path in all_listings(run) if _is_of(path, selection)]
    position = attrgetter("position")
    listings = (map(pair_of, listed_records(path)) for path in newest_first)
    for _, (pair, *older) in groupby(heapq.merge(*listings, key=position), key=position):
        for other in older:  # each side comes from the newest listing that has opened it
            pair.qry = pair.qry if _is_opened(pair.qry) or not _is_opened(other.qry) else other.qry
            pair.pos = pair.pos if _is_opened(pair.pos) or not _is_opened(other.pos) else other.pos
        yield pair


def all_listings(run: Path) -> list[Path]:
    """Whatever their selection, and the newest first."""
    return journal_files(run / "pairs")[::-1]


class DigestCache:
    """The digests of images already seen and found sound, so that a resumed run opens none of them."""

    def __init__(self) -> None:
        self._table = scratch_table("images (path TEXT PRIMARY KEY, stamp TEXT, digest TEXT) WITHOUT ROWID")

    def learn(self, rows: Iterable[tuple[str, str, str]]) -> None:
        """Each is (path, stamp, digest). Give the newest first: the first digest of a path counts."""
        self._table.executemany("INSERT OR IGNORE INTO images VALUES (?, ?, ?)", rows)

    def get(self, path: str) -> tuple[str | None, str | None]:
        """(stamp, digest)"""
        found = self._table.execute("SELECT stamp, digest FROM images WHERE path = ?", (path,)).fetchone()
        return found or (None, None)

    def put(self, path: str, stamp: str, digest: str) -> None:
        self._table.execute("INSERT OR REPLACE INTO images VALUES (?, ?, ?)", (path, stamp, digest))


def _is_of(path: Path, selection: str) -> bool:
    return f"-{selection}-" in path.name


def pair_of(record: dict[str, Any]) -> Pair:
    sides = _input(record["qry"]), _input(record["pos"])
    return Pair(record["position"], record["id"], record["subset"], record["row"], *sides)


def listed_records(path: Path, start: int = 0, end: int | None = None) -> Iterator[dict[str, Any]]:
    try:
        for _, _, record in scan(path, start, end):
            yield record
    except OSError:
        if path.exists():  # otherwise a live run has just removed it, which on NFS fails even a read under way
            raise


def _input(record: dict[str, Any]) -> Input:
    return Input(**{**record, "fault": Fault(**record["fault"])}) if record["fault"] else Input(**record)


def _is_opened(side: Input) -> bool:
    return bool(side.id or side.fault)
