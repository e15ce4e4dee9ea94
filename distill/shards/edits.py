"""Reading an edits file, and checking it against its run before anything is built."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from distill.core.errors import UsageError
from distill.core.files import json_lines
from distill.store.manifest import Edits
from distill.store.run import Run

_FORMS = '{"input": ID, "units": {"LABEL": "new text"}} or {"pair": ID, "exclude": true}'


@dataclass
class _EditsFile:
    """Of two lines about one unit or one pair, the later counts."""

    path: Path
    labels: Sequence[str]
    units: dict[str, dict[str, str]] = field(default_factory=dict)
    exclude: dict[str, bool] = field(default_factory=dict)
    lines: dict[tuple[str, str], list[int]] = field(default_factory=dict)
    """By ("input", id) or ("pair", id)."""

    def add(self, line: int, record: Any) -> None:
        match {str(key).strip().lower(): value for key, value in record.items()} if isinstance(record, dict) else None:
            case {"input": str(name), "units": dict(units), **rest} if units and not rest:
                key = "input", name.strip().lower()
                self.units.setdefault(key[1], {}).update(self._unit(line, *unit) for unit in units.items())
            case {"pair": str(name), "exclude": bool(exclude), **rest} if not rest:
                key = "pair", name.strip().lower()
                self.exclude[key[1]] = exclude
            case _:
                raise self.error([line], f"expected {_FORMS}")
        self.lines.setdefault(key, []).append(line)

    def error(self, lines: Sequence[int], problem: str) -> UsageError:
        return UsageError(f"{self.path}, {' and '.join(f'line {line}' for line in lines[-5:])}: {problem}.")

    def _unit(self, line: int, name: str, text: object) -> tuple[str, str]:
        label = next((label for label in self.labels if label.casefold() == name.strip(" []").casefold()), None)
        if not label:
            raise self.error([line], f"the run has no unit {name[:60]!r}, only {', '.join(self.labels)}")
        if not isinstance(text, str):
            raise self.error([line], f'the new {label} must be a text; to leave the unit empty, give ""')
        return label, text


def with_edits(run: Run, path: Path) -> Run:
    """The file's edits take the place of the run's earlier ones."""
    file = _EditsFile(path, run.manifest.unit_schema.labels)
    for line, record in json_lines(path):
        file.add(line, record)
    edits = Edits(units=file.units, excluded=tuple(pair for pair, exclude in file.exclude.items() if exclude))
    run = replace(run, manifest=run.manifest.model_copy(update={"edits": edits}))
    _require_usable(run, file, _pairs_with_edited_inputs(run, file))
    return run


def _pairs_with_edited_inputs(run: Run, file: _EditsFile) -> set[str]:
    """Raises for an id that the run lacks."""
    unknown, pairs = dict(file.lines), set()
    for pair, _ in run.listed():
        unknown.pop(("pair", pair.id), None)
        for side in pair.sides:
            if side.id in file.units:
                unknown.pop(("input", side.id), None)
                pairs.add(pair.id)
    for (what, name), lines in unknown.items():
        more = f", and lacks {len(unknown) - 1:,} more of this file's ids" if len(unknown) > 1 else ""
        raise file.error(lines[:1], f"{run.folder} has no {what} with the id {name[:60]!r}{more}")
    return pairs


def _require_usable(run: Run, file: _EditsFile, pairs: set[str]) -> None:
    for resolved in run.pairs(pairs) if pairs else ():
        for side in resolved.inputs:
            if not (lines := file.lines.get(("input", str(side.input.id)))):
                continue
            if side.outcome.status == "pending":
                raise file.error(lines, "the teacher has yet to answer this input, so resume the run first")
            role, fault = resolved.dropped or (None, None)  # only here does a token of the student's show
            faults = [fault] if fault and role == side.role and fault != side.ruling.veto else side.outcome.faults
            for fault in faults:
                raise file.error(lines, f"the edited evidence is refused as {fault.reason} ({fault.detail})")
