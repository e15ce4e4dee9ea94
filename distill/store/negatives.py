"""The file in `negatives/`: for each query of each subset, the ids of its hard negatives."""

from collections.abc import Container, Iterable, Sequence
from hashlib import sha256
from pathlib import Path

import orjson

from distill.core.errors import UsageError
from distill.core.files import replacing
from distill.core.records import Pair
from distill.runtime.scratch import scratch_table
from distill.store.finished import Mining
from distill.store.folder import NEGATIVES


def write_negatives(run: Path, found: Iterable[tuple[str, str, Sequence[str]]]) -> str:
    """Each is (subset, query id, candidate ids). Returns the file's name, which is a hash of what it holds."""
    draft, content = run / NEGATIVES / "latest", sha256()
    with replacing(draft) as file:
        for subset, query, ids in found:
            file.write(line := orjson.dumps({"dataset_name": subset, "qry_id": query, "neg_ids": ids}) + b"\n")
            content.update(line)
    return draft.replace(draft.with_name(f"{content.hexdigest()[:12]}.jsonl")).name


class StoredNegatives:
    def __init__(self, run: Path, mining: Mining, subsets: Container[str]) -> None:
        """A subset that is not among today's `subsets` may have been renamed, so its negatives serve any."""
        path, content = run / NEGATIVES / mining.file, sha256()
        self._table = scratch_table("negatives (subset TEXT, query TEXT, ids TEXT, PRIMARY KEY (query, subset))")
        try:
            with path.open("rb") as file:
                for line in file:
                    content.update(line)
                    record = orjson.loads(line)
                    subset = record["dataset_name"] if record["dataset_name"] in subsets else ""
                    row = subset, record["qry_id"], " ".join(record["neg_ids"])
                    self._table.execute("INSERT OR IGNORE INTO negatives VALUES (?, ?, ?)", row)
            is_whole = content.hexdigest().startswith(path.stem)
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            is_whole = False
        if not is_whole:
            raise UsageError(f"{path} is missing or has changed. Run `distill mine` again, which reuses its vectors.")

    def of(self, subset: str, query: str) -> list[str]:
        wanted = "SELECT ids FROM negatives WHERE query = ? AND subset IN (?, '') ORDER BY subset DESC"
        row = self._table.execute(wanted, (query, subset)).fetchone()
        return row[0].split() if row else []


class Positives:
    """Each query's candidates in any row of any subset, whether that row is written or not."""

    def __init__(self) -> None:
        self._execute = scratch_table("positives (query TEXT, id TEXT, PRIMARY KEY (query, id)) WITHOUT ROWID").execute

    def add(self, pair: Pair) -> None:
        if pair.qry.id and pair.pos.id:
            self._execute("INSERT OR IGNORE INTO positives VALUES (?, ?)", (pair.qry.id, pair.pos.id))

    def of(self, query: str) -> set[str]:
        return {found for (found,) in self._execute("SELECT id FROM positives WHERE query = ?", (query,))}
