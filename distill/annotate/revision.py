"""What `run --verify` does next for an input that has usable evidence: score it, ask again for it, or nothing.

The step follows from what is stored alone, so a resumed run goes on exactly where the last one stopped.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from distill.core.judge_settings import THRESHOLD, JudgeRecord
from distill.core.kinds import KINDS
from distill.core.records import Asked
from distill.evidence.checker import Attempt, Checker
from distill.store.history import History, outcome
from distill.store.replies import FIRST_REVISION
from distill.store.rivals import Rivals, support_by

REVISION_RUNGS = range(FIRST_REVISION, FIRST_REVISION + 2)

_WHOLE_NOTE = (
    "A check doubts these lines of your last answer:\n{lines}\n"
    "Look at the input again, and write the whole answer anew. Keep what the input bears out, and be specific. "
    "Correct or leave out the rest."
)
# A teacher that is asked unit by unit is usually small, and repeats whatever it is shown. So this quotes nothing.
_UNIT_NOTE = "A check doubts your last answer for {label}. {advice}"
_ADVICE_FOR_AN_IMAGE = "Look again, and mention only what is large and clear."
_ADVICE_FOR_A_TEXT = "Use only the words of the text."


class Unscored(NamedTuple):
    claims: Sequence[str]


class Revision(NamedTuple):
    round: int
    rung: int
    notes: Mapping[int | None, str]
    """What is still to be asked on this rung: by unit, or under None the whole answer, with the doubt to name."""
    replies: Attempt
    """The best so far."""


@dataclass(frozen=True)
class RevisionPolicy:
    judge: JudgeRecord
    revise_under: float | None

    def next_step(
        self, history: History, raw_scores: Mapping[str, float], checker: Checker, asked: Asked
    ) -> Unscored | Revision | None:
        first = outcome(history, checker, asked)
        if first.status != "usable" or not first.attempt:
            return None
        rivals, support_of = Rivals(history, first, checker, asked), support_by(self.judge, asked.kind, raw_scores)
        if claims := [claim for claim in rivals.claims() if claim not in raw_scores]:
            return Unscored(claims)
        least = THRESHOLD if self.revise_under is None else self.revise_under
        for rung in REVISION_RUNGS:
            best = rivals.best(support_of, max_rung=rung - 1)
            supports = ((unit, support_of(claim)) for unit, claim in enumerate(best.units) if claim)
            doubted = [unit for unit, support in supports if (support or 0) < least]
            notes = _notes(doubted, best.units, checker.schema.labels, asked.kind, by_unit=None not in best.replies)
            stored = history.attempts.get((first.attempt[0], rung), {})
            if lacking := {unit: note for unit, note in notes.items() if unit not in stored}:
                return Revision(first.attempt[0], rung, lacking, best.replies)
        return None


def _notes(
    doubted: Sequence[int], units: Sequence[str], labels: Sequence[str], kind: str, by_unit: bool
) -> dict[int | None, str]:
    """A revision has the form of the attempt that it revises."""
    if by_unit:
        advice = _ADVICE_FOR_A_TEXT if KINDS[kind].images == "none" else _ADVICE_FOR_AN_IMAGE
        return {unit: _UNIT_NOTE.format(label=labels[unit], advice=advice) for unit in doubted}
    lines = "\n".join(f"- {labels[unit]}: {units[unit]}" for unit in doubted)
    return {None: _WHOLE_NOTE.format(lines=lines)} if doubted else {}
