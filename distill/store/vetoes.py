"""What overrules the checker: a judge's scores, and the user's edits. `Run.pairs` applies it to every input."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import repeat
from typing import TYPE_CHECKING, NamedTuple, Self

from distill.core.errors import UsageError, log
from distill.core.ids import digest
from distill.core.judge_settings import JudgeRecord
from distill.core.records import Fault, Input, Pair
from distill.evidence.checker import Checker
from distill.runtime.scratch import IdCounter
from distill.store.finished import Scoring
from distill.store.folder import SCORES
from distill.store.history import History, Outcome
from distill.store.rivals import Rivals, SupportOf, support_by
from distill.store.scores import Scores, subject_of
from distill.store.spec import NO_EVIDENCE

if TYPE_CHECKING:
    from distill.store.run import Run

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
    def __init__(self, run: "Run", checker: Checker, max_rung: int | None) -> None:
        self._spec, self._labels, self._checker, self._max_rung = (
            run.spec,
            run.manifest.unit_schema.labels,
            checker,
            max_rung,
        )
        self._shown, self._deciding = _Scored.of(run, run.scoring), _Scored.of(run, run.deciding, decides=True)
        self._excluded = _excluded(run) if run.spec.edits.excluded else set()

    def on_pair(self, pair_id: str) -> Fault | None:
        return Fault(EXCLUDED, "the edits exclude this pair") if pair_id in self._excluded else None

    def on_input(self, side: Input, history: History, outcome: Outcome) -> tuple[Outcome, Ruling]:
        """The attempt is chosen first. An edit then applies if that attempt has the text which it replaced."""
        labels, edits, least = self._labels, self._spec.edits.units.get(side.id or ""), self._spec.options.min_support
        if outcome.status == "pending" or not (edits or self._shown or self._deciding or least):
            return outcome, NO_RULING
        deciding = self._deciding and self._deciding.about(side)
        if deciding:
            outcome = Rivals(history, outcome, self._checker, side).best(deciding, self._max_rung, least)
        shown = enumerate(zip(labels, outcome.units or repeat(NO_EVIDENCE), strict=False)) if edits else ()
        changes = {
            at: edits[label].text
            for at, (label, text) in shown
            if edits and label in edits and edits[label].was in (text, None)
        }
        if changes:
            verdict = self._checker.edited(outcome.units, changes, side)
            outcome = replace(outcome, verdict=verdict, faults=verdict.faults)
            outcome = replace(outcome, status="usable" if verdict.usable else "dropped")
        ruling = Ruling(_support(outcome, self._shown and self._shown.about(side), changes), tuple(changes))
        if not least or not outcome.units:
            return outcome, ruling
        if not (support := _support(outcome, deciding, changes)):
            return outcome, ruling._replace(awaits_score=True)
        if support.weakest < least:
            unit = support.units.index(support.weakest)
            detail = f"[{labels[unit]}] has support {support.weakest:.3g}, under {least:g}: {outcome.units[unit][:200]}"
            return outcome, ruling._replace(veto=Fault(UNSUPPORTED, detail))
        return outcome, ruling


class _Scored(NamedTuple):
    judge: JudgeRecord
    scores: Scores

    @classmethod
    def of(cls, run: "Run", scoring: Scoring | None, decides: bool = False) -> Self | None:
        if not scoring:
            return None
        scores = Scores(run.folder / SCORES, scoring.judge.id, only=scoring.scores)
        for name in scores.damaged:
            damage = f"{run.folder / SCORES / name} is missing, cut short or damaged. Run `distill verify` with the "
            damage += f"judge {scoring.judge.name}, which scores only what is lacking."
            if decides:
                raise UsageError(damage)
            log.warning("%s", damage)
        return cls(scoring.judge, scores)

    def about(self, side: Input) -> SupportOf:
        return support_by(self.judge, side.kind, self.scores.of(subject_of(side)))


def contents_of(pairs: Iterable[Pair]) -> Iterator[tuple[str, str]]:
    """Each pair's id, and a name for it that has no subset or path in it: its two inputs, and which repeat it is."""
    seen = IdCounter()
    for pair in pairs:
        content = digest("content", [(side.text, side.image_digest or side.image_path) for side in pair.sides])
        yield pair.id, f"{content}-{seen.add(content)}"


def _excluded(run: "Run") -> set[str]:
    """An exclusion whose pair has lost its id passes to the pair that holds the same."""
    wanted = run.spec.edits.excluded
    contents = set(wanted.values())
    listed = contents_of(pair for pair, _ in run.listed())
    found = {pair: content for pair, content in listed if pair in wanted or content in contents}
    lost = {content for pair, content in wanted.items() if pair not in found}
    return {pair for pair, content in found.items() if pair in wanted or content in lost}


def _support(outcome: Outcome, support_of: SupportOf | None, edited: dict[int, str]) -> Support | None:
    if not (support_of and outcome.units):
        return None
    scored = {index: support_of(text) for index, text in enumerate(outcome.units) if text and index not in edited}
    return None if None in scored.values() else Support(tuple(map(scored.get, range(len(outcome.units)))))
