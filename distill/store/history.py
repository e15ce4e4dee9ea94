"""All that is stored about one input under one recipe, and which of its replies counts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, Literal

import orjson

from distill.evidence.judge import Judge, Verdict
from distill.evidence.reply import CRASHES_SERVER, Fault, Reply

Attempt = dict[int | None, Reply]  # by unit, or under None the one reply that holds all units


@dataclass(slots=True)
class History:
    attempts: dict[tuple[int, int], Attempt] = field(default_factory=dict)
    """By (round, rung)."""
    gave_up: dict[int, Fault] = field(default_factory=dict)
    """By round."""
    paid: list[dict[str, Any]] = field(default_factory=list)
    """Every reply record, duplicates included."""

    @property
    def latest_round(self) -> int:
        return max((*self.gave_up, *(number for number, _ in self.attempts)), default=0)


@dataclass(frozen=True, slots=True)
class Outcome:
    status: Literal["usable", "dropped", "pending"]
    verdict: Verdict | None = None
    """Of the attempt that counts, or else of the last one."""
    rung: int = 0
    faults: tuple[Fault, ...] = ()
    first_try: Verdict | None = None
    attempt: tuple[int, int] | None = None
    """The (round, rung) that the verdict is on."""


def history_of(records: Iterable[dict[str, Any]]) -> History:
    history = History()
    records = list(records)
    if len(records) > 1:  # of two records with one key, that of the lowest content hash stays
        records.sort(key=lambda record: sha256(orjson.dumps(record.get("reply", record))).digest(), reverse=True)
    for record in records:
        if record["type"] == "gave_up":
            history.gave_up[record["round"]] = Fault(**record["fault"])
        else:
            attempt = history.attempts.setdefault((record["round"], record["rung"]), {})
            attempt[record["unit"]] = Reply(**record["reply"])
            history.paid.append(record)
    return history


def verdict_on(attempt: Attempt, judge: Judge, source_text: str) -> Verdict | None:
    """None while some units are still to be asked."""
    if None in attempt:
        return judge.whole(attempt[None], source_text)
    if len(attempt) < len(judge.schema.units):
        return None
    return judge.by_unit([attempt[unit] for unit in range(len(attempt))], source_text)


def outcome(history: History, judge: Judge, source_text: str, max_rung: int | None = None) -> Outcome:
    """An input's evidence is its first usable attempt in (round, rung) order, under today's parser."""
    first_try = last = key = None
    exhausted = False
    for number, rung, verdict in _verdicts(history, judge, source_text):
        if max_rung is not None and rung >= max_rung:
            exhausted = True
            if rung > max_rung:
                continue
        first_try = verdict if rung == 0 else first_try
        if verdict.usable:
            return Outcome("usable", verdict, rung, (), first_try, (number, rung))
        last, key = verdict, (number, rung)
    gave_up = history.gave_up.get(history.latest_round)
    ran_out = gave_up and gave_up.reason != CRASHES_SERVER
    if last and key and (exhausted or (ran_out and key[0] == history.latest_round)):
        return Outcome("dropped", last, 0, last.faults, first_try, key)
    if gave_up:
        return Outcome("dropped", last, 0, (gave_up,), first_try, key)
    return Outcome("pending", last, 0, (), first_try, key)


def _verdicts(history: History, judge: Judge, source_text: str) -> Iterator[tuple[int, int, Verdict]]:
    for number, rung in sorted(history.attempts):
        if verdict := verdict_on(history.attempts[number, rung], judge, source_text):
            yield number, rung, verdict
