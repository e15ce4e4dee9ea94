"""Scoring a file of anyone's claims, to measure a judge or to calibrate it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import orjson
from pybase64 import b64encode
from tqdm import tqdm

from distill.core.errors import UsageError, log
from distill.core.files import replacing, write_json
from distill.core.judge_settings import THRESHOLD, JudgeRecord
from distill.core.settings import FrozenModel
from distill.judge.access import Terms
from distill.judge.calibration import LEAST_OF_EACH, CalibrationFile, fit_scale
from distill.judge.checking import Measurement
from distill.judge.choice import choose_judge, say_what_limits
from distill.judge.claims_file import Claim, jpegs_of, read_claims
from distill.judge.interface import Subject
from distill.judge.scorer import Task, score_all
from distill.judge.stage import VerifyRequest, score_subjects
from distill.labels.counting import counted_labels
from distill.labels.population import Population
from distill.runtime.event_loop import run_to_end
from distill.store.folder import SCORES, require_outside_runs
from distill.store.opening import open_run
from distill.store.scores import Scores

_NOTED_ITEMS = 30


class ClaimsReport(FrozenModel):
    judge: str
    claims: int
    unsupported: int
    unscored: int
    new_scores: int
    kinds: dict[str, Measurement]
    """For the kinds that have labelled claims."""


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
    """On a file of labelled claims, or on the randomly drawn labels of a run."""
    _require_own_file(to, path)
    claims = _labelled_units(path) if path.is_dir() else read_claims(path, request.images, labelled=True)
    claims = _enough_of_their_kind([claim for claim in claims if claim.label is not None], path)
    judge, raw_scores, new = (
        _score_in_run(path, claims, request, visible) if path.is_dir() else _score(claims, to, request, visible)
    )
    scales = {kind: fit_scale(*scores) for kind, scores in _by_label(claims, raw_scores).items() if scores[0]}
    items = {kind: sorted({claim.item for claim in claims if claim.kind == kind and claim.item}) for kind in scales}
    items = {kind: each[:_NOTED_ITEMS] for kind, each in items.items() if each}
    judge = JudgeRecord.model_validate(dict(judge) | {"scales": scales, "items": items})
    write_json(to, CalibrationFile(judge=judge).model_dump())
    return _report(claims, raw_scores, judge, new)


def _labelled_units(folder: Path) -> list[Claim]:
    units = counted_labels(Population.of(open_run(folder))).units
    return [
        Claim(unit.drawn.claim, unit.drawn.subject, unit.drawn.kind, "", (), unit.is_true, unit.drawn.item)
        for unit in units
    ]


def _enough_of_their_kind(claims: Sequence[Claim], path: Path) -> list[Claim]:
    """A random sample needs no false claims, which a strong teacher seldom makes, and may be short of a rare kind."""
    is_sample, short = all(claim.item for claim in claims), {}
    for kind, (true, false) in _by_label(claims, [0.0] * len(claims)).items():
        if len(true) < LEAST_OF_EACH or (len(false) < LEAST_OF_EACH and not is_sample):
            short[kind] = f"{path} has {len(true)} true and {len(false)} false claims about inputs of kind {kind}."
    enough = [claim for claim in claims if claim.kind not in short]
    if short and not is_sample:
        raise UsageError(
            f"{next(iter(short.values()))} A calibration needs at least {LEAST_OF_EACH} of each; add some, "
            "or leave that kind out."
        )
    problem = " ".join(short.values()) or f"{path} has no labels that count."
    problem += f" A calibration needs {LEAST_OF_EACH} true ones of a kind: label a larger sample with `distill label`."
    if not enough:
        raise UsageError(problem)
    if short:
        log.warning("%s", problem)
    return enough


def _score_in_run(
    folder: Path, claims: Sequence[Claim], request: VerifyRequest, visible: bool
) -> tuple[JudgeRecord, list[float | None], int]:
    judge, new = score_subjects(folder, {claim.subject for claim in claims}, request, visible)
    with Scores(folder / SCORES, judge.id) as stored:
        return judge, [stored.of(claim.subject).get(claim.claim) for claim in claims], new


def _require_own_file(to: Path, claims: Path) -> None:
    require_outside_runs(to, "The result")
    if to.is_dir() or to.resolve() == claims.resolve():
        raise UsageError(f"The result needs a file of its own, and {to} is a folder or the claims themselves.")


def _score(
    claims: Sequence[Claim], to: Path, request: VerifyRequest, visible: bool
) -> tuple[JudgeRecord, list[float | None], int]:
    """The judge, each claim's raw score, and how many are new. They are stored beside `to`, so that this resumes."""
    if request.price or request.max_cost is not None:
        raise UsageError("A price and --max-cost are for a run folder, which keeps the account.")
    with_images = any(claim.images for claim in claims)
    chosen = choose_judge(request.judge, request.faults, with_images, terms=Terms(rpm=request.rpm))
    folder = to.with_name(f".{to.name}.scores")
    stored = Scores(folder, chosen.record.id)
    lacking: defaultdict[str, dict[str, Claim]] = defaultdict(dict)
    for claim in claims:
        if claim.claim not in stored.of(claim.subject):
            lacking[claim.subject][claim.claim] = claim

    def tasks() -> Iterator[Task]:
        for subject, by_text in lacking.items():
            first = next(iter(by_text.values()))
            jpegs = tuple(map(b64encode, jpegs_of(first.images, first.kind)))
            yield Task(Subject(subject, first.kind, first.text, jpegs), list(by_text))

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
    supports = _supports(claims, raw_scores, judge)
    kinds = {kind: Measurement.of(*both) for kind, both in _by_label(claims, supports).items()}
    flagged = sum(support is not None and support < THRESHOLD for support in supports)
    counts = {"claims": len(claims), "unsupported": flagged, "unscored": supports.count(None)}
    return ClaimsReport(judge=judge.name, new_scores=new, kinds=kinds, **counts)
