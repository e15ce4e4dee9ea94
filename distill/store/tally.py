"""Running totals of a file of replies. They are saved with how far they reach, so only the rest has to be read."""

import math
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from distill.core.errors import UsageError
from distill.core.files import read_json, write_json
from distill.core.settings import FORMAT_VERSION
from distill.store.folder import STATUS
from distill.store.journal import scan


class Tally:
    def __init__(self, run: Path, replies: Path) -> None:
        self._replies, self._path = replies, run / STATUS / f"{replies.stem}.tally.json"
        self._offset = 0
        self.by_recipe: defaultdict[str, Counter[str]] = defaultdict(Counter)
        with suppress(FileNotFoundError, UsageError):  # it only saves time
            saved = read_json(self._path)
            if saved.get("format_version") == FORMAT_VERSION and saved["offset"] <= replies.stat().st_size:
                self._offset = saved["offset"]
                self.by_recipe.update({recipe: Counter(counts) for recipe, counts in saved["by_recipe"].items()})

    def catch_up(self, most_bytes: float = math.inf) -> bool:
        """Returns whether there was anything new."""
        start = self._offset
        for offset, length, record in scan(self._replies, start) if self._replies.exists() else ():
            counts, is_retry = self.by_recipe[record["recipe"]], record["round"] > 0
            if record["type"] == "reply":
                counts["requests"] += 1
                counts["prompt"] += record["reply"]["prompt_tokens"]
                counts["completion"] += record["reply"]["completion_tokens"]
                if record.get("usable_by"):
                    counts["usable"] += 1
                    counts["dropped"] -= is_retry
            elif record["type"] == "gave_up":
                counts["dropped"] += not is_retry
            self._offset = offset + length
            if self._offset - start >= most_bytes:
                break
        return self._offset > start

    def save(self) -> None:
        write_json(self._path, {"format_version": FORMAT_VERSION, "offset": self._offset, "by_recipe": self.by_recipe})
