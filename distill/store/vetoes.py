"""What overrules the checker: a judge's scores, and the user's edits. `Run.pairs` applies it to every input."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from distill.core.judge_settings import JudgeRecord
from distill.core.records import Fault, Input
from distill.evidence.checker import Checker
from distill.store.history import History, Outcome
from distill.store.manifest import Manifest
from distill.store.rivals import Rivals, SupportOf, support_by
from distill.store.scores import SCORES, ScoreIndex, subject_of

UNSUPPORTED, EXCLUDED = "unsupported", "excluded"  # the reasons of faults


class Support(NamedTuple):
    units: tuple[float | None, ...]
    """None for a unit that is empty, or that the user has written."""

    @property
    def weakest(self) -> float:
        """An input's support is that of its weakest unit."""
        return min((support for support in self.units if support is not None), default=1.0)


class Ruling(NamedTuple):
    """What scores and edits say about one input."""

    support: Support | None = None
    """By the latest judge. None while any unit lacks a score."""
    edited: tuple[int, ...] = ()
    """The indices of the units that the user has written."""
    veto: Fault | None = None
    awaits_score: bool = False
    """`--min-support` cannot tell yet."""


NO_RULING = Ruling()


class Vetoes:
    def __init__(self, folder: Path, manifest: Manifest, checker: Checker, max_rung: int | None) -> None:
        self._manifest, self._checker, self._max_rung = manifest, checker, max_rung
        judges = {judge.id for judge in (manifest.judge, manifest.deciding_judge) if judge}
        self._scores = {judge: ScoreIndex(folder / SCORES, judge) for judge in judges}
        self._excluded = set(manifest.edits.excluded)

    def on_pair(self, pair_id: str) -> Fault | None:
        return Fault(EXCLUDED, "the edits exclude this pair") if pair_id in self._excluded else None

    def on_input(self, side: Input, history: History, outcome: Outcome) -> tuple[Outcome, Ruling]:
        """The attempt is chosen before it is edited, so that an edit lands on the evidence that the user saw."""
        manifest, edits = self._manifest, self._manifest.edits.units.get(side.id or "")
        if outcome.status == "pending" or not (edits or self._scores):
            return outcome, NO_RULING
        latest, deciding = self._support_of(manifest.judge, side), None
        if manifest.deciding_judge:
            same = manifest.deciding_judge == manifest.judge
            deciding = latest if same else self._support_of(manifest.deciding_judge, side)
        if deciding:
            outcome = Rivals(history, outcome, self._checker, side.text).best(
                deciding, self._max_rung, manifest.build.min_support
            )
        labels = manifest.unit_schema.labels
        changes = {index: edits[label] for index, label in enumerate(labels) if label in edits} if edits else {}
        if changes:
            verdict = self._checker.edited(outcome.units, changes, side.text)
            outcome = replace(outcome, verdict=verdict, faults=verdict.faults)
            outcome = replace(outcome, status="usable" if verdict.usable else "dropped")
        ruling = Ruling(_support(outcome, latest, changes), tuple(changes))
        if not (least := manifest.build.min_support) or not outcome.units:
            return outcome, ruling
        if not (support := _support(outcome, deciding, changes)):
            return outcome, ruling._replace(awaits_score=True)
        if support.weakest < least:
            unit = support.units.index(support.weakest)
            detail = f"[{labels[unit]}] has support {support.weakest:.3g}, under {least:g}: {outcome.units[unit][:200]}"
            return outcome, ruling._replace(veto=Fault(UNSUPPORTED, detail))
        return outcome, ruling

    def _support_of(self, judge: JudgeRecord | None, side: Input) -> SupportOf | None:
        return support_by(judge, side.kind, self._scores[judge.id].of(subject_of(side))) if judge else None


def _support(outcome: Outcome, support_of: SupportOf | None, edited: dict[int, str]) -> Support | None:
    if not (support_of and outcome.units):
        return None
    scored = {index: support_of(text) for index, text in enumerate(outcome.units) if text and index not in edited}
    return None if None in scored.values() else Support(tuple(map(scored.get, range(len(outcome.units)))))
