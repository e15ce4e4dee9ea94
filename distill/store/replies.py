"""The files in `replies/`: writing each reply as it arrives, and an index to find an input's replies again."""

import struct
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from distill.core.records import AttemptKey, Fault, Reply
from distill.store.folder import REPLIES, store_files
from distill.store.history import History, StoredLines, history_of
from distill.store.journal import OpenFiles, Piece, decode, encode, in_pieces, journal_files, next_journal, scan

FIRST_REVISION = 4  # the rung
_MOST_WAITING = 32
_NONE = 255
_UNIT_OF = {"distrusted": (_DISTRUSTED := 254), "voided": (_VOIDED := 253)}
_RECENT_FILES, _RECENT_BYTES = 8, 16 << 20
_HEAD_ENDS = b',"reply":'  # a record's fields before this are all that an entry needs
_PACKED = struct.Struct("<QQIQIIBBQ")  # the key in two halves, then an entry


class Entry(NamedTuple):
    file: int
    offset: int
    length: int
    round: int
    rung: int
    unit: int
    """The unit's index; `_NONE` for a reply with all units or a `gave_up`; or as `_UNIT_OF` says."""
    usable_by: int
    """A checker's fingerprint, or 0."""


class Key(NamedTuple):
    recipe: str
    input: str
    round: int
    rung: int
    unit: int | None


class Described(NamedTuple):
    """An image and the evidence that it got, as far as needed to notice another image with the same."""

    path: str
    pixels: int
    """A checksum that its copies share."""
    mark: str
    """A hash of the evidence."""


class ReplyWriter(AbstractContextManager["ReplyWriter"]):
    """Records wait for `flush`, so that replies which arrive together cost one write."""

    def __init__(self, run: Path, writer: str) -> None:
        self._journal = next_journal(run / REPLIES, writer)
        self._waiting: list[bytes] = []
        self.path, self.sync = self._journal.path, self._journal.sync
        # Crashes are stored too, since a server that an input kills may be restarted only after the run has stopped.
        self._crash_journal = next_journal(run / "crashes", writer)
        records = (record for path in journal_files(run / "crashes") for _, _, record in scan(path))
        self._crashes = Counter(AttemptKey(*map(record.__getitem__, AttemptKey._fields)) for record in records)

    def reply(
        self,
        key: Key,
        reply: Reply,
        sent: Mapping[str, object],
        usable_by: str | None = None,
        image: Described | None = None,
    ) -> None:
        """`usable_by` is the fingerprint of a checker that found the attempt usable. A resume then skips parsing."""
        head = {"type": "reply", **key._asdict(), "usable_by": usable_by, **({"image": [*image]} if image else {})}
        self._add({**head, "reply": reply, "sent": sent})

    def gave_up(self, recipe: str, input_id: str, round_number: int, fault: Fault) -> None:
        record = {"type": "gave_up", "recipe": recipe, "input": input_id, "round": round_number, "fault": fault}
        self._add(record)

    def distrust(self, attempt: AttemptKey, reason: str) -> None:
        """Record that the attempt's earlier replies in this file do not count, and nor does that round's `gave_up`."""
        self._add({"type": "distrusted", **attempt._asdict(), "reason": reason})
        self.flush()

    def void(self, attempt: AttemptKey, reason: str) -> None:
        """Like `distrust`, but in earlier files too, and for all that the round has built on the attempt."""
        self._add({"type": "voided", **attempt._asdict(), "reason": reason})
        self.flush()

    def note_crash(self, attempt: AttemptKey) -> None:
        self._crashes[attempt] += 1
        self._crash_journal.write(encode(attempt._asdict()))

    def crashes(self, attempt: AttemptKey) -> int:
        return self._crashes.get(attempt, 0)

    def flush(self) -> None:
        if self._waiting:
            data, self._waiting = b"".join(self._waiting), []
            self._journal.write(data)

    def __exit__(self, *_: object) -> None:
        try:
            self.flush()
        finally:
            self._journal.close()
            self._crash_journal.close()

    def _add(self, record: object) -> None:
        self._waiting.append(encode(record))
        if len(self._waiting) >= _MOST_WAITING:
            self.flush()


class ReplyIndex(AbstractContextManager["ReplyIndex"]):
    """The records of the given recipes, as they stood when it was opened. It holds 58 bytes for each."""

    def __init__(
        self, run: Path, recipes: Collection[str], revised: Container[str] | None = None, with_preview: bool = False
    ) -> None:
        """With `revised`, only the files of those names give revisions."""
        self._files = OpenFiles(paths := store_files(run / REPLIES, with_preview))
        self._revises = [revised is None or path.name in revised for path in paths]
        self._packed = bytearray()
        for packed in in_pieces(partial(_packing, set(recipes)), paths):
            self._packed += packed
        self._sorted_keys: Sequence[int] = ()
        self._places: Sequence[int] = ()
        if self._packed:
            import numpy as np

            keys = np.ndarray(len(self._packed) // _PACKED.size, "<u8", self._packed, strides=_PACKED.size)
            order = np.argsort(keys, kind="stable")
            self._sorted_keys, self._places = keys[order].astype(np.uint64).data, order.astype(np.uint32).data

    def entries(self, recipe: str, input_id: str) -> list[Entry]:
        """Those that count. Within a file, they are in the order of writing."""
        high, low = _key(recipe, input_id)
        keys = self._sorted_keys
        found: list[Entry] = []
        at = bisect_left(keys, high)
        while at < len(keys) and keys[at] == high:
            values = _PACKED.unpack_from(self._packed, self._places[at] * _PACKED.size)
            if values[1] == low:
                entry = Entry._make(values[2:])
                found = _without(found, entry) if entry.unit in (_DISTRUSTED, _VOIDED) else [*found, entry]
            at += 1
        return found

    def history(self, entries: list[Entry]) -> History:
        return history_of(self.lines(entries))

    def lines(self, entries: list[Entry]) -> StoredLines:
        return [
            (self._files.read(*entry[:3]), self._revises[entry.file] or not FIRST_REVISION <= entry.rung < _NONE)
            for entry in entries
        ]

    def __exit__(self, *_: object) -> None:
        self._files.close()


def _key(recipe: str, input_id: str) -> tuple[int, int]:
    return divmod(int(input_id, 16) ^ int(recipe, 16), 1 << 64)


def _packing(recipes: Collection[str]) -> Callable[[Piece], bytes]:
    def pack(record: dict[str, Any], *place: int) -> bytes:
        unit = _UNIT_OF.get(record["type"]) or record.get("unit")
        attempt = record["round"], record.get("rung", _NONE), _NONE if unit is None else unit
        usable_by = int(record.get("usable_by") or "0", 16)
        return _PACKED.pack(*_key(record["recipe"], record["input"]), *place, *attempt, usable_by)

    def pack_all(piece: Piece) -> bytes:
        records = scan(piece.path, piece.start, piece.end, _HEAD_ENDS)
        return b"".join([pack(record, piece.file, *place) for *place, record in records if record["recipe"] in recipes])

    return pack_all


def _without(entries: list[Entry], distrusted: Entry) -> list[Entry]:
    if distrusted.unit == _VOIDED:
        return [entry for entry in entries if entry.round != distrusted.round or entry.rung < distrusted.rung]
    void = {(distrusted.file, distrusted.round, rung) for rung in (distrusted.rung, _NONE)}
    return [entry for entry in entries if (entry.file, entry.round, entry.rung) not in void]


def noted_usable(entries: list[Entry], fingerprint: str, unit_count: int) -> bool:
    """Whether this checker has noted an attempt as usable, and that attempt has exactly one reply under each key."""
    for entry in entries:
        if entry.usable_by == int(fingerprint, 16):
            units = [other.unit for other in entries if (other.round, other.rung) == (entry.round, entry.rung)]
            if len(units) == len(set(units)) == (1 if entry.unit == _NONE else unit_count):
                return True
    return False


def recently_described(run: Path, recipes: Container[str]) -> dict[AttemptKey, Described]:
    """From the ends of the newest files, oldest first."""
    found: dict[AttemptKey, Described] = {}
    for path in store_files(run / REPLIES, with_preview=True)[-_RECENT_FILES:]:
        with path.open("rb") as file:
            if start := max(0, path.stat().st_size - _RECENT_BYTES):
                start = file.seek(start) + len(file.readline())
            file.seek(start)
            for record in filter(None, (decode(line, _HEAD_ENDS) for line in file)):
                if record["recipe"] in recipes and "rung" in record:
                    attempt = AttemptKey(*map(record.__getitem__, AttemptKey._fields))
                    if "image" in record:
                        found[attempt] = Described(*record["image"])
                    elif record["type"] in _UNIT_OF:
                        found.pop(attempt, None)
    return found
