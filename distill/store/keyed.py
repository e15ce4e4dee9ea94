"""The keyed store: what a model has made, kept as it arrives under a key, so that nothing is made twice.

Scores, vectors, translations and a student's generations all lie in one. Replies are too many, and have `replies.py`.
"""

from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pybase64 import b64decode, b64encode

from distill.core.errors import DiskError
from distill.core.records import AttemptKey
from distill.core.settings import FORMAT_VERSION, require_known_version
from distill.runtime.scratch import scratch_table
from distill.store.folder import store_files
from distill.store.journal import OpenFiles, decode, encode, next_journal, scan


class KeyedStore:
    """The records that a folder held when it was opened, and those added since. It is also a server's `Ledger`."""

    def __init__(
        self, folder: Path, writer: str = "all", key: str = "key", only: Mapping[str, int] | None = None, **shared: str
    ) -> None:
        """`key` is the field that holds the key, and the `shared` fields tell our records from others' in the folder.

        With `only`, it reads just so many records of each of those files.
        """
        self._journal, self._key, self._shared = next_journal(folder, writer), key, shared
        self._execute = scratch_table(
            "places (key, file, at, length, PRIMARY KEY (key, file, at)) WITHOUT ROWID"
        ).execute
        paths = [path for path in store_files(folder) if only is None or path.name in only]
        self._files, self._own, self._written = OpenFiles([*paths, self._journal.path]), len(paths), 0
        self._crashes = Counter[AttemptKey]()
        self.sync = self._journal.sync
        self.counts = Counter[str]()
        """By name, the sound records of each file that holds any of ours."""
        for file, path in enumerate(paths):
            has_ours, count = False, 0
            for offset, length, record in islice(scan(path), only[path.name] if only else None):
                require_known_version(record.get("format_version", 1), path)
                count += 1
                if shared.items() <= record.items():
                    has_ours = True
                    self._note(record, file, offset, length)
            if has_ours:
                self.counts[path.name] = count
        self.damaged = [name for name, count in (only or {}).items() if self.counts[name] < count]

    def __contains__(self, key: str) -> bool:
        return self._execute("SELECT 1 FROM places WHERE key = ?", (key,)).fetchone() is not None

    def all(self, key: str) -> list[dict[str, Any]]:
        """Oldest first."""
        places = self._execute("SELECT file, at, length FROM places WHERE key = ? ORDER BY file, at", (key,)).fetchall()
        records = [record for place in places if (record := decode(self._files.read(*place)))]
        if len(records) < len(places):
            raise DiskError(f"A file in {self._journal.path.parent} has changed while it was read.")
        return records

    def add(self, key: str, **fields: object) -> None:
        record = {"format_version": FORMAT_VERSION, **self._shared, self._key: key, **fields}
        self._journal.write(line := encode(record))
        self._note(record, self._own, self._written, len(line))
        self._written += len(line)
        self.counts[self._journal.path.name] += 1

    def distrust(self, attempt: AttemptKey, reason: str) -> None:
        """What this process has stored under the attempt's input does not count."""
        self.add(attempt.input, type="distrusted", reason=reason)

    def note_crash(self, attempt: AttemptKey) -> None:
        self._crashes[attempt] += 1

    def crashes(self, attempt: AttemptKey) -> int:
        return self._crashes[attempt]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with closing(self._files):
            self._journal.close()

    def _note(self, record: Mapping[str, Any], file: int, offset: int, length: int) -> None:
        if record.get("type") == "distrusted":
            self._execute("DELETE FROM places WHERE key = ? AND file = ?", (record[self._key], file))
        else:
            self._execute("INSERT INTO places VALUES (?, ?, ?, ?)", (record[self._key], file, offset, length))


def floats_as_text(values: NDArray[Any]) -> str:
    return b64encode(values.astype("<f4").tobytes()).decode()


def floats_of_text(text: str) -> NDArray[np.float32]:
    return np.frombuffer(b64decode(text), "<f4")
