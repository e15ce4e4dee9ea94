"""The files in `scores/`: a judge's raw score for each claim about an input, stored as it arrives."""

from collections import Counter
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import orjson

from distill.core.ids import subject_id
from distill.core.records import AttemptKey, Input
from distill.runtime.scratch import scratch_table
from distill.sources.texts import shown_text
from distill.store.journal import encode, journal_files, next_journal, scan

SCORES = "scores"


def subject_of(side: Input) -> str:
    return subject_id(side.kind, shown_text(side.text, side.kind), side.image_digest or side.image_path)


class ScoreWriter(AbstractContextManager["ScoreWriter"]):
    """It is also the served judge's `Ledger`. There an attempt's recipe is the judge, and its input the subject."""

    def __init__(self, folder: Path, writer: str) -> None:
        self._journal = next_journal(folder, writer)
        self._crashes: Counter[AttemptKey] = Counter()
        self.sync = self._journal.sync

    def add(self, judge: str, subject: str, scores: Mapping[str, float]) -> None:
        self._journal.write(encode({"type": "scores", "judge": judge, "subject": subject, "scores": scores}))

    def distrust(self, attempt: AttemptKey, reason: str) -> None:
        """Record that the subject's earlier scores in this file do not count."""
        record = {"type": "distrusted", "judge": attempt.recipe, "subject": attempt.input, "reason": reason}
        self._journal.write(encode(record))

    def note_crash(self, attempt: AttemptKey) -> None:
        self._crashes[attempt] += 1

    def crashes(self, attempt: AttemptKey) -> int:
        return self._crashes.get(attempt, 0)

    def __exit__(self, *_: object) -> None:
        self._journal.close()


class ScoreIndex:
    """One judge's raw scores, as they stood when it was opened."""

    def __init__(self, folder: Path, judge: str) -> None:
        table = "scores (subject TEXT, file INTEGER, at INTEGER, scores BLOB, PRIMARY KEY (subject, file, at))"
        self._execute = scratch_table(table).execute
        for file, path in enumerate(journal_files(folder)):
            for offset, _, record in scan(path):
                if record["judge"] == judge and record["type"] == "scores":
                    row = record["subject"], file, offset, orjson.dumps(record["scores"])
                    self._execute("INSERT INTO scores VALUES (?, ?, ?, ?)", row)
                elif record["judge"] == judge:
                    self._execute("DELETE FROM scores WHERE subject = ? AND file = ?", (record["subject"], file))

    def of(self, subject: str) -> dict[str, float]:
        """By claim. Of two scores for one claim, the older counts."""
        rows = self._execute("SELECT scores FROM scores WHERE subject = ? ORDER BY file DESC, at DESC", (subject,))
        return {claim: raw for (scores,) in rows for claim, raw in orjson.loads(scores).items()}


def has_scores(folder: Path, judge: str) -> bool:
    return any(record["judge"] == judge for path in journal_files(folder) for _, _, record in scan(path))
