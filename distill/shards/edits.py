"""Reading an edits file, and checking it against its run before anything is built."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from distill.core.errors import UsageError, log
from distill.core.files import json_lines
from distill.core.records import ROLES
from distill.store.edits import bound, pairs_with
from distill.store.run import ResolvedInput, ResolvedPair, Run
from distill.store.spec import Edit, Edits

_FORMS = '{"input": ID, "units": {"LABEL": "new text"}} or {"pair": ID, "exclude": true}'


_NAMED_REFUSALS = 50


class Refusal(NamedTuple):
    """Why an input's edits cannot be built."""

    input: str
    pair: str
    lines: str
    place: str
    problem: str


@dataclass
class _EditsFile:
    """Of two lines about one unit or one pair, the later counts."""

    path: Path
    labels: Sequence[str]
    units: dict[str, dict[str, Edit]] = field(default_factory=dict)
    exclude: dict[str, bool] = field(default_factory=dict)
    lines: dict[tuple[str, str], list[int]] = field(default_factory=dict)
    """By ("input", id) or ("pair", id)."""

    def add(self, line: int, record: Any) -> None:
        match {str(key).strip().lower(): value for key, value in record.items()} if isinstance(record, dict) else None:
            case {"input": str(name), "units": dict(units), **rest} if units and rest.keys() <= {"was"}:
                key = "input", name.strip().lower()
                if not isinstance(was := rest.get("was") or {}, dict):
                    raise self.error([line], '"was" must have the form of "units"')
                was = dict(self._unit(line, *unit) for unit in was.items())
                for label, text in (self._unit(line, *unit) for unit in units.items()):
                    self.units.setdefault(key[1], {})[label] = Edit(text=text, was=was.get(label))
            case {"pair": str(name), "exclude": bool(exclude), **rest} if not rest:
                key = "pair", name.strip().lower()
                self.exclude[key[1]] = exclude
            case _:
                raise self.error([line], f"expected {_FORMS}")
        self.lines.setdefault(key, []).append(line)

    def error(self, lines: Sequence[int], problem: str) -> UsageError:
        return UsageError(f"{self.path}, {_named(lines)}: {problem}.")

    def _unit(self, line: int, name: str, text: object) -> tuple[str, str]:
        label = next((label for label in self.labels if label.casefold() == name.strip(" []").casefold()), None)
        if not label:
            raise self.error([line], f"the run has no unit {name[:60]!r}, only {', '.join(self.labels)}")
        if not isinstance(text, str):
            raise self.error([line], f'the new {label} must be a text; to leave the unit empty, give ""')
        return label, text


def with_edits(run: Run, path: Path) -> tuple[Edits, Callable[[Run], list[Refusal]]]:
    """The file's edits, and their check against the run to be built. One that the run has already stays as it is."""
    file, earlier = _EditsFile(path, run.manifest.unit_schema.labels), run.spec.edits
    for line, record in json_lines(path):
        file.add(line, record)
    _require_known(run, file)
    for name, by_label in file.units.items():
        for label, known in earlier.units.get(name, {}).items():
            if by_label.get(label) == Edit(text=known.text):
                by_label[label] = known
    excluded = {pair: earlier.excluded.get(pair) for pair, exclude in file.exclude.items() if exclude}
    return bound(run, Edits(units=file.units, excluded=excluded)), partial(_refusals, file=file)


def _require_known(run: Run, file: _EditsFile) -> None:
    earlier = {*run.spec.edits.units, *run.spec.edits.excluded}
    unknown = {key: lines for key, lines in file.lines.items() if key[1] not in earlier}
    for pair, _ in run.listed():
        for key in (("pair", pair.id), ("input", str(pair.qry.id)), ("input", str(pair.pos.id))):
            unknown.pop(key, None)
    for (what, name), lines in unknown.items():
        more = f", and lacks {len(unknown) - 1:,} more of this file's ids" if len(unknown) > 1 else ""
        raise file.error(lines[:1], f"{run.folder} has no {what} with the id {name[:60]!r}{more}")


def require_none(refusals: Sequence[Refusal], run: Run, path: Path) -> None:
    if not refusals:
        return
    for each in refusals[:_NAMED_REFUSALS] if len(refusals) > 1 else ():
        log.warning("%s (%s): %s.", each.lines.capitalize(), each.place, each.problem)
    first, more = (
        refusals[0],
        f" The edits of {len(refusals) - 1:,} more input(s) are refused too." * (len(refusals) > 1),
    )
    command = shlex.join(["distill", "review", str(run.folder), "--edits", str(path)])
    raise UsageError(f"{path}, {first.lines}: {first.problem}, in {first.place}.{more} To mend them: {command}")


def _refusals(run: Run, file: _EditsFile) -> list[Refusal]:
    pairs, found = pairs_with(run, set(file.units)), dict[str, Refusal]()
    for resolved in run.pairs(pairs) if pairs else ():
        for side in resolved.inputs:
            if (lines := file.lines.get(("input", name := str(side.input.id)))) and (
                problem := _problem(resolved, side)
            ):
                pair, role = resolved.pair, "query" if side.role == ROLES[0] else "candidate"
                place = f"the {role} of {pair.subset[:60]}, row {pair.row}"
                found.setdefault(name, Refusal(name, pair.id, _named(lines), place, problem))
    return sorted(found.values(), key=lambda refusal: file.lines["input", refusal.input])


def _problem(resolved: ResolvedPair, side: ResolvedInput) -> str | None:
    if side.outcome.status == "pending":
        return "the teacher has yet to answer this input, so resume the run first"
    if not side.ruling.edited:  # the build names it
        return None
    role, fault = resolved.dropped or (None, None)  # only here does a token of the student's show
    faults = [fault] if fault and role == side.role and fault != side.ruling.veto else side.outcome.faults
    named = " and as ".join(f"{fault.reason} ({fault.detail})" for fault in faults)
    return f"the edited evidence is refused as {named}" if faults else None


def _named(lines: Sequence[int]) -> str:
    return " and ".join(f"line {line}" for line in lines[-5:])
