"""Parser and checks together: whether an attempt gives usable evidence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import regex

from distill.core.ids import digest, digest_bytes
from distill.core.records import Asked, Fault, Reply
from distill.evidence.checks import CHECKS, CheckSettings, Context, Reading
from distill.evidence.parser import Evidence, ParseError, Parser, well_formed
from distill.evidence.schema import Schema
from distill.evidence.think_tags import without_thinking

Attempt = dict[int | None, Reply]  # by unit, or under None the one reply that holds all units

_CHECKING_FOLDERS = ("core", "evidence", "runtime")  # this folder, and all that the layers let it import


@dataclass(frozen=True, slots=True)
class Verdict:
    evidence: Evidence | None
    """Present whenever the attempt parses, even if a check refuses it."""
    faults: tuple[Fault, ...]
    well_formed: bool | None
    """None where the teacher was asked unit by unit."""

    @property
    def usable(self) -> bool:
        return not self.faults


class Checker:
    def __init__(
        self, schema: Schema, settings: CheckSettings, prompts: Sequence[str] = (), always_thinks: bool = False
    ) -> None:
        self.schema = schema
        self._parser = Parser(schema)
        self._context = Context(schema, settings, prompts)
        self._checks = [(name, check) for name, check in CHECKS.items() if name not in settings.skip]
        self._always_thinks = always_thinks
        self._setup = (schema.model_dump(), settings.model_dump(), prompts, always_thinks)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the code or settings that a verdict depends on. A stored verdict is trusted only with it."""
        paths = sorted(path for name in _CHECKING_FOLDERS for path in (Path(__file__).parents[1] / name).rglob("*.py"))
        return digest("checker", [digest_bytes(path.read_bytes()) for path in paths], regex.__version__, self._setup)[
            :12
        ]

    def attempt(self, replies: Attempt, asked: Asked) -> Verdict | None:
        """Check an attempt of either form. None while some of its units are still to be asked."""
        if None in replies:
            return self.whole(replies[None], asked.text, asked.kind)
        if len(replies) < len(self.schema.units):
            return None
        return self.by_unit([replies[unit] for unit in range(len(replies))], asked.text, asked.kind)

    def whole(self, reply: Reply, source_text: str = "", kind: str = "") -> Verdict:
        """Check one reply that should hold all units."""
        answer = without_thinking(reply.answer)
        if self._may_be_thinking(reply) and not self._parser.is_bare(answer):
            answer = ""
        formed = well_formed(answer, self.schema.tokens)
        if fault := _unfinished(reply, answer):
            return Verdict(None, (fault,), formed)
        try:
            evidence = self._parser.parse(answer, bool(reply.thinking))
            return Verdict(evidence, self._faults(evidence, source_text, kind), formed)
        except Exception as error:
            return Verdict(None, (_malformed(error),), formed)

    def by_unit(self, replies: Sequence[Reply], source_text: str = "", kind: str = "") -> Verdict:
        """Check one reply per unit, in schema order."""
        units = []
        try:
            for index, reply in enumerate(replies):
                answer = without_thinking(reply.answer)
                if self._may_be_thinking(reply) and "\n" in answer.strip():
                    answer = ""
                if fault := _unfinished(reply, answer):
                    return Verdict(None, (fault,), None)
                units.append(self._parser.parse_unit(answer, index, bool(reply.thinking)))
            evidence = self._parser.evidence(units, range(len(units)))
            return Verdict(evidence, self._faults(evidence, source_text, kind), None)
        except Exception as error:
            return Verdict(None, (_malformed(error),), None)

    def edited(self, units: Sequence[str], changes: Mapping[int, str], asked: Asked) -> Verdict:
        """Check evidence in which the user has rewritten some units. `units` is empty if no reply has parsed."""
        indices = range(len(self.schema.units))
        if not units and len(changes) < len(indices):
            return Verdict(None, (Fault("malformed", "no reply of the teacher's parses, so give every unit"),), None)
        try:
            texts = [self._parser.parse_unit(changes[at], at) if at in changes else units[at] for at in indices]
            evidence = self._parser.evidence(texts, indices)
            return Verdict(evidence, self._faults(evidence, asked.text, asked.kind), None)
        except Exception as error:
            return Verdict(None, (_malformed(error),), None)

    def _may_be_thinking(self, reply: Reply) -> bool:
        """If the chat template opens the thinking, a reply that ends while still thinking has no think tag at all."""
        return self._always_thinks and not reply.thinking and "</think>" not in reply.answer

    def _faults(self, evidence: Evidence, source_text: str, kind: str) -> tuple[Fault, ...]:
        reading = Reading(evidence.units, source_text, kind)
        return tuple(Fault(name, detail) for name, check in self._checks if (detail := check(reading, self._context)))


def _malformed(error: Exception) -> Fault:
    """Even a bug of ours becomes a fault. Otherwise one stored reply would stop every later run and build."""
    return Fault("malformed", str(error) if isinstance(error, ParseError) else f"checking it failed: {error!r:.200}")


def _unfinished(reply: Reply, answer: str) -> Fault | None:
    if reply.finish_reason == "repetition":
        return Fault("repetition", "the server ended a loop")
    if reply.finish_reason != "stop":
        return Fault("cut_off", f"the finish reason is {reply.finish_reason!r}")
    if not answer or answer.isspace():
        return Fault("no_answer", "the reply holds no answer outside its thinking")
    return None
