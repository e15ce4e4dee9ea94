"""The pairs of a run, as each invocation lists them while it reads the source."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from distill.evidence.reply import Fault
from distill.files import allow_many_files
from distill.scratch import scratch_table
from distill.store.journal import Journal, encode, journal_files, next_journal, scan
from distill.store.lock import WHOLE

ROLES = ("qry", "pos")
_AT_ONCE = 1024  # records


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
    """Each of its parts is a file in the order of the positions. It supersedes the earlier listings of its share."""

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

    def whole_before(self, position: int) -> None:
        """Remove the listings noted to end before it, or a run that is often stopped would pile them up."""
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
    """The listed pairs in order. Each side is from the newest listing of this selection that has looked at it."""
    allow_many_files()  # there is one for each partition
    newest_first = [path for path in reversed(journal_files(run / "pairs")) if _is_of(path, selection)]
    for position, group in groupby(heapq.merge(*map(_records, newest_first), key=_position), key=_position):
        same = list(group)
        sides = (next((each[role] for each in same if _looked_at(each[role])), same[0][role]) for role in ROLES)
        yield Pair(position, same[0]["id"], same[0]["subset"], same[0]["row"], *map(_side, sides))


def all_records(run: Path) -> Iterator[tuple[Path, list[dict[str, Any]]]]:
    """Those of every listing, the newest listing first, many at a time."""
    for path in reversed(journal_files(run / "pairs")):
        records = _records(path)
        while some := list(islice(records, _AT_ONCE)):
            yield path, some


class DigestCache:
    """The digests of images already seen and found sound, so that a resumed run opens none of them."""

    def __init__(self) -> None:
        self._table = scratch_table("images (path TEXT PRIMARY KEY, stamp TEXT, digest TEXT) WITHOUT ROWID")

    def learn(self, records: Iterable[dict[str, Any]]) -> None:
        """The first record of an image counts."""
        self._table.executemany(
            "INSERT OR IGNORE INTO images VALUES (?, ?, ?)",
            (
                (side["image_path"], side["image_stamp"], side["image_digest"])
                for record in records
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


def _is_of(path: Path, selection: str) -> bool:
    return f"-{selection}-" in path.name


def _records(path: Path) -> Iterator[dict[str, Any]]:
    try:
        yield from (record for _, _, record in scan(path))
    except OSError:
        if path.exists():  # or else a live run has superseded it, which on NFS fails even a read under way
            raise


def _position(record: dict[str, Any]) -> int:
    return int(record["position"])


def _looked_at(side: dict[str, Any]) -> bool:
    return bool(side["id"] or side["fault"])


def _side(record: dict[str, Any]) -> Side:
    return Side(**{**record, "fault": Fault(**record["fault"])}) if record["fault"] else Side(**record)
