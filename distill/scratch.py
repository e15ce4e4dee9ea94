"""Look-ups over millions of keys in constant memory."""

import sqlite3


def scratch_table(definition: str) -> sqlite3.Connection:
    """A private SQLite database in the temporary folder. It has no name, so even `kill -9` leaves nothing behind."""
    database = sqlite3.connect("", check_same_thread=False)
    database.executescript(f"PRAGMA journal_mode=OFF; PRAGMA cache_size=-16000; CREATE TABLE {definition};")
    return database


class Tally:
    """Counts how often each hexadecimal id has been seen."""

    def __init__(self) -> None:
        self._database = scratch_table("tally (id BLOB PRIMARY KEY, repeats INTEGER) WITHOUT ROWID")

    def add(self, hex_id: str) -> int:
        """How often the id was added before."""
        key = (bytes.fromhex(hex_id),)
        execute = self._database.execute
        if execute("INSERT OR IGNORE INTO tally VALUES (?, 0)", key).rowcount:
            return 0
        execute("UPDATE tally SET repeats = repeats + 1 WHERE id = ?", key)
        return int(execute("SELECT repeats FROM tally WHERE id = ?", key).fetchone()[0])
