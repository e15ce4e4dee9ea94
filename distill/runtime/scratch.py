"""Look-ups over millions of keys in constant memory."""

import sqlite3
from collections.abc import Iterable


def scratch_table(definition: str) -> sqlite3.Connection:
    """A private SQLite database in the temporary folder. It has no name, so even `kill -9` leaves nothing behind."""
    database = sqlite3.connect("", check_same_thread=False)
    database.executescript(f"PRAGMA journal_mode=OFF; PRAGMA cache_size=-16000; CREATE TABLE {definition};")
    return database


class IdCounter:
    """A set of hexadecimal ids that also counts how often each was added."""

    def __init__(self, ids: Iterable[str] = ()) -> None:
        self._execute = scratch_table("ids (id BLOB PRIMARY KEY, repeats INTEGER) WITHOUT ROWID").execute
        self._distinct = 0
        for hex_id in ids:
            self.add(hex_id)

    def add(self, hex_id: str) -> int:
        """Returns how often the id was added before."""
        key = (bytes.fromhex(hex_id),)
        if self._execute("INSERT OR IGNORE INTO ids VALUES (?, 0)", key).rowcount:
            self._distinct += 1
            return 0
        self._execute("UPDATE ids SET repeats = repeats + 1 WHERE id = ?", key)
        return int(self._execute("SELECT repeats FROM ids WHERE id = ?", key).fetchone()[0])

    def __contains__(self, hex_id: object) -> bool:
        return self._execute("SELECT 1 FROM ids WHERE id = ?", (bytes.fromhex(str(hex_id)),)).fetchone() is not None

    def __len__(self) -> int:
        return self._distinct
