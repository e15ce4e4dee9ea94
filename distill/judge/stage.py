"""`verify DIR`: score each unit of a run that has no score yet, and sum up the scores."""

import heapq
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Never

from tqdm import tqdm

from distill.core.errors import UsageError, log
from distill.core.files import allow_many_files
from distill.core.ids import digest
from distill.core.judge_settings import JudgeRecord
from distill.core.money import Price
from distill.core.records import Input, Pair
from distill.core.teacher_settings import USUAL_LIMITS
from distill.images.fitter import Fitter, Fitting
from distill.images.fitting import ImageFault
from distill.images.folder import ImageFolder
from distill.judge.access import Terms
from distill.judge.choice import ChosenJudge, choose_judge, say_what_limits
from distill.judge.figures import SupportFigures, SupportReport
from distill.judge.interface import Subject
from distill.judge.scorer import Task, score_all
from distill.judge.settings import JudgeSettings
from distill.labels.counting import counted_labels
from distill.labels.population import Population
from distill.runtime.event_loop import run_to_end
from distill.runtime.scratch import IdCounter
from distill.sources.texts import shown_text
from distill.store.finished import Scoring, write_note
from distill.store.folder import SCORES, adopt_from_preview
from distill.store.history import outcome
from distill.store.lock import WHOLE, Partition, is_held, locked
from distill.store.opening import open_run, open_to_write
from distill.store.rivals import Rivals
from distill.store.run import ResolvedInput, Run
from distill.store.scores import Scores, subject_of
from distill.store.spending import Purse
from distill.teacher.vllm.faults import FaultSettings


@dataclass(frozen=True)
class VerifyRequest:
    judge: JudgeSettings
    faults: FaultSettings
    limit: int | None = None
    sample_seed: int = 0
    partition: Partition = WHOLE
    images: Path | None = None
    price: Price | None = None
    teachers_price: Price | None = None
    max_cost: float | None = None
    """By default the run's."""
    rpm: float | None = None


def verify_run(folder: Path, request: VerifyRequest, visible: bool) -> SupportReport:
    """Inputs that have labels are scored beside a sample, so that the labels can check the judge."""
    run, store = open_to_write(folder), folder / SCORES
    is_whole, counted = not request.limit and request.partition == WHOLE, counted_labels(Population.of(run))
    with _judging(run, request) as chosen:
        judge = chosen.record
        say_what_limits(judge, run.manifest.teacher, run.spec.checks.language)
        in_force = (each for each in (run.spec.support, run.spec.revision) if each and each.judge.id == judge.id)
        damaged = [each for each in in_force if Scores(store, judge.id, only=each.scores).damaged]
        if damaged and not is_whole:
            raise UsageError(f"Scores in {store} are damaged. Make up for them first, without --limit or --partition.")
        selection = _Selection(run, request, {unit.drawn.subject for unit in counted.units})
        new = _score(run, chosen, selection, request, visible)
        scores = dict(Scores(store, judge.id).counts)
        if (revision := run.spec.revision) and revision in damaged:
            write_note(folder, revision.model_copy(update={"scores": scores, "whole": False}))
        write_note(folder, Scoring(judge=judge, whole=is_whole, scores=scores))
    figures = SupportFigures(run := open_run(folder))
    for subset, side in selection.inputs(run):
        figures.add(subset, side)
    return figures.report(judge, counted).model_copy(update={"new_scores": new})


def score_subjects(folder: Path, subjects: Set[str], request: VerifyRequest, visible: bool) -> tuple[JudgeRecord, int]:
    """The judge, and the number of new scores. They are stored, but no build learns of them."""
    run = open_to_write(folder)
    with _judging(run, request) as chosen:
        return chosen.record, _score(
            run, chosen, _Selection(run, replace(request, limit=0), subjects), request, visible
        )


@contextmanager
def _judging(run: Run, request: VerifyRequest) -> Iterator[ChosenJudge]:
    allow_many_files()
    config, share = run.manifest.config, request.partition
    limit = config.get("max_cost") if request.max_cost is None else request.max_cost
    with locked(run.folder, "verify", share), Purse(run.folder, f"verify-{share.label}", limit) as purse:
        teacher, urls, rpm = run.manifest.teacher, config.get("endpoints", ()), request.rpm and request.rpm / share.of
        terms = Terms(purse, request.price, request.teachers_price, teacher, urls, rpm)
        chosen = choose_judge(request.judge, request.faults, any(map(_has_an_image, run.listed())), run.notes, terms)
        if not is_held(run.folder, "run"):  # a preview that is at work holds that lock
            adopt_from_preview(run.folder, SCORES)
        yield chosen


def _score(run: Run, chosen: ChosenJudge, selection: "_Selection", request: VerifyRequest, visible: bool) -> int:
    store = run.folder / SCORES
    reader = _TaskReader(run, selection, request.images, Scores(store, chosen.record.id))
    with tqdm(desc="scoring", total=selection.size, unit="input", disable=None if visible else True) as bar:
        new = run_to_end(score_all(reader.tasks(bar), chosen, store, request.partition.label, bar))
        bar.total = bar.n
    reader.say_what_was_unreadable(is_error=not new and not reader.stored.counts)
    return new


def _sample_order(subject: str, seed: int = 0) -> str:
    """A sample takes the subjects that come first in this order, so two runs of one source get the same sample."""
    return digest("judged sample", seed, subject)


class _Selection:
    """The inputs that this command is about: those that have evidence, and lie in the sample and the partition."""

    def __init__(self, run: Run, request: VerifyRequest, besides: Set[str]) -> None:
        self._seed, self._partition, self._besides = request.sample_seed, request.partition, besides
        self._last: str | None = None
        """In the order of the sample."""
        self._pairs: set[str] | None = None
        self.size = 2 * run.size // request.partition.of
        if request.limit is not None:
            seen = IdCounter()
            orders = (self._order(side) for pair, _ in run.listed() for side in _asked_sides(pair))
            first = heapq.nsmallest(request.limit, (order for order in orders if not seen.add(order)))
            self._last, self.size = max(first, default=""), (len(first) + len(besides)) // request.partition.of
            self._pairs = {pair.id for pair, _ in run.listed() if any(map(self._takes, _asked_sides(pair)))}

    def inputs(self, run: Run) -> Iterator[tuple[str, ResolvedInput]]:
        """Each distinct input once, with its subset."""
        kept = run.manifest.keep_unusable
        for resolved in run.pairs(self._pairs):
            for side in resolved.inputs:
                counts = side.outcome.status == "usable" or (kept and side.units)
                if counts and not side.repeated and self._takes(side.input):
                    yield resolved.pair.subset, side

    def _takes(self, side: Input) -> bool:
        if self._last is not None and self._order(side) > self._last and subject_of(side) not in self._besides:
            return False
        return self._partition.of == 1 or self._partition.owns(subject_of(side))

    def _order(self, side: Input) -> str:
        return _sample_order(subject_of(side), self._seed)


@dataclass
class _TaskReader:
    run: Run
    selection: _Selection
    image_root: Path | None
    stored: Scores
    unreadable: list[str] = field(default_factory=list)

    def tasks(self, bar: "tqdm[Never]") -> Iterator[Task]:
        """With the images as the teacher saw them."""
        root, teacher = self.image_root or self.run.image_root, self.run.manifest.teacher
        fitter = Fitter(ImageFolder(root or self.run.folder), teacher.image if teacher else USUAL_LIMITS)

        def begun() -> Iterator[tuple[Input, list[str], Fitting]]:
            for side, claims in self._unscored(bar):
                if side.image_path and not root:
                    why = "an imported run does not know where its images are"
                    self._leave_out(ImageFault("missing_image", why).of(side.image_paths[0]), bar)
                else:
                    yield side, claims, fitter.begin(side.image_path, side.kind, side.image_digest)

        for side, claims, images in fitter.ahead(begun()):
            try:
                jpegs = images.base64()
            except ImageFault as fault:
                self._leave_out(fault, bar)
            else:
                yield Task(Subject(subject_of(side), side.kind, shown_text(side.text, side.kind), jpegs), claims)

    def _leave_out(self, fault: ImageFault, bar: "tqdm[Never]") -> None:
        self.unreadable.append(str(fault))
        _expect_one_less(bar)

    def _unscored(self, bar: "tqdm[Never]") -> Iterator[tuple[Input, list[str]]]:
        run, handed_over = self.run, IdCounter()
        checker, revision = run.manifest.checker(run.spec.checks), run.spec.revision
        # The revisions stay, with no scores to choose by. So do the edits: one may have made an input usable.
        unscored = {"edits": run.spec.edits, "revision": revision and revision.model_copy(update={"scores": {}})}
        for _, side in self.selection.inputs(run.as_the_teacher_wrote().with_spec(**unscored)):
            subject = subject_of(side.input)
            first = outcome(side.history, checker, side.input) if side.ruling.edited else side.outcome
            known, claims = self.stored.of(subject), Rivals(side.history, first, checker, side.input).claims()
            claims = [claim for claim in claims if claim not in known and not handed_over.add(digest(subject, claim))]
            if claims:
                yield side.input, claims
            else:
                _expect_one_less(bar)

    def say_what_was_unreadable(self, is_error: bool) -> None:
        if self.unreadable:
            message = f"{len(self.unreadable):,} input(s) have no score, since their images cannot be read. "
            message += f"The first: {self.unreadable[0]}. If the images have moved, give their folder with --images."
            if is_error:
                raise UsageError(message)
            log.warning("%s", message)


def _expect_one_less(bar: "tqdm[Never]") -> None:
    bar.total = max((bar.total or 0) - 1, bar.n)


def _asked_sides(pair: Pair) -> list[Input]:
    return [] if pair.qry.fault or pair.pos.fault else [side for side in pair.sides if side.id]


def _has_an_image(listed: tuple[Pair, Pair]) -> bool:
    return any(side.image_path for side in listed[0].sides)
