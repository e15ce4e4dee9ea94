"""`verify DIR`: score each unit of a run that has no score yet, and sum up the scores."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Never

from pybase64 import b64encode
from tqdm import tqdm

from distill.core.errors import UsageError, log
from distill.core.files import allow_many_files
from distill.core.ids import digest, digest_bytes
from distill.core.records import Input, Pair
from distill.core.teacher_settings import ImageSettings
from distill.images.fitting import as_jpeg
from distill.images.folder import ImageFault, ImageFolder
from distill.runtime.event_loop import run_to_end
from distill.runtime.scratch import IdCounter
from distill.sources.texts import shown_text
from distill.store.history import outcome
from distill.store.lock import WHOLE, Partition, locked
from distill.store.manifest import read_manifest, update_manifest
from distill.store.rivals import Rivals
from distill.store.run import ResolvedInput, Run
from distill.store.scores import SCORES, ScoreIndex, has_scores, subject_of
from distill.support.choice import choose_judge, say_what_limits
from distill.support.figures import SupportFigures, SupportReport
from distill.support.interface import Subject
from distill.support.scorer import Task, score_all
from distill.support.settings import JudgeSettings
from distill.teacher.vllm.faults import FaultSettings


@dataclass(frozen=True)
class VerifyRequest:
    judge: JudgeSettings
    faults: FaultSettings
    limit: int | None = None
    sample_seed: int = 0
    partition: Partition = WHOLE
    images: Path | None = None


def verify_run(folder: Path, request: VerifyRequest, visible: bool) -> SupportReport:
    run = Run(folder, manifest := read_manifest(folder))
    allow_many_files()
    with locked(folder, "verify", request.partition):
        chosen = choose_judge(request.judge, request.faults, any(map(_has_an_image, run.listed())))
        say_what_limits(chosen.record, manifest.teacher, manifest.checks.language)
        update_manifest(folder, lambda _: {"judge": chosen.record})
        selection = _Selection(run, request)
        reader = _TaskReader(run, selection, request.images, ScoreIndex(folder / SCORES, chosen.record.id))
        with tqdm(desc="scoring", total=selection.size, unit="input", disable=None if visible else True) as bar:
            new = run_to_end(score_all(reader.tasks(bar), chosen, folder / SCORES, request.partition.label, bar))
            bar.total = bar.n
    reader.say_what_was_unreadable(is_error=not has_scores(folder / SCORES, chosen.record.id))
    figures = SupportFigures(manifest.unit_schema.labels)
    scored = replace(run, manifest=manifest.model_copy(update={"judge": chosen.record}))
    for subset, side in selection.inputs(scored):
        figures.add(subset, side)
    return figures.report(chosen.record, manifest.teacher).model_copy(update={"new_scores": new})


def sample_order(subject: str, seed: int = 0) -> str:
    """A sample takes the subjects that come first in this order, so two runs of one source get the same sample."""
    return digest("judged sample", seed, subject)


class _Selection:
    """The inputs that this command is about: those that have evidence, and lie in the sample and the partition."""

    def __init__(self, run: Run, request: VerifyRequest) -> None:
        self._seed, self._partition = request.sample_seed, request.partition
        self._last: str | None = None
        """In the order of the sample."""
        self._pairs: set[str] | None = None
        self.size = 2 * run.size // request.partition.of
        if request.limit:
            seen = IdCounter()
            orders = (self._order(side) for pair, _ in run.listed() for side in _asked_sides(pair))
            first = heapq.nsmallest(request.limit, (order for order in orders if not seen.add(order)))
            self._last, self.size = max(first, default=""), len(first) // request.partition.of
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
        if self._last is not None and self._order(side) > self._last:
            return False
        return self._partition.of == 1 or self._partition.owns(subject_of(side))

    def _order(self, side: Input) -> str:
        return sample_order(subject_of(side), self._seed)


@dataclass
class _TaskReader:
    run: Run
    selection: _Selection
    image_root: Path | None
    stored: ScoreIndex
    unreadable: list[str] = field(default_factory=list)

    def tasks(self, bar: "tqdm[Never]") -> Iterator[Task]:
        manifest, handed_over = self.run.manifest, IdCounter()
        root = self.image_root or (manifest.image_root and Path(manifest.image_root))
        images, checker = ImageFolder(root) if root else None, manifest.checker()
        # The edits stay, since one may have made usable an input whose other units need scores.
        unscored = manifest.as_the_teacher_wrote().model_copy(update={"edits": manifest.edits})
        for _, side in self.selection.inputs(replace(self.run, manifest=unscored)):
            subject = subject_of(side.input)
            first = outcome(side.history, checker, side.input.text) if side.ruling.edited else side.outcome
            known, claims = self.stored.of(subject), Rivals(side.history, first, checker, side.input.text).claims()
            claims = [claim for claim in claims if claim not in known and not handed_over.add(digest(subject, claim))]
            if claims and (seen := self._subject(subject, side.input, images)):
                yield Task(seen, claims)
            else:
                bar.total = max((bar.total or 0) - 1, bar.n)

    def say_what_was_unreadable(self, is_error: bool) -> None:
        if self.unreadable:
            message = f"{len(self.unreadable):,} input(s) have no score, since their images cannot be read. "
            message += f"The first: {self.unreadable[0]}. If the images have moved, give their folder with --images."
            if is_error:
                raise UsageError(message)
            log.warning("%s", message)

    def _subject(self, subject: str, side: Input, images: ImageFolder | None) -> Subject | None:
        try:
            jpeg = self._jpeg(side.image_path, side.image_digest, images) if side.image_path else None
        except ImageFault as error:
            self.unreadable.append(error.about(str(side.image_path)).detail)
            return None
        return Subject(subject, side.kind, shown_text(side.text, side.kind), jpeg)

    def _jpeg(self, path: str, image_digest: str | None, images: ImageFolder | None) -> bytes:
        """As the teacher saw it."""
        if not images:
            raise ImageFault("missing_image", "an imported run does not know where its images are")
        data, teacher = images.read(path), self.run.manifest.teacher
        if image_digest not in (None, digest_bytes(data)):
            raise ImageFault("changed_image", "it has changed since the teacher saw it")
        return b64encode(as_jpeg(data, teacher.image if teacher else ImageSettings()))


def _asked_sides(pair: Pair) -> list[Input]:
    return [] if pair.qry.fault or pair.pos.fault else [side for side in pair.sides if side.id]


def _has_an_image(listed: tuple[Pair, Pair]) -> bool:
    return any(side.image_path for side in listed[0].sides)
