"""Targets from wherever they lie, checked one by one."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from distill.core.errors import UsageError
from distill.core.files import json_lines
from distill.core.records import ROLES, Fault, Reply
from distill.evidence.checker import Checker
from distill.evidence.checks import word_overlap
from distill.evidence.parser import well_formed
from distill.evidence.think_tags import without_thinking
from distill.shards.summary import Counters
from distill.sources.authors import AuthorsRecord, AuthorsSide, kinds_in, read_records
from distill.store.run import Run
from distill.targets.variants import split_variant
from distill.validation.rates import CheckedTarget

_SHORT_WORDS = 4
COLUMNS = ("dataset_name", *(f"{role}_{name}" for role in ROLES for name in ("target", "text", "image_path")))


class TargetChecker:
    """Checks text that should be a target of one variant."""

    def __init__(self, checker: Checker, variant: str, written_tokens: Sequence[str]) -> None:
        self.checker = checker
        self._variant = split_variant(variant)
        self._tokens = written_tokens

    def item(
        self, index: int, subset: str | None, side: str | None, reply: Reply, text: str = "", kind: str = ""
    ) -> CheckedTarget:
        answer = without_thinking(reply.answer)
        formed = well_formed(answer, self._tokens)
        if not self._variant.has_spans:
            return CheckedTarget(
                index, subset, side, formed, self._faults_without_spans(answer.strip(), reply.finish_reason)
            )
        if self._variant.thinks:  # the evidence starts at the last line with the first label
            answer = answer[answer.rfind(f"\n[{self.checker.schema.labels[0]}]") + 1 :]
        if self._variant.readout in ("distributed", "trailing5"):  # their tokens end no unit, and may split a label
            for token in self._tokens:
                answer = answer.replace(token, "")
        verdict = self.checker.whole(Reply(answer, finish_reason=reply.finish_reason), text, kind)
        faults, evidence = verdict.faults, verdict.evidence
        if evidence and self._variant.organization != "mixed" and list(evidence.order) != sorted(evidence.order):
            faults += (Fault("wrong_order", "the units are not in schema order; for Mixed targets, give --variant"),)
        overlap = word_overlap(evidence.units, text) if kind in ("text", "label") and evidence and not faults else None
        return CheckedTarget(index, subset, side, formed, faults, overlap)

    def _faults_without_spans(self, answer: str, finish_reason: str) -> tuple[Fault, ...]:
        """There is no evidence to check, so the form is all."""
        if finish_reason != "stop":
            return self.checker.whole(Reply(answer, finish_reason=finish_reason)).faults
        ending = "".join(self._tokens)
        if not self._variant.thinks:
            return () if "".join(answer.split()) == ending else (Fault("malformed", f"it is not {ending} alone"),)
        if answer.endswith(ending) and sum(map(answer.count, self.checker.schema.tokens)) == 1:
            return ()
        return (Fault("malformed", f"it does not end in {ending} as its only token"),)


def from_authors(path: Path, checker: TargetChecker) -> Iterator[CheckedTarget]:
    for number, record in enumerate(read_records(path, checker.checker.schema.tokens)):
        yield from _of_pair(number, record, checker)


def from_generations(path: Path, field: str, checker: TargetChecker) -> Iterator[CheckedTarget]:
    for index, (line, value) in enumerate(json_lines(path)):
        record = {field: value} if isinstance(value, str) else value
        if not isinstance(record, dict) or field not in record:
            present = f" It has {', '.join(record)}: choose one with --field." if isinstance(record, dict) else ""
            raise UsageError(f"{path}, line {line}, has no field {field!r}.{present}")
        if not isinstance(record[field], str | None):
            raise UsageError(f"{path}, line {line}: {field!r} is not text.")
        reply = Reply(record[field] or "", finish_reason=str(record.get("finish_reason") or "stop"))
        subset, side = record.get("dataset_name") or record.get("subset"), record.get("side")
        yield checker.item(index, str(subset or ""), str(side or ""), reply)


def from_rows(rows: Iterable[Sequence[Any]], checker: TargetChecker) -> Iterator[CheckedTarget]:
    """Each row has the `COLUMNS`."""
    for number, (subset, *values) in enumerate(rows):
        sides = (AuthorsSide(text, image_path, target, "") for target, text, image_path in (values[:3], values[3:]))
        yield from _of_pair(number, AuthorsRecord(subset, tuple(sides)), checker)


def _of_pair(number: int, record: AuthorsRecord, checker: TargetChecker) -> Iterator[CheckedTarget]:
    """Shards and exports do not say which kinds their user has named, so a very short candidate counts as a label."""
    for place, (side, kind) in enumerate(zip(record.sides, kinds_in(record), strict=True)):
        kind = "label" if place and kind == "text" and len(side.text.split()) <= _SHORT_WORDS else kind
        yield checker.item(2 * number + place, record.subset, ROLES[place], Reply(side.target), side.text, kind)


def from_run(run: Run, counters: Counters) -> Iterator[CheckedTarget]:
    """Each input once: well-formed on its first try, usable after repair. `counters` gets every input."""
    for pair in run.pairs():
        for place, side in enumerate(pair.inputs):
            if side.repeated:
                continue
            counters.add_input(side)
            first, index = side.outcome.first_try, 2 * pair.pair.position + place
            formed, is_pending = first.well_formed if first else None, side.outcome.status == "pending"
            if first or not is_pending:
                yield CheckedTarget(index, pair.pair.subset, side.role, formed, side.outcome.faults, None, is_pending)
