"""All that is stored about one input. `outcome` finds its first usable attempt, which `vetoes.py` may overrule."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Literal, NamedTuple

import orjson

from distill.core.records import BEYOND_REPAIR, Asked, Fault, Reply
from distill.evidence.checker import Attempt, Checker, Verdict
from distill.store.journal import decode

StoredLines = list[tuple[bytes, bool]]  # each record, and whether it may give evidence
SENT_SAMPLING = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "repetition_penalty",
    "presence_penalty",
    "max_tokens",
    "thinking_token_budget",
)


class PaidReply(NamedTuple):
    """A stored reply, as far as a count of costs needs it."""

    rung: int
    unit: int | None
    reply: Reply
    stored_bytes: int
    sampling: tuple[float | None, ...]
    """The value that was sent for each of `SENT_SAMPLING`."""
    not_sent: tuple[str, ...] = ()
    """The sampling settings that the server did not take."""


@dataclass(slots=True)
class History:
    attempts: dict[tuple[int, int], Attempt] = field(default_factory=dict)
    """By (round, rung)."""
    gave_up: dict[int, Fault] = field(default_factory=dict)
    """By round."""
    paid: list[PaidReply] = field(default_factory=list)
    """Every reply, including a second one under the same key."""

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
    replies: Attempt = field(default_factory=dict)
    """The replies that the verdict is on. Where single units were revised, they come from several attempts."""

    @property
    def units(self) -> tuple[str, ...]:
        """Empty where no reply parses."""
        return self.verdict.evidence.units if self.verdict and self.verdict.evidence else ()


def history_of(lines: StoredLines) -> History:
    history = History()
    records = [(record, len(line), counts) for line, counts in lines if (record := decode(line))]
    if len(records) > 1:  # of two records with one key, the one with the lower content hash counts
        records.sort(key=lambda found: sha256(orjson.dumps(found[0].get("reply", found[0]))).digest(), reverse=True)
    for record, size, counts in records:
        if record["type"] == "gave_up":
            history.gave_up[record["round"]] = Fault(**record["fault"])
        else:
            rung, unit, reply = record["rung"], record["unit"], Reply(**record["reply"])
            sent = record["sent"]
            sampling = tuple(map(sent.get("settings", sent).get, SENT_SAMPLING))
            history.paid.append(PaidReply(rung, unit, reply, size, sampling, tuple(sent.get("not_sent", ()))))
            if counts:
                history.attempts.setdefault((record["round"], rung), {})[unit] = reply
    return history


def outcome(history: History, checker: Checker, asked: Asked, max_rung: int | None = None) -> Outcome:
    """An input's evidence is its first usable attempt in (round, rung) order, under today's parser."""
    first_try = last = key = None
    exhausted = False
    for number, rung, verdict in _verdicts(history, checker, asked):
        if max_rung is not None and rung >= max_rung:
            exhausted = True
            if rung > max_rung:
                continue
        first_try = verdict if rung == 0 else first_try
        if verdict.usable:
            return Outcome("usable", verdict, rung, (), first_try, (number, rung), history.attempts[number, rung])
        last, key = verdict, (number, rung)
    gave_up = history.gave_up.get(history.latest_round)
    replies = history.attempts[key] if key else {}
    ran_out = gave_up and gave_up.reason not in BEYOND_REPAIR
    if last and key and (exhausted or (ran_out and key[0] == history.latest_round)):
        return Outcome("dropped", last, 0, last.faults, first_try, key, replies)
    if gave_up:
        return Outcome("dropped", last, 0, (gave_up,), first_try, key, replies)
    return Outcome("pending", last, 0, (), first_try, key, replies)


def _verdicts(history: History, checker: Checker, asked: Asked) -> Iterator[tuple[int, int, Verdict]]:
    for number, rung in sorted(history.attempts):
        if verdict := checker.attempt(history.attempts[number, rung], asked):
            yield number, rung, verdict
