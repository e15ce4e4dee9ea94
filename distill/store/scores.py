"""The files in `scores/`: a judge's raw score for each claim about an input, stored as it arrives."""

from collections.abc import Mapping
from pathlib import Path

from distill.core.ids import subject_id
from distill.core.records import Input
from distill.sources.texts import shown_text
from distill.store.keyed import KeyedStore


def subject_of(side: Input) -> str:
    return subject_id(side.kind, shown_text(side.text, side.kind), side.image_digest or side.image_path)


class Scores(KeyedStore):
    """One judge's, by subject."""

    def __init__(self, folder: Path, judge: str, writer: str = "all", only: Mapping[str, int] | None = None) -> None:
        super().__init__(folder, writer, "subject", only, judge=judge)

    def of(self, subject: str) -> dict[str, float]:
        """By claim. Of two scores for one claim, the older counts."""
        return {claim: raw for record in self.all(subject)[::-1] for claim, raw in record["scores"].items()}
