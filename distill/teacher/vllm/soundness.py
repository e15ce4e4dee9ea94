"""Telling a bad server from bad inputs.

A failed attempt raises a doubt about its server. A usable reply to a later request clears it. Where none comes, the
server is sent controls: inputs that succeeded before. If those fail too, it is set aside and its failures do not count.
"""

import asyncio
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import monotonic

from distill.core.records import AttemptKey
from distill.teacher.interface import Answer, Doubt, Ledger, Symptom, Trial
from distill.teacher.vllm.controls import Controls
from distill.teacher.vllm.endpoint import Endpoint
from distill.teacher.vllm.faults import FaultSettings
from distill.teacher.vllm.http import Rejected, ServerFault
from distill.teacher.vllm.slots import Slots
from distill.teacher.vllm.symptoms import diagnosis, worst_symptom

_TICK_S = 0.05
_LONG_STREAK = 16  # failed attempts in a row
_MOST_CONTROLS = 64
_CHANCE = 1e-6  # that a sound server fails all its controls


@dataclass(eq=False)
class _ServerRecord:
    """How one server has fared with inputs that have an image, or with those that have none."""

    server: Endpoint
    has_image: bool
    doubts: list[Doubt] = field(default_factory=list)
    streak: int = 0
    excused: bool = False
    """Controls have passed during this streak, so it is the inputs'."""
    successes: int = 0
    failures: int = 0
    """Those that a success has followed. A broken subset counts as `_MOST_CONTROLS` at most."""

    @property
    def convincing_failures(self) -> int:
        """How many controls must fail in a row. A weak teacher fails many of them by chance."""
        passing = (self.successes + 1) / (self.successes + self.failures + 4)
        return math.ceil(math.log(_CHANCE) / math.log1p(-passing))

    @property
    def is_suspect(self) -> bool:
        return bool(self.doubts) and self.streak >= _LONG_STREAK and not self.excused


class Soundness:
    def __init__(self, servers: Sequence[Endpoint], slots: Slots, faults: FaultSettings, ledger: Ledger) -> None:
        self._slots = slots
        self._faults = faults
        self._distrust = ledger.distrust
        self._records = {(server, image): _ServerRecord(server, image) for server in servers for image in (False, True)}
        self._proven = {image: deque[Trial](maxlen=faults.control_inputs) for image in (False, True)}
        self._stock: dict[bool, Trial] = {}

    def learn(self, trial: Trial, proven: bool) -> None:
        if proven:
            self._proven[trial.has_image].append(trial)
        else:
            self._stock[trial.has_image] = trial

    def succeeded(self, trial: Trial, answers: Sequence[Answer]) -> None:
        self.learn(trial, proven=True)
        for answer in answers:
            record = self._records[answer.server, trial.has_image]
            record.failures += min(record.streak, _MOST_CONTROLS)
            record.streak, record.excused, record.successes = 0, False, record.successes + 1
            if record.doubts:  # a garbled reply is too grave for this, since a server may garble only some
                earlier = (doubt for doubt in record.doubts if doubt.raised_at < answer.sent_at)
                self._end(record, [doubt for doubt in earlier if doubt.symptom is not Symptom.GARBLED], True)

    def failed(self, attempt: AttemptKey, has_image: bool, answers: Sequence[Answer]) -> list[Doubt]:
        doubts = []
        for server in dict.fromkeys(answer.server for answer in answers) if self._faults.control_inputs else ():
            server_answers = [answer for answer in answers if answer.server is server]
            symptom, _ = worst_symptom([answer.reply for answer in server_answers])
            doubt = Doubt(attempt, min(answer.sent_at for answer in server_answers), symptom, self._distrust)
            doubts.append(self._raise(self._records[server, has_image], doubt))
        return doubts

    async def answers_others(self, server: Endpoint, has_image: bool) -> bool:
        """Whether it answers a real request from now on. A small probe can pass where no real request does."""
        doubt = Doubt(None, monotonic(), Symptom.NO_REPLY, self._distrust)
        record = self._records[server, has_image]
        return not self._faults.control_inputs or await self._raise(record, doubt).stands(decisive=True)

    async def watch(self) -> None:
        async with asyncio.TaskGroup() as group:
            for record in self._records.values():
                group.create_task(self._watch(record))

    def close(self) -> None:
        for record in self._records.values():
            for doubt in record.doubts:  # the next run would drop its input on the strength of it
                doubt.urgent |= doubt.awaited_at < math.inf
            self._end(record, record.doubts, None, "the run ended before the server could be examined")

    def _raise(self, record: _ServerRecord, doubt: Doubt) -> Doubt:
        record.streak += 1
        record.doubts.append(doubt)
        is_grave = doubt.symptom in (Symptom.GARBLED, Symptom.SPACES_LOST)
        doubt.urgent = is_grave or record.is_suspect or record.server.is_set_aside
        self._end(record, [] if record.server.up else [doubt], None, record.server.cause)
        return doubt

    def _end(self, record: _ServerRecord, doubts: Sequence[Doubt], sound: bool | None, reason: str = "") -> None:
        server, ended = record.server, set(doubts)
        for doubt in record.doubts:
            if doubt in ended and server.is_set_aside:
                doubt.end(False, server.cause)
            elif doubt in ended:  # what a server does after a restart says nothing of what it did before
                doubt.end(None if sound and server.fell_at > doubt.sent_at else sound, reason or server.cause)
        record.doubts = [doubt for doubt in record.doubts if doubt not in ended]
        server.paused = any(self._records[server, image].is_suspect for image in (False, True))
        self._slots.hand_out()

    async def _watch(self, record: _ServerRecord) -> None:
        while True:
            await asyncio.sleep(_TICK_S)
            if record.doubts and not record.server.up:
                self._end(record, record.doubts, None)
            elif record.doubts and self._needs_controls(record):
                await self._examine(record, list(record.doubts))

    def _needs_controls(self, record: _ServerRecord) -> bool:
        """They cost GPU time, so they are sent only where the run's own requests will not tell soon."""
        awaited_s = monotonic() - min(doubt.awaited_at for doubt in record.doubts)
        waits_in_vain = awaited_s > (self._faults.stall_s if record.server.in_flight else 0)
        keeps_failing = min(record.streak, len(record.doubts)) >= _LONG_STREAK
        return waits_in_vain or keeps_failing or any(doubt.urgent for doubt in record.doubts)

    async def _examine(self, record: _ServerRecord, doubts: list[Doubt]) -> None:
        server, successes = record.server, record.successes
        garbled = [doubt for doubt in doubts if doubt.symptom is Symptom.GARBLED]
        has_symptoms = any(doubt.symptom for doubt in doubts)
        proven = list(self._proven[record.has_image] or (() if has_symptoms else self._proven[not record.has_image]))
        if not proven and not has_symptoms:  # nothing tells a bad server from a weak teacher
            if not self._another_will_tell(server):
                record.excused = True
                self._end(record, doubts, True)
            return
        needed = record.convincing_failures if proven and record.convincing_failures <= _MOST_CONTROLS else 0
        try:
            trials = proven[::-1] or [self._stock[record.has_image]]
            controls = await Controls(server, self._slots, self._faults).ask(trials, bool(garbled), needed)
        except Rejected as fault:
            server.set_aside(f"it refuses even inputs that are known to be good: {fault}")
            return
        except ServerFault as fault:  # an outage, so no failed request counts against its input
            server.turned_away(str(fault))
            self._end(record, doubts, None)
            return
        ill = [control for control in controls if control.symptom and not control.passed]
        all_failed = needed and not any(control.passed for control in controls) and record.successes == successes
        if 2 * len(ill) >= len(controls) or all_failed:
            worst = (ill or controls)[0]
            server.set_aside(diagnosis(worst.symptom, worst.reply))
        else:
            record.excused = True
            self._end(
                record,
                garbled,
                all(control.symptom is not Symptom.GARBLED for control in ill),
                "the server garbled a control input too",
            )
            self._end(record, doubts, True)

    def _another_will_tell(self, server: Endpoint) -> bool:
        """Nonsense comes fast, and the first usable reply of another server may still be on its way."""
        heard = {record.server for record in self._records.values() if record.streak or record.successes}
        others = {record.server for record in self._records.values()} - heard - {server}
        return any(other.silent_since is None and (other.in_flight or not other.up) for other in others)
