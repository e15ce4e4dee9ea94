"""How often each attempt was in flight when a server went down.

It is stored, because a server that an input kills may be restarted only after the run has stopped.
"""

from collections import Counter
from pathlib import Path

from distill.evidence.reply import AttemptKey
from distill.store.journal import encode, journal_files, next_journal, scan


class CrashLog:
    def __init__(self, run: Path, writer: str) -> None:
        folder = run / "crashes"
        records = (record for path in journal_files(folder) for _, _, record in scan(path))
        self.counts = Counter(AttemptKey(*(record[name] for name in AttemptKey._fields)) for record in records)
        self._journal = next_journal(folder, writer)
        self.close = self._journal.close

    def add(self, attempt: AttemptKey) -> None:
        self.counts[attempt] += 1
        self._journal.write(encode(attempt._asdict()))
