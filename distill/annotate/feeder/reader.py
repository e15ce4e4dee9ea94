"""The feeder: a process that reads the source, checks its images, lists the pairs, and hands over what is to be asked.

It runs apart from the requests, so that no image is decoded on their event loop or under their GIL.

A resumed run makes two passes, which between them meet each pair once and treat it alike. One is over the pairs that
look open, and keeps the teacher fed. The other checks those that look done, in the time that is left.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pybase64 import b64encode

from distill.annotate.feeder.earlier_listings import DONE, OPEN, FinishedRows, read_earlier
from distill.annotate.feeder.jobs import EarlierSuccesses, Job
from distill.annotate.revision import RevisionPolicy
from distill.core.errors import log
from distill.core.ids import digest_bytes, subject_id
from distill.core.records import Input, Pair
from distill.core.teacher_settings import ImageSettings
from distill.images.fitting import as_jpeg
from distill.images.folder import ImageFault, ImageFolder
from distill.runtime.scratch import IdCounter
from distill.sources.inputs import SourceInput, sides_of
from distill.sources.pairs import Sample, SourcePair, pairs_in_state
from distill.sources.source import Source
from distill.store.history import History, outcome
from distill.store.listing import DigestCache, ListingWriter
from distill.store.lock import Partition
from distill.store.manifest import Manifest
from distill.store.replies import ReplyIndex, noted_usable
from distill.store.scores import SCORES, ScoreIndex


@dataclass(frozen=True)
class FeederSetup:
    """All that the feeder is told."""

    run: Path
    manifest: Manifest
    source: Source
    sample: Sample
    image: ImageSettings
    partition: Partition
    retry_round: int
    """Inputs that were dropped in an earlier round are asked again in this one. With 0, none is."""
    revision: RevisionPolicy | None = None


class Feeder:
    def __init__(self, setup: FeederSetup, index: ReplyIndex) -> None:
        self._setup = setup
        self._index = index
        self._recipes = setup.manifest.recipes
        self._checker = setup.manifest.checker()
        self._images = ImageFolder(setup.source.image_root)
        self._scores = ScoreIndex(setup.run / SCORES, setup.revision.judge.id) if setup.revision else None
        self._digests = DigestCache()
        self._handed_over = IdCounter()
        self._changed_images = 0
        self._listing = ListingWriter(setup.run, setup.manifest.selection, setup.partition.label)
        self._row_states = setup.sample.row_states(setup.source)
        self._successes = EarlierSuccesses(self._has_succeeded)
        self._read_earlier_listings()
        self.unchecked_rows = sum(states.count(DONE) for states in self._row_states.values())
        self.source_faults: Counter[str] = Counter()
        self._reached = {OPEN: 0, DONE: 0}  # the position of each pass that has not ended

    def jobs(self, time_to_check: Callable[[], bool]) -> Iterator[tuple[Job | None, ...]]:
        """For each pair, one job for each side, or None where there is nothing to ask. A skipped row gives ()."""
        passes = {state: self._pass(state) for state in self._reached}
        while passes:
            state = DONE if OPEN not in passes or (DONE in passes and time_to_check()) else OPEN
            if (sides := next(passes[state], None)) is None:
                del passes[state], self._reached[state]
            else:
                yield sides
        self._listing.finish()
        if self._changed_images > 1:
            log.warning("%d image files in all had changed.", self._changed_images)

    def record(self) -> None:
        """Put on record the pairs met so far."""
        self._listing.flush()
        self._listing.complete_before(min(self._reached.values()))

    def earlier_successes(self) -> list[Job]:
        return self._successes.take(self._images, self._setup.image)

    def _has_succeeded(self, side: Input) -> bool:
        history = self._index.history(self._index.entries(self._recipes[side.kind].id, str(side.id)))
        return outcome(history, self._checker, side.text, max_rung=0).status == "usable"

    def _read_earlier_listings(self) -> None:
        """From the earlier listings: the images' digests, which rows look done, and some inputs that succeeded."""
        setup, finished = self._setup, None
        recipes = {kind: recipe.id for kind, recipe in self._recipes.items()}
        for listed in read_earlier(setup.run, recipes, setup.partition):
            finished = finished or FinishedRows(self._row_states, self._index.ended(setup.retry_round))
            finished.learn(listed)
            self._digests.learn(listed.digests)
            self._successes.learn(listed.sample)
            self._listing.note_end(listed.path, listed.last_position)

    def _pass(self, state: int) -> Iterator[tuple[Job | None, ...]]:
        source, subset = self._setup.source, None
        for position, found in pairs_in_state(source, self._row_states, state):
            if found and found.subset != subset:
                subset = found.subset
                if source.files[0][1]:  # a snapshot: no subset comes twice
                    self._images.forget_archives()
            self._reached[state] = position
            self.unchecked_rows -= bool(found) and state == DONE
            yield self._list(position, found, state) if found else ()

    def _list(self, position: int, found: SourcePair, state: int) -> tuple[Job | None, Job | None]:
        (qry, pos), partition = sides_of(found), self._setup.partition
        own_qry = own_pos = True
        if partition.of > 1:
            own_qry, own_pos = partition.owns(qry.address), partition.owns(pos.address)
            if not own_qry and not own_pos:
                return None, None
        qry_side, qry_job = self._side(qry, state) if own_qry else _unopened(qry)
        pos_side, pos_job = self._side(pos, state) if own_pos else _unopened(pos)
        self._listing.add(Pair(position, found.id, found.subset, found.row, qry_side, pos_side), part=state)
        for side, is_own in ((qry_side, own_qry), (pos_side, own_pos)):
            if side.fault and is_own:
                self.source_faults[side.fault.reason] += 1
        # The teacher is not paid for half a pair.
        if (qry_job or pos_job) and self._seems_readable(qry_side) and self._seems_readable(pos_side):
            return self._unless_handed_over(qry_job), self._unless_handed_over(pos_job)
        return None, None

    def _unless_handed_over(self, job: Job | None) -> Job | None:
        return job if job and not self._handed_over.add(job.input_id + self._recipes[job.kind].id) else None

    def _side(self, found: SourceInput, state: int) -> tuple[Input, Job | None]:
        _, text, path, kind, _, fault, _ = found
        if fault:
            return Input(text, kind, path, fault=fault), None
        stamp = image_digest = jpeg = None
        if path:
            try:
                stamp = self._images.stamp(path)
                known_stamp, image_digest = self._digests.get(path)
                if stamp == known_stamp:
                    input_id = found.id(image_digest)
                    if not self._job(found, input_id, image_digest):
                        return Input(text, kind, path, input_id, stamp, image_digest), None
                jpeg, image_digest = self._read(path, stamp, image_digest, state)
            except ImageFault as error:
                return Input(text, kind, path, fault=error.about(path)), None
        input_id = found.id(image_digest)
        job = self._job(found, input_id, image_digest, jpeg and b64encode(jpeg))
        return Input(text, kind, path, input_id, stamp, image_digest), job

    def _seems_readable(self, side: Input) -> bool:
        """False for a side with a fault. Another partition's image is not opened, so it only has to exist."""
        if side.image_path and not (side.id or side.fault):
            try:
                self._images.stamp(side.image_path)
            except ImageFault:
                return False
        return not side.fault

    def _read(self, path: str, stamp: str, known_digest: str | None, state: int) -> tuple[bytes, str]:
        data = self._images.read(path, cursor=state)
        jpeg, image_digest = as_jpeg(data, self._setup.image), digest_bytes(data)
        self._digests.put(path, stamp, image_digest)
        if known_digest not in (None, image_digest):
            self._changed_images += 1
            if self._changed_images == 1:
                log.warning("%s has changed. The inputs of changed images are asked again.", path)
        return jpeg, image_digest

    def _job(
        self, found: SourceInput, input_id: str, image_digest: str | None, jpeg_base64: bytes | None = None
    ) -> Job | None:
        """None for an input that needs nothing."""
        kind, text, shown = found.kind, found.text, found.shown_text
        work = self._work_needed(kind, input_id, text)
        if not (self._scores and self._setup.revision):
            return Job(input_id, kind, text, shown, jpeg_base64, *work) if work else None
        raw_scores = self._scores.of(subject := subject_id(kind, shown, image_digest))
        if work:
            return Job(input_id, kind, text, shown, jpeg_base64, *work, False, subject, raw_scores)
        history = self._index.history(self._index.entries(self._recipes[kind].id, input_id))
        history.paid.clear()
        step = self._setup.revision.next_step(history, raw_scores, self._checker, kind, text)
        return Job(input_id, kind, text, shown, jpeg_base64, 0, history, True, subject, raw_scores) if step else None

    def _work_needed(self, kind: str, input_id: str, text: str) -> tuple[int, History | None] | None:
        """The round to work on and what is stored, or None for an input that is usable or dropped."""
        entries = self._index.entries(self._recipes[kind].id, input_id)
        if not entries:
            return 0, None
        is_noted = noted_usable(entries, self._checker.fingerprint, len(self._checker.schema.units))
        if is_noted and self._index.are_sound(entries):
            return None
        history = self._index.history(entries)
        status = outcome(history, self._checker, text).status
        history.paid.clear()
        if status == "pending":
            return history.latest_round, history
        if status == "dropped" and history.latest_round < self._setup.retry_round:
            return self._setup.retry_round, history
        return None


def _unopened(found: SourceInput) -> tuple[Input, None]:
    """Another partition's side. Its id is known only if it has no image."""
    input_id = None if found.image_path or found.fault else found.id(None)
    return Input(found.text, found.kind, found.image_path, input_id, fault=found.fault), None
