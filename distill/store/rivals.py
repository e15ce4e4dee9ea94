"""Choosing the best-supported of an input's attempts. `run --verify` makes the later ones, which we call rivals."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from distill.core.judge_settings import THRESHOLD, JudgeRecord
from distill.core.records import Asked
from distill.evidence.checker import Attempt, Checker
from distill.store.history import History, Outcome

SupportOf = Callable[[str], float | None]  # of a unit's text; None if it has no score

_FULL_UNIT = 40  # characters


def support_by(judge: JudgeRecord, kind: str, raw_scores: Mapping[str, float]) -> SupportOf:
    return lambda claim: judge.support(kind, raw_scores[claim]) if claim in raw_scores else None


@dataclass(frozen=True, slots=True)
class Rivals:
    history: History
    first: Outcome
    """The input's first usable attempt."""
    checker: Checker
    asked: Asked

    def best(self, support_of: SupportOf, max_rung: int | None = None, least: float = 0) -> Outcome:
        """The one whose weakest unit is strongest; if those tie, its second weakest, and so on; then the earliest."""
        best = self.first
        for key, attempt in self._later(max_rung):
            # An answer about one unit competes with that unit alone, and the other units stay as they are.
            by_unit = None not in attempt and None not in best.replies
            for change in [{unit: attempt[unit]} for unit in sorted(attempt, key=str)] if by_unit else [attempt]:
                replies = best.replies | change if by_unit else change
                if (verdict := self.checker.attempt(replies, self.asked)) and verdict.usable:
                    rival = replace(best, verdict=verdict, rung=key[1], attempt=key, replies=replies)
                    best = rival if _beats(rival, best, support_of, least) else best
        return best

    def claims(self) -> list[str]:
        """The texts that a judge must score before the best can be chosen."""
        asked_for = dict.fromkeys(filter(None, self.first.units))
        self.best(asked_for.setdefault)
        return list(asked_for)

    def _later(self, max_rung: int | None) -> Iterator[tuple[tuple[int, int], Attempt]]:
        if self.first.status == "usable" and self.first.attempt:
            for key, attempt in sorted(self.history.attempts.items()):
                if key > self.first.attempt and (max_rung is None or key[1] <= max_rung):
                    yield key, attempt


def _beats(rival: Outcome, best: Outcome, support_of: SupportOf, least: float) -> bool:
    """An attempt that lacks a score never wins. One that reaches `least` beats any that does not."""
    ours, theirs = ([support_of(text) for text in outcome.units if text] for outcome in (rival, best))
    if None in ours:
        return False
    reaches, other_reaches = (all((support or 0) >= least for support in supports) for supports in (ours, theirs))
    if reaches != other_reaches:
        return reaches
    return _rank(rival, support_of) > _rank(best, support_of) and not _is_curt(rival, best, support_of)


def _rank(outcome: Outcome, support_of: SupportOf) -> list[float]:
    """An empty unit beats an unsupported one and loses to a supported one, so that saying nothing does not win."""
    supports = (support_of(text) if text else THRESHOLD for text in outcome.units)
    return sorted(-1 if support is None else support for support in supports)


def _is_curt(rival: Outcome, best: Outcome, support_of: SupportOf) -> bool:
    """Whether it halves a supported unit, and mends no other. "Dog." is safer than a sentence, but no better."""
    changed = [(old, new) for old, new in zip(best.units, rival.units, strict=True) if old and old != new]
    mends = any((support_of(old) or 0) < THRESHOLD for old, _ in changed)
    return not mends and any(2 * len(new) < min(len(old), _FULL_UNIT) for old, new in changed)
