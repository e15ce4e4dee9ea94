"""The feeder: a process that reads the source, checks its images, lists the pairs, and hands over what is to be asked.

It runs apart from the requests, so that no image is decoded on their event loop or under their GIL.

A resumed run makes two passes, which between them meet each pair once and treat it alike. One is over the pairs that
look open, and keeps the teacher fed. The other checks those that look done, in the time that is left.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pybase64 import b64encode

from distill.annotate.control_inputs import EarlierSuccesses
from distill.annotate.guess import DONE, OPEN, Guess
from distill.annotate.job import Job
from distill.hashing import digest_bytes
from distill.scratch import Tally
from distill.sources.images import ImageFault, ImageFolder
from distill.sources.pairs import Sample, SourcePair, marked_pairs
from distill.sources.pixels import ImageSettings, as_jpeg
from distill.sources.sides import SourceSide, sides_of
from distill.sources.source import Source
from distill.store.history import History, outcome
from distill.store.listing import DigestCache, ListingWriter, Pair, Side, all_records
from distill.store.lock import Partition
from distill.store.manifest import Manifest
from distill.store.replies import ReplyIndex, noted_usable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Order:
    """All that the feeder is told."""

    run: Path
    manifest: Manifest
    source: Source
    sample: Sample
    image: ImageSettings
    partition: Partition
    retry_round: int
    """Inputs that were dropped before this round get it. 0 retries none."""


class Feeder:
    def __init__(self, order: Order, index: ReplyIndex) -> None:
        self._order = order
        self._index = index
        self._recipes = order.manifest.recipes
        self._judge = order.manifest.judge()
        self._images = ImageFolder(order.source.image_root)
        self._digests = DigestCache()
        self._handed_over = Tally()
        self._changed_images = 0
        self._listing = ListingWriter(order.run, order.manifest.selection, order.partition.label)
        self._marks = order.sample.marks(order.source)
        self._successes = EarlierSuccesses(self._has_succeeded)
        self._recall()
        self._reached = {OPEN: 0, DONE: 0}  # the position of each pass that has not ended

    def jobs(self, time_to_check: Callable[[], bool]) -> Iterator[tuple[Job | None, ...]]:
        """For each side of a pair: a job, or None where there is nothing to ask. A row passed over has no sides."""
        passes = {mark: self._pass(mark) for mark in self._reached}
        while passes:
            mark = DONE if OPEN not in passes or (DONE in passes and time_to_check()) else OPEN
            if (sides := next(passes[mark], None)) is None:
                del passes[mark], self._reached[mark]
            else:
                yield sides
        self._listing.finish()
        if self._changed_images > 1:
            log.warning("%d image files in all had changed.", self._changed_images)

    def record(self) -> None:
        """Put on record the pairs met so far."""
        self._listing.flush()
        self._listing.whole_before(min(self._reached.values()))

    def earlier_successes(self) -> list[Job]:
        return self._successes.take(self._images, self._order.image)

    def _has_succeeded(self, kind: str, input_id: str, text: str) -> bool:
        history = self._index.history(self._index.entries(self._recipes[kind].id, input_id))
        return outcome(history, self._judge, text, max_rung=0).status == "usable"

    def _recall(self) -> None:
        """From the earlier listings: the images' digests, which rows look done, and some inputs that succeeded."""
        order, guess = self._order, None
        for path, records in all_records(order.run):
            guess = guess or Guess(self._marks, self._recipes, order.partition, self._index.ended(order.retry_round))
            guess.learn(records)
            self._digests.learn(records)
            self._successes.learn(records)
            self._listing.note_end(path, records[-1]["position"])

    def _pass(self, mark: int) -> Iterator[tuple[Job | None, ...]]:
        source, subset = self._order.source, None
        for position, found in marked_pairs(source, self._marks, mark):
            if found and found.subset != subset:
                subset = found.subset
                if source.files[0][1]:  # a snapshot: no subset comes twice
                    self._images.forget_archives()
            self._reached[mark] = position
            yield self._list(position, found, mark) if found else ()

    def _list(self, position: int, found: SourcePair, mark: int) -> tuple[Job | None, Job | None]:
        (qry, pos), partition = sides_of(found), self._order.partition
        own_qry = own_pos = True
        if partition.of > 1:
            own_qry, own_pos = partition.owns(qry.address), partition.owns(pos.address)
            if not own_qry and not own_pos:
                return None, None
        qry_side, qry_job = self._side(qry, mark) if own_qry else _unopened(qry)
        pos_side, pos_job = self._side(pos, mark) if own_pos else _unopened(pos)
        self._listing.add(Pair(position, found.id, found.subset, found.row, qry_side, pos_side), part=mark)
        # The teacher is not paid for half a pair.
        if (qry_job or pos_job) and self._may_be_sound(qry_side) and self._may_be_sound(pos_side):
            return self._once(qry_job), self._once(pos_job)
        return None, None

    def _once(self, job: Job | None) -> Job | None:
        return job if job and not self._handed_over.add(job.input_id + self._recipes[job.kind].id) else None

    def _side(self, found: SourceSide, mark: int) -> tuple[Side, Job | None]:
        _, text, path, kind, shown, fault, _ = found
        if fault:
            return Side(text, kind, path, fault=fault), None
        stamp = image_digest = jpeg = None
        if path:
            try:
                stamp = self._images.stamp(path)
                known_stamp, image_digest = self._digests.get(path)
                if stamp == known_stamp:
                    input_id = found.id(image_digest)
                    if not self._work(kind, input_id, text):
                        return Side(text, kind, path, input_id, stamp, image_digest), None
                jpeg, image_digest = self._read(path, stamp, image_digest, mark)
            except ImageFault as error:
                return Side(text, kind, path, fault=error.about(path)), None
        input_id = found.id(image_digest)
        work = self._work(kind, input_id, text)
        job = Job(input_id, kind, text, shown, jpeg and b64encode(jpeg), *work) if work else None
        return Side(text, kind, path, input_id, stamp, image_digest), job

    def _may_be_sound(self, side: Side) -> bool:
        """Of another partition's image, only that it is there can be known without opening it."""
        if side.image_path and not (side.id or side.fault):
            try:
                self._images.stamp(side.image_path)
            except ImageFault:
                return False
        return not side.fault

    def _read(self, path: str, stamp: str, known_digest: str | None, mark: int) -> tuple[bytes, str]:
        data = self._images.read(path, cursor=mark)
        jpeg, image_digest = as_jpeg(data, self._order.image), digest_bytes(data)
        self._digests.put(path, stamp, image_digest)
        if known_digest not in (None, image_digest):
            self._changed_images += 1
            if self._changed_images == 1:
                log.warning("%s has changed. The inputs of changed images are asked again.", path)
        return jpeg, image_digest

    def _work(self, kind: str, input_id: str, text: str) -> tuple[int, History | None] | None:
        """The round to work on and what is stored, or None for an input that needs nothing."""
        entries = self._index.entries(self._recipes[kind].id, input_id)
        if not entries:
            return 0, None
        if noted_usable(entries, self._judge.fingerprint, len(self._judge.schema.units)):
            return None
        history = self._index.history(entries)
        status = outcome(history, self._judge, text).status
        history.paid.clear()
        if status == "pending":
            return history.latest_round, history
        if status == "dropped" and history.latest_round < self._order.retry_round:
            return self._order.retry_round, history
        return None


def _unopened(found: SourceSide) -> tuple[Side, None]:
    """Another partition's side. Its id is known only if it has no image."""
    input_id = None if found.image_path or found.fault else found.id(None)
    return Side(found.text, found.kind, found.image_path, input_id, fault=found.fault), None
