"""What labels say of a judge. Until they have checked it on a run's own evidence, its scores are only an opinion."""

import shlex
from collections.abc import Iterable, Sequence

from distill.core.errors import UsageError
from distill.core.judge_settings import THRESHOLD, JudgeRecord
from distill.core.kinds import RETRIEVAL_KINDS
from distill.core.settings import FrozenModel
from distill.core.shares import percent, wilson
from distill.judge.calibration import auc
from distill.labels.counting import Counted, Labelled
from distill.labels.store import read_labels
from distill.store.finished import Scoring
from distill.store.folder import SCORES
from distill.store.run import Run
from distill.store.scores import Scores

_OWN = 0.9  # of the items in a calibration


class Measurement(FrozenModel):
    """How well a judge tells true claims from false ones. A figure that lacks its claims is None."""

    true_claims: int
    false_claims: int
    auc: float | None
    true_flagged: float | None
    false_flagged: float | None

    @classmethod
    def of(cls, true: Sequence[float], false: Sequence[float]) -> "Measurement":
        """From their supports."""

        def flagged(supports: Sequence[float]) -> float | None:
            return round(sum(support < THRESHOLD for support in supports) / len(supports), 4) if supports else None

        return cls(
            true_claims=len(true),
            false_claims=len(false),
            auc=round(auc(true, false), 4) if true and false else None,
            true_flagged=flagged(true),
            false_flagged=flagged(false),
        )

    def text(self) -> str:
        return (
            f"AUC {'–' if self.auc is None else f'{self.auc:.3f}'}; 0.5 flags {percent(self.true_flagged)} of "
            f"{self.true_claims:,} true claims and {percent(self.false_flagged)} of {self.false_claims:,} false ones"
        )


def measured(run: Run, counted: Counted) -> dict[str, Measurement]:
    """The judge whose scores are shown, on the run's randomly drawn labels: under "all", and for each kind of input."""
    scored = _supports(run, run.scoring, counted.units) if run.scoring else []
    kinds = sorted({unit.drawn.kind for unit, _ in scored})
    groups = {"all": scored} | {kind: [each for each in scored if each[0].drawn.kind == kind] for kind in kinds}
    return {
        name: Measurement.of(
            *([support for unit, support in group if unit.is_true == label] for label in (True, False))
        )
        for name, group in groups.items()
        if group
    }


def unchecked_kinds(judge: JudgeRecord, run: Run, kinds: Iterable[str]) -> list[str]:
    """Those of the `kinds` for which the judge was not calibrated on labels of this run's present teacher."""
    samples = read_labels(run.folder).samples if judge.items else []
    # A folder of an earlier format gains its other recipes with its next run.
    present = run.manifest.recipes_id, run.manifest.id_of_recipes(RETRIEVAL_KINDS)
    own = {unit.item for sample in samples if sample.recipes in present for unit in sample.drawn}
    items = {kind: judge.items.get(kind, ()) for kind in sorted(set(kinds))}
    return [kind for kind, each in items.items() if not each or len(own.intersection(each)) < _OWN * len(each)]


def why_not_to_decide(judge: JudgeRecord, run: Run | None) -> str | None:
    """The embedded judge favours its own wording, so no threshold carries over from one teacher to another."""
    if not judge.embedded:
        return None
    kinds = (side.kind for pair, _ in run.listed() for side in pair.sides if not side.fault) if run else ()
    lacking = unchecked_kinds(judge, run, kinds) if run else []
    if run and not lacking:
        return None
    folder = shlex.quote(str(run.folder)) if run else "DIR"
    which = f" for inputs of kind {' or '.join(lacking)}" if judge.items and lacking else ""
    return (
        "The embedded judge calls true evidence unsupported if it is not worded as its own, and it is not calibrated "
        f"on this run's labels{which}. "
        f"{'' if run else 'Run some pairs without --verify first. '}"
        f"Label a sample with `distill label {folder} --sample 100 --to sheet.jsonl`. Then run `distill calibrate "
        f"{folder} --to judge.json`, and `distill verify {folder} --calibration judge.json`."
    )


def require_checked(judge: JudgeRecord, run: Run | None, flag: str) -> None:
    if why_not := why_not_to_decide(judge, run):
        raise UsageError(f"{flag} cannot go by this judge yet. {why_not}")


def why_no_rates(run: Run, kinds: Iterable[str]) -> str | None:
    """Why the scores that are shown must not be summed up."""
    if not run.scoring:
        return None
    judge, revision, deciding = run.scoring.judge, run.spec.revision, run.deciding
    if revision and deciding and judge.id in (revision.judge.id, deciding.judge.id):
        return "This judge chose among the teacher's attempts, so its own scores flatter the result."
    if judge.embedded and unchecked_kinds(judge, run, kinds):
        return "The embedded judge favours its own wording, and is not calibrated on this run's labels."
    return None


def likely_loss(run: Run, scoring: Scoring, counted: Counted) -> str:
    """What `--min-support` costs in pairs that are wholly true, if the judge errs on each unit independently."""
    least, units = run.options.min_support, 2 * len(run.manifest.unit_schema.labels)
    true = [(unit, support) for unit, support in _supports(run, scoring, counted.units) if unit.is_true]

    def lost(share: float) -> str:
        return f"{1 - (1 - share) ** units:.0%}"

    if not true:
        return (
            f"No labels have checked this judge on this run. A pair needs all {units} of its units to pass, so a "
            f"judge that flags 5% of true units costs {lost(0.05)} of true pairs. `distill label` measures it."
        )
    flagged, total = sum(support < least for _, support in true), len(true)
    # A threshold that was placed among these very claims flags one more in each kind, on average, among others.
    fitted = len(
        {unit.drawn.kind for unit, _ in true if unit.drawn.item in scoring.judge.items.get(unit.drawn.kind, ())}
    )
    low, high = wilson(flagged + fitted, total + fitted)
    return (
        f"--min-support {least:g} flags {flagged:,} of {total:,} units that are labelled true. A pair needs all "
        f"{units} of its units to pass, so it is likely to cost {lost((flagged + fitted) / (total + fitted))} of true "
        f"pairs ({lost(low)} to {lost(high)})."
    )


def _supports(run: Run, scoring: Scoring, units: Sequence[Labelled]) -> list[tuple[Labelled, float]]:
    """Of those that have a score and a clear label."""
    if not (clear := [unit for unit in units if unit.is_true is not None]):
        return []
    with Scores(run.folder / SCORES, scoring.judge.id, only=scoring.scores) as scores:
        raw = [(unit, scores.of(unit.drawn.subject).get(unit.drawn.claim)) for unit in clear]
    return [(unit, scoring.judge.support(unit.drawn.kind, score)) for unit, score in raw if score is not None]
