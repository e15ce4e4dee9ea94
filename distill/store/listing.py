"""Listings: the files in `pairs/`. Each run or partition writes down the pairs that it has read from the source."""

import heapq
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any

from distill.core.files import allow_many_files
from distill.core.records import ROLES, Fault, Input, Pair
from distill.runtime.scratch import scratch_table
from distill.store.folder import PAIRS
from distill.store.journal import Piece, decode, encode, in_pieces, journal_files, next_journal, scan
from distill.store.lock import WHOLE

_DIGEST = itemgetter("image_path", "image_stamp", "image_digest")
_AT_ONCE = 1024  # records
_SAMPLED_BYTES, _LONGEST_RECORD = 1 << 16, 1 << 21


class ListingWriter:
    """Writes a listing in order of position. It replaces the partition's earlier ones of the same pairs."""

    def __init__(self, run: Path, selection: str, writer: str) -> None:
        self._journal = next_journal(run / PAIRS, f"{selection}-{writer}")
        self._waiting: list[bytes] = []
        self._position: float = 0
        own = (path for path in listings(run, selection) if writer in (WHOLE.label, path.stem.rpartition("-")[2]))
        self._earlier = {path: _last_position(path) for path in own}

    def add(self, pair: Pair) -> None:
        self._position = pair.position
        self._waiting.append(encode(pair))
        if len(self._waiting) >= _AT_ONCE:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            data, self._waiting = b"".join(self._waiting), []
            self._journal.write(data)
        for path in [path for path, end in self._earlier.items() if end < self._position]:
            self._journal.sync()
            path.unlink(missing_ok=True)
            del self._earlier[path]

    def finish(self) -> None:
        self._position = math.inf
        self.flush()
        self._journal.close()


def read_listing(run: Path, selection: str) -> Iterator[Pair]:
    """The run's pairs in order, merged from the listings of all partitions and resumed runs."""
    allow_many_files()  # there is one for each partition
    position = attrgetter("position")
    newest_first = (map(_pair, _records(path)) for path in listings(run, selection))
    for _, (pair, *older) in groupby(heapq.merge(*newest_first, key=position), key=position):
        for other in older:  # each side comes from the newest listing that has opened it
            pair.qry = pair.qry if _is_opened(pair.qry) or not _is_opened(other.qry) else other.qry
            pair.pos = pair.pos if _is_opened(pair.pos) or not _is_opened(other.pos) else other.pos
        yield pair


def listings(run: Path, selection: str | None = None) -> list[Path]:
    """Of one selection or of all, the newest first."""
    return [path for path in journal_files(run / PAIRS)[::-1] if not selection or f"-{selection}-" in path.name]


def lists_several_images(run: Path, selection: str) -> bool:
    """Whether any input has. It parses nothing, so it takes a second for a million."""
    for path in listings(run, selection):
        with suppress(FileNotFoundError), path.open("rb") as file:
            while piece := file.read(_LONGEST_RECORD) + file.readline():
                if b'"image_path":[' in piece:
                    return True
    return False


def some_listed(run: Path) -> Iterator[Pair]:
    """Some pairs of every part of the listings."""
    for path in listings(run):
        with suppress(FileNotFoundError), path.open("rb") as file:
            size = path.stat().st_size
            for start in range(0, size, max(_SAMPLED_BYTES, size // 32)):
                file.seek(start)
                yield from map(_pair, filter(None, map(decode, file.readlines(_SAMPLED_BYTES))))


class Listed:
    """What earlier runs have read: how far in each subset, and the digests of the images that were sound."""

    def __init__(self, run: Path, writer: str) -> None:
        self._table = scratch_table("images (path TEXT PRIMARY KEY, stamp TEXT, digest TEXT) WITHOUT ROWID")
        self.rows = Counter[str]()
        """By subset, the rows that this partition, or a run of the whole, has passed."""
        for path, rows, digests in in_pieces(_reading_digests, listings(run)):  # the newest digest of a path counts
            self._table.executemany("INSERT OR IGNORE INTO images VALUES (?, ?, ?)", digests)
            if path.stem.rpartition("-")[2] in (writer, WHOLE.label):
                self.rows |= Counter(rows)

    def get(self, path: str) -> tuple[str | None, str | None]:
        """(stamp, digest)"""
        found = self._table.execute("SELECT stamp, digest FROM images WHERE path = ?", (path,)).fetchone()
        return found or (None, None)

    def put(self, path: str, stamp: str, digest: str) -> None:
        self._table.execute("INSERT OR REPLACE INTO images VALUES (?, ?, ?)", (path, stamp, digest))


def _reading_digests() -> Callable[[Piece], tuple[Path, dict[str, int], list[tuple[str, str, str]]]]:
    def read(piece: Piece) -> tuple[Path, dict[str, int], list[tuple[str, str, str]]]:
        rows, digests = {}, list[Any]()
        for record in _records(piece.path, piece.start, piece.end):
            rows[record["subset"]] = record["row"] + 1
            for found in (_DIGEST(record[role]) for role in ROLES if record[role]["image_digest"]):
                digests += zip(*found, strict=True) if isinstance(found[0], list) else [found]
        return piece.path, rows, digests

    return read


def _last_position(path: Path) -> int:
    """Where its end cannot be read, one that only a finished listing passes."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _LONGEST_RECORD))
        return max((record["position"] for record in map(decode, file) if record), default=sys.maxsize)
    return sys.maxsize


def _pair(record: dict[str, Any]) -> Pair:
    sides = _input(record["qry"]), _input(record["pos"])
    return Pair(record["position"], record["id"], record["subset"], record["row"], *sides)


def _records(path: Path, start: int = 0, end: int | None = None) -> Iterator[dict[str, Any]]:
    try:
        for _, _, record in scan(path, start, end):
            yield record
    except OSError:
        if path.exists():  # otherwise a live run has just removed it, which on NFS fails even a read under way
            raise


def _input(record: dict[str, Any]) -> Input:
    if isinstance(record.get("image_path"), list):
        record = {name: tuple(value) if isinstance(value, list) else value for name, value in record.items()}
    return Input(**{**record, "fault": Fault(**record["fault"])}) if record["fault"] else Input(**record)


def _is_opened(side: Input) -> bool:
    return bool(side.id or side.fault)
