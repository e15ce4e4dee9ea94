"""The files in `replies/`: writing each reply as it arrives, and an index to find an input's replies again."""

import os
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from distill.core.records import AttemptKey, Fault, Reply
from distill.store.entries import DISTRUSTED, FIELDS, HEAD_ENDS, NONE, PACKED, Entry, packing, reply_key, saved_entries
from distill.store.history import History, history_of
from distill.store.journal import decode, encode, in_pieces, journal_files, next_journal, scan

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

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
        self.path, self.sync = self._journal.path, self._journal.sync
        # Crashes are stored too, since a server that an input kills may be restarted only after the run has stopped.
        self._crash_journal = next_journal(run / "crashes", writer)
        records = (record for path in journal_files(run / "crashes") for _, _, record in scan(path))
        self._crashes = Counter(AttemptKey(*map(record.__getitem__, AttemptKey._fields)) for record in records)

    def reply(self, key: Key, reply: Reply, sent: Mapping[str, object], usable_by: str | None = None) -> None:
        """`usable_by` is the fingerprint of a checker that found the attempt usable. A resume then skips parsing."""
        record = {"type": "reply", **key._asdict(), "usable_by": usable_by, "reply": reply, "sent": sent}
        self._add(record)

    def gave_up(self, recipe: str, input_id: str, round_number: int, fault: Fault) -> None:
        record = {"type": "gave_up", "recipe": recipe, "input": input_id, "round": round_number, "fault": fault}
        self._add(record)

    def distrust(self, attempt: AttemptKey, reason: str) -> None:
        """Record that the attempt's earlier replies in this file do not count, and nor does that round's `gave_up`."""
        self._add({"type": "distrusted", **attempt._asdict(), "reason": reason})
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

    def __init__(self, run: Path, recipes: Collection[str], quick: bool = False) -> None:
        """A `quick` one starts from the saved entries, and so may list a record that has since been damaged."""
        self._paths = journal_files(run / "replies")
        self._descriptors: dict[int, int] = {}
        self._packed = bytearray()
        starts = [0] * len(self._paths)
        for file, path in enumerate(self._paths if quick else ()):
            saved, starts[file] = saved_entries(run, path, file, recipes)
            self._packed += saved
        for packed in in_pieces(partial(packing, set(recipes)), self._paths, starts):
            self._packed += packed
        self._sorted_keys: Sequence[int] = ()
        self._places: Sequence[int] = ()
        if self._packed:
            import numpy as np

            keys = np.ndarray(len(self._packed) // PACKED.size, "<u8", self._packed, strides=PACKED.size)
            order = np.argsort(keys, kind="stable")
            self._sorted_keys, self._places = keys[order].astype(np.uint64).data, order.astype(np.uint32).data

    def entries(self, recipe: str, input_id: str) -> list[Entry]:
        """Those that count. Within a file, they are in the order of writing."""
        high, low = reply_key(recipe, input_id)
        keys = self._sorted_keys
        found: list[Entry] = []
        at = bisect_left(keys, high)
        while at < len(keys) and keys[at] == high:
            values = PACKED.unpack_from(self._packed, self._places[at] * PACKED.size)
            if values[1] == low:
                entry = Entry._make(values[2:])
                found = _without(found, entry) if entry.unit == DISTRUSTED else [*found, entry]
            at += 1
        return found

    def ended(self, retry_round: int) -> "NDArray[np.uint64]":
        """The sorted first halves of the keys that look finished: they were noted as usable, or given up on."""
        import numpy as np

        records = np.frombuffer(self._packed, FIELDS)
        last = (records["usable_by"] != 0) | ((records["rung"] == NONE) & (records["round"] >= retry_round))
        return np.sort(records["high"][last]).astype(np.uint64)

    def history(self, entries: list[Entry]) -> History:
        return history_of(self.lines(entries))

    def are_sound(self, entries: list[Entry]) -> bool:
        return all(decode(line, before=HEAD_ENDS) for line in self.lines(entries))

    def lines(self, entries: list[Entry]) -> list[bytes]:
        return [os.pread(self._descriptor(entry.file), entry.length, entry.offset) for entry in entries]

    def __exit__(self, *_: object) -> None:
        for descriptor in self._descriptors.values():
            os.close(descriptor)

    def _descriptor(self, file: int) -> int:
        if file not in self._descriptors:
            if len(self._descriptors) >= _OPEN_FILES:
                os.close(self._descriptors.pop(next(iter(self._descriptors))))
            self._descriptors[file] = os.open(self._paths[file], os.O_RDONLY)
        return self._descriptors[file]


def _without(entries: list[Entry], distrusted: Entry) -> list[Entry]:
    void = {(distrusted.file, distrusted.round, rung) for rung in (distrusted.rung, NONE)}
    return [entry for entry in entries if (entry.file, entry.round, entry.rung) not in void]


def noted_usable(entries: list[Entry], fingerprint: str, unit_count: int) -> bool:
    """Whether this checker has noted an attempt as usable, and that attempt has exactly one reply under each key."""
    for entry in entries:
        if entry.usable_by == int(fingerprint, 16):
            units = [other.unit for other in entries if (other.round, other.rung) == (entry.round, entry.rung)]
            if len(units) == len(set(units)) == (1 if entry.unit == NONE else unit_count):
                return True
    return False
