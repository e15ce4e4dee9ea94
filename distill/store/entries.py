"""The entries of the index of replies: their packed form, and a saved copy that spares a resumed run the reading."""

import struct
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pybase64 import b64decode, b64encode

from distill.core.settings import FORMAT_VERSION
from distill.store.folder import STATUS
from distill.store.journal import Journal, Piece, decode, encode, scan

NONE, DISTRUSTED = 255, 254
HEAD_ENDS = b',"reply":'  # a record's fields before this are all that an entry needs


class Entry(NamedTuple):
    file: int
    offset: int
    length: int
    round: int
    rung: int
    unit: int
    """The unit's index; `NONE` for a reply with all units or a `gave_up`; `DISTRUSTED` for such a record."""
    usable_by: int
    """A checker's fingerprint, or 0."""


PACKED = struct.Struct("<QQIQIIBBQ")  # the key in two halves, then an entry
FIELDS = [(name, f"<{code}") for name, code in zip(("high", "low", *Entry._fields), PACKED.format[1:], strict=True)]


def reply_key(recipe: str, input_id: str) -> tuple[int, int]:
    return divmod(int(input_id, 16) ^ int(recipe, 16), 1 << 64)


def packing(recipes: Collection[str]) -> Callable[[Piece], bytes]:
    def pack(piece: Piece) -> bytes:
        records = scan(piece.path, piece.start, piece.end, HEAD_ENDS)
        return b"".join(
            [_pack(record, piece.file, *place) for *place, record in records if record["recipe"] in recipes]
        )

    return pack


class EntrySaver:
    """Follows one file of replies as it is written, and saves its entries in `status/`."""

    def __init__(self, run: Path, replies: Path) -> None:
        self._replies, self._journal, self._end = replies, Journal(_saved_path(run, replies)), 0
        self.close = self._journal.close

    def catch_up(self) -> None:
        with suppress(OSError):  # it only saves time
            if found := list(scan(self._replies, self._end, before=HEAD_ENDS)):
                packed = b64encode(b"".join(_pack(record, 0, *place) for *place, record in found)).decode()
                recipes, end = sorted({record["recipe"] for *_, record in found}), sum(found[-1][:2])
                piece = {"start": self._end, "end": end, "recipes": recipes, "entries": packed}
                self._journal.write(encode({"format_version": FORMAT_VERSION, **piece}))
                self._end = end


def saved_entries(run: Path, replies: Path, file: int, recipes: Collection[str]) -> tuple[bytearray, int]:
    """The entries, and how far into the file they reach. There are none if the file's records have moved since."""
    packed, end, last = bytearray(), 0, b""
    with suppress(FileNotFoundError), _saved_path(run, replies).open("rb") as saved:
        for piece in map(decode, saved):
            if not piece or piece["format_version"] != FORMAT_VERSION or piece["start"] != end:
                break
            entries, end = b64decode(piece["entries"]), piece["end"]
            last = entries[-PACKED.size :]
            if any(recipe in recipes for recipe in piece["recipes"]):
                packed += entries
    if not last:
        return packed, 0
    entry = Entry._make(PACKED.unpack(last)[2:])
    with replies.open("rb") as stored:
        stored.seek(entry.offset)
        record = decode(stored.read(entry.length), HEAD_ENDS)
    if not record or _pack(record, 0, entry.offset, entry.length) != last:
        return bytearray(), 0
    import numpy as np

    np.frombuffer(packed, FIELDS)["file"] = file
    return packed, end


def _pack(record: dict[str, Any], *place: int) -> bytes:
    unit = DISTRUSTED if record["type"] == "distrusted" else record.get("unit")
    attempt = record["round"], record.get("rung", NONE), NONE if unit is None else unit
    return PACKED.pack(
        *reply_key(record["recipe"], record["input"]), *place, *attempt, int(record.get("usable_by") or "0", 16)
    )


def _saved_path(run: Path, replies: Path) -> Path:
    return run / STATUS / f"{replies.stem}.entries.jsonl"
