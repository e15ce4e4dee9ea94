"""Scoring a file of anyone's claims, to measure a judge or to calibrate it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import orjson
from pybase64 import b64encode
from tqdm import tqdm

from distill.core.errors import UsageError
from distill.core.files import replacing, write_json
from distill.core.judge_settings import THRESHOLD, JudgeRecord
from distill.core.settings import FrozenModel
from distill.judge.calibration import LEAST_OF_EACH, CalibrationFile, auc, fit_scale
from distill.judge.choice import choose_judge, say_what_limits
from distill.judge.claims_file import Claim, jpeg_of, read_claims
from distill.judge.interface import Subject
from distill.judge.scorer import Task, score_all
from distill.judge.stage import VerifyRequest
from distill.runtime.event_loop import run_to_end
from distill.store.folder import require_outside_runs
from distill.store.scores import Scores


class Measurement(FrozenModel):
    """How well a judge tells the true claims about one kind of input from the false ones."""

    true_claims: int
    false_claims: int
    auc: float
    true_flagged: float
    false_flagged: float


class ClaimsReport(FrozenModel):
    judge: str
    claims: int
    unsupported: int
    unscored: int
    new_scores: int
    kinds: dict[str, Measurement]
    """For the kinds that have claims of both labels."""


def verify_claims(path: Path, to: Path, request: VerifyRequest, visible: bool) -> ClaimsReport:
    _require_own_file(to, path)
    claims = read_claims(path, request.images, labelled=False)
    judge, raw_scores, new = _score(claims, to, request, visible)
    say_what_limits(judge, None, "en")
    with replacing(to) as file:
        for index, support in enumerate(_supports(claims, raw_scores, judge)):
            file.write(orjson.dumps({"index": index, "support": support}) + b"\n")
    return _report(claims, raw_scores, judge, new)


def calibrate_judge(path: Path, to: Path, request: VerifyRequest, visible: bool) -> ClaimsReport:
    _require_own_file(to, path)
    claims = read_claims(path, request.images, labelled=True)
    for kind, (true, false) in _by_label(claims, [0.0] * len(claims)).items():
        if min(len(true), len(false)) < LEAST_OF_EACH:
            raise UsageError(
                f"{path} has {len(true)} true and {len(false)} false claims about inputs of kind {kind}. "
                f"A calibration needs at least {LEAST_OF_EACH} of each; add some, or leave that kind out."
            )
    judge, raw_scores, new = _score(claims, to, request, visible)
    scales = {kind: fit_scale(*scores) for kind, scores in _by_label(claims, raw_scores).items() if all(scores)}
    judge = judge.model_copy(update={"scales": scales})
    write_json(to, CalibrationFile(judge=judge).model_dump())
    return _report(claims, raw_scores, judge, new)


def _require_own_file(to: Path, claims: Path) -> None:
    require_outside_runs(to, "The result")
    if to.is_dir() or to.resolve() == claims.resolve():
        raise UsageError(f"The result needs a file of its own, and {to} is a folder or the claims themselves.")


def _score(
    claims: Sequence[Claim], to: Path, request: VerifyRequest, visible: bool
) -> tuple[JudgeRecord, list[float | None], int]:
    """The judge, each claim's raw score, and how many are new. They are stored beside `to`, so that this resumes."""
    chosen = choose_judge(request.judge, request.faults, any(claim.image for claim in claims))
    folder = to.with_name(f".{to.name}.scores")
    stored = Scores(folder, chosen.record.id)
    lacking: defaultdict[str, dict[str, Claim]] = defaultdict(dict)
    for claim in claims:
        if claim.claim not in stored.of(claim.subject):
            lacking[claim.subject][claim.claim] = claim

    def tasks() -> Iterator[Task]:
        for subject, by_text in lacking.items():
            first = next(iter(by_text.values()))
            jpeg = b64encode(jpeg_of(first.image)) if first.image else None
            yield Task(Subject(subject, first.kind, first.text, jpeg), list(by_text))

    with tqdm(desc="scoring", total=len(lacking), unit="input", disable=None if visible else True) as bar:
        new = run_to_end(score_all(tasks(), chosen, folder, "claims", bar))
    stored = Scores(folder, chosen.record.id)
    return chosen.record, [stored.of(claim.subject).get(claim.claim) for claim in claims], new


def _supports(claims: Sequence[Claim], raw_scores: Sequence[float | None], judge: JudgeRecord) -> list[float | None]:
    scored = zip(claims, raw_scores, strict=True)
    return [None if raw is None else judge.support(claim.kind, raw) for claim, raw in scored]


def _by_label(claims: Sequence[Claim], scores: Sequence[float | None]) -> dict[str, tuple[list[float], list[float]]]:
    """By kind: the scores of the true claims, and those of the false ones."""
    found: dict[str, tuple[list[float], list[float]]] = {}
    for claim, score in zip(claims, scores, strict=True):
        if claim.label is not None and score is not None:
            found.setdefault(claim.kind, ([], []))[not claim.label].append(score)
    return found


def _report(claims: Sequence[Claim], raw_scores: Sequence[float | None], judge: JudgeRecord, new: int) -> ClaimsReport:
    def flagged(supports: Sequence[float | None]) -> int:
        return sum(support is not None and support < THRESHOLD for support in supports)

    supports = _supports(claims, raw_scores, judge)
    kinds = {
        kind: Measurement(
            true_claims=len(true),
            false_claims=len(false),
            auc=round(auc(true, false), 4),
            true_flagged=round(flagged(true) / len(true), 4),
            false_flagged=round(flagged(false) / len(false), 4),
        )
        for kind, (true, false) in _by_label(claims, supports).items()
        if true and false
    }
    counts = {"claims": len(claims), "unsupported": flagged(supports), "unscored": supports.count(None)}
    return ClaimsReport(judge=judge.name, new_scores=new, kinds=kinds, **counts)
