"""The feeder: a process that reads the source, checks its images, lists the pairs, and hands over what is to be asked.

It runs apart from the requests, so that no image is decoded on their event loop or under their GIL.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from distill.annotate.feeder.jobs import EarlierSuccesses, Job
from distill.annotate.revision import RevisionPolicy
from distill.core.errors import log
from distill.core.ids import subject_id
from distill.core.records import Input, Pair, PerImage, each_image, per_image
from distill.core.teacher_settings import ImageSettings
from distill.evidence.checks import CheckSettings
from distill.images.fitter import Fitter, Fitting
from distill.images.fitting import ImageFault
from distill.images.folder import ImageFolder
from distill.runtime.scratch import IdCounter
from distill.sources.inputs import SourceInput, sides_of
from distill.sources.pairs import Sample, SourcePair, pairs_in
from distill.sources.source import Source
from distill.store.folder import SCORES
from distill.store.history import outcome
from distill.store.listing import Listed, ListingWriter, some_listed
from distill.store.lock import Partition
from distill.store.manifest import Manifest
from distill.store.replies import ReplyIndex, noted_usable
from distill.store.scores import Scores


@dataclass(frozen=True)
class FeederSetup:
    """All that the feeder is told."""

    run: Path
    manifest: Manifest
    checks: CheckSettings
    source: Source
    sample: Sample
    image: ImageSettings
    partition: Partition
    retry_round: int
    """Inputs that were dropped in an earlier round are asked again in this one. With 0, none is."""
    revision: RevisionPolicy | None
    revised: Collection[str] | None
    """The files whose revisions count, as in a build. With `--verify`, None: all."""


@dataclass
class Findings:
    """Of the pairs read so far."""

    pairs: int = 0
    kinds: set[str] = field(default_factory=set)
    settled: Counter[str] = field(default_factory=Counter)
    """The distinct inputs that needed no request: `usable` and `dropped`."""
    source_faults: Counter[str] = field(default_factory=Counter)


class _Opening(NamedTuple):
    """A side whose images are being decoded."""

    found: SourceInput
    stamps: list[str]
    known_digests: list[str | None]
    images: Fitting


_Opened = tuple[Input, Job | str | None]  # with its job, or the status of an input that needs nothing


class _Begun(NamedTuple):
    found: SourcePair
    sides: list[_Opened | _Opening]
    """Empty if this partition owns neither."""
    own: list[bool]


class Feeder:
    def __init__(self, setup: FeederSetup) -> None:
        self._setup = setup
        self._recipes = {kind: recipe.id for kind, recipe in setup.manifest.recipes.items()}
        self._index = ReplyIndex(setup.run, self._recipes.values(), setup.revised, with_preview=True)
        self._checker = setup.manifest.checker(setup.checks)
        self._images = ImageFolder(setup.source.image_root)
        self._fitter = Fitter(self._images, setup.image)
        self._scores = Scores(setup.run / SCORES, setup.revision.judge.id) if setup.revision else None
        self._listed, self._rows = Listed(setup.run, setup.partition.label), setup.sample.rows_of(setup.source)
        self._met = IdCounter()
        self._changed_images = 0
        self._successes = EarlierSuccesses(self._has_succeeded)
        self._successes.learn(some_listed(setup.run))
        self.listing = ListingWriter(setup.run, setup.manifest.selection, setup.partition.label)
        self.findings = Findings()

    def jobs(self) -> Iterator[list[Job]]:
        """Those of each pair."""
        for position, begun in enumerate(self._fitter.ahead(self._begun(self._rows))):
            self.findings.pairs += 1
            yield self._jobs_of(begun, position)
        self.listing.finish()
        if self._changed_images > 1:
            log.warning("%d image files in all had changed.", self._changed_images)

    def unlisted_jobs(self) -> Iterator[list[Job]]:
        """Those of the pairs that no run has listed. `jobs` lists these pairs when it gets there."""
        later = {name: set(filter(self._listed.rows[name].__le__, rows)) for name, rows in self._rows.items()}
        yield from map(self._jobs_of, self._fitter.ahead(self._begun(later)))

    def earlier_successes(self) -> list[Job]:
        return self._successes.take(self._fitter)

    def _has_succeeded(self, side: Input) -> bool:
        history = self._index.history(self._index.entries(self._recipes[side.kind], str(side.id)))
        return outcome(history, self._checker, side, max_rung=0).status == "usable"

    def _begun(self, rows: Mapping[str, Collection[int]]) -> Iterator[_Begun]:
        source, partition, subset = self._setup.source, self._setup.partition, None
        for found in pairs_in(source, rows):
            if found.subset != subset:
                subset = found.subset
                if source.files[0][1]:  # a snapshot: no subset comes twice
                    self._images.forget_archives()
            given = sides_of(found)
            self.findings.kinds |= {given[0].kind, given[1].kind}
            own = [partition.of == 1 or partition.owns(side.address) for side in given]
            both = zip(given, own, strict=True) if any(own) else ()
            yield _Begun(found, [self._side(side) if is_own else _unopened(side) for side, is_own in both], own)

    def _jobs_of(self, begun: _Begun, position: int | None = None) -> list[Job]:
        found, _, own = begun
        if not (sides := [self._opened(side) if isinstance(side, _Opening) else side for side in begun.sides]):
            return []
        if position is not None:
            self.listing.add(Pair(position, found.id, found.subset, found.row, sides[0][0], sides[1][0]))
            self.findings.source_faults.update(side.fault.reason for side, _ in compress(sides, own) if side.fault)
        jobs: list[Job] = []
        if all(self._seems_readable(side) for side, _ in sides):  # the teacher is not paid for half a pair
            for side, work in sides:
                if work and not self._met.add(f"{side.id}{self._recipes[side.kind]}"):
                    if isinstance(work, str):
                        self.findings.settled[work] += 1
                    else:
                        jobs.append(work)
        return jobs

    def _side(self, found: SourceInput) -> _Opened | _Opening:
        _, text, path, kind, _, fault, _ = found
        if fault:
            return Input(text, kind, path, fault=fault), None
        if not path:
            return Input(text, kind, None, input_id := found.id(None)), self._job(found, input_id, None)
        try:
            stamps = list(map(self._images.stamp, each_image(path)))
        except ImageFault as error:
            return Input(text, kind, path, fault=error.fault), None
        known_stamps, digests = map(list, zip(*map(self._listed.get, each_image(path)), strict=True))
        if stamps == known_stamps:
            input_id = found.id(image_digest := per_image(digests))
            status = self._job(found, input_id, image_digest)
            if isinstance(status, str) or f"{input_id}{self._recipes[kind]}" in self._met:
                return Input(text, kind, path, input_id, per_image(stamps), image_digest), status
        return _Opening(found, stamps, digests, self._fitter.begin(path, kind))

    def _opened(self, opening: _Opening) -> _Opened:
        found, stamps, known_digests, images = opening
        try:
            jpegs = images.base64()
        except ImageFault as error:
            return Input(found.text, found.kind, found.image_path, fault=error.fault), None
        for path, stamp, digest, known in zip(
            images.paths, stamps, each_image(images.digest), known_digests, strict=True
        ):
            if known not in (None, digest) and self._listed.get(path)[1] != digest:
                self._changed_images += 1
                if self._changed_images == 1:
                    log.warning("%s has changed. The inputs of changed images are asked again.", path)
            self._listed.put(path, stamp, digest)
        input_id = found.id(images.digest)
        side = Input(found.text, found.kind, found.image_path, input_id, per_image(stamps), images.digest)
        return side, self._job(found, input_id, images.digest, jpegs)

    def _seems_readable(self, side: Input) -> bool:
        """False for a side with a fault. Another partition's images are not opened, so they only have to exist."""
        return not side.fault and (bool(side.id) or all(map(self._images.has, side.image_paths)))

    def _job(
        self, found: SourceInput, input_id: str, image_digest: PerImage | None, jpegs: tuple[bytes, ...] = ()
    ) -> Job | str:
        """Or the status of an input that needs nothing."""
        kind, revision = found.kind, self._setup.revision
        job = Job(input_id, kind, found.text, found.shown_text, jpegs, image_path=found.image_path)
        if self._scores:
            subject = subject_id(kind, found.shown_text, image_digest)
            job = job._replace(subject=subject, raw_scores=self._scores.of(subject))
        if not (entries := self._index.entries(self._recipes[kind], input_id)):
            return job
        if not revision and noted_usable(entries, self._checker.fingerprint, len(self._checker.schema.units)):
            return "usable"
        history = self._index.history(entries)
        history.paid.clear()
        status = outcome(history, self._checker, job).status
        if status == "pending":
            return job._replace(round=history.latest_round, history=history)
        if status == "dropped" and history.latest_round < self._setup.retry_round:
            return job._replace(round=self._setup.retry_round, history=history)
        if revision and revision.next_step(history, job.raw_scores, self._checker, job):
            return job._replace(history=history, is_usable=True)
        return status


def _unopened(found: SourceInput) -> tuple[Input, None]:
    """Another partition's side. Its id is known only if it has no image."""
    input_id = None if found.image_path or found.fault else found.id(None)
    return Input(found.text, found.kind, found.image_path, input_id, fault=found.fault), None
