"""Reading a file of labels. All of it is checked against the runs before any is stored."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from distill.core.errors import UsageError
from distill.core.files import json_lines
from distill.core.tables import one_line
from distill.labels.population import Population
from distill.labels.store import Label, read_labels
from distill.sources.tables.values import plain_name
from distill.store.scores import subject_of

_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_CANNOT_TELL = ("none", "null", "cannot_tell")
_LONGEST_NAME = 100


class _Line(NamedTuple):
    number: int
    item: str
    input: str
    claim: str
    label: bool | None
    by: str


def label_value(fields: dict[str, Any]) -> bool | None:
    """None for "cannot tell". Raises ValueError."""
    word = plain_name(str(fields.get("label", ""))).removesuffix(".0")
    if word not in (*_WORDS, *_CANNOT_TELL):
        raise ValueError('"label" must be true, false, or null for "cannot tell"')
    return _WORDS.get(word)


def labels_for(path: Path, populations: Sequence[Population]) -> list[list[Label]]:
    """For each run, the labels of its own units."""
    lines = [_line(path, number, record) for number, record in json_lines(path)]
    if not lines:
        raise UsageError(f"{path} holds no labels.")
    found, unknown = [], {line.number: line for line in lines}
    for population in populations:
        drawn = {unit.item: unit for sample in read_labels(population.run.folder).samples for unit in sample.drawn}
        picked = _picked(population, {line.input for line in lines if not line.item})
        found.append(labels := list[Label]())
        for line in lines:
            if unit := drawn.get(line.item):
                if line.claim and line.claim.split() != unit.claim.split():
                    raise UsageError(f"{path}, line {line.number}: its claim is not that of its item on the sheet.")
                labels.append(Label(subject=unit.subject, claim=unit.claim, label=line.label, by=line.by))
            elif not line.item and (subject := picked.get((line.input, line.claim))):
                labels.append(Label(subject=subject, claim=line.claim, label=line.label, by=line.by, picked=True))
            else:
                continue
            unknown.pop(line.number, None)
    for line in unknown.values():
        folders = " or ".join(str(population.run.folder) for population in populations)
        problem = f"the item {line.item[:60]!r} is on no sheet of {folders}. Name all the runs of its sheet"
        problem = problem if line.item else f"{folders} has no input {line.input[:60]!r} with this claim"
        more = f". {len(unknown) - 1:,} more line(s) are unknown too" if len(unknown) > 1 else ""
        raise UsageError(f"{path}, line {line.number}: {problem}{more}. No label was stored.")
    return found


def _line(path: Path, number: int, record: object) -> _Line:
    try:
        if not isinstance(record, dict):
            raise ValueError('expected a line of the sheet, with "label" and "by" added')
        fields = {plain_name(name): value for name, value in record.items()}
        item, name, claim, by = (str(fields.get(key) or "").strip() for key in ("item", "input", "claim", "by"))
        if not (item or (name and claim)):
            raise ValueError('it needs the "item" of a sheet, or else an "input" and a "claim"')
        label = label_value(fields)
        if not 0 < len(by) <= _LONGEST_NAME:
            raise ValueError(f'"by" must say who or what gave the label, in at most {_LONGEST_NAME} characters')
    except ValueError as error:
        raise UsageError(f"{path}, line {number}: {error}.") from None
    by = " ".join(one_line(by).split())
    return _Line(number, item.lower(), name.lower(), claim, label, by)


def _picked(population: Population, inputs: set[str]) -> dict[tuple[str, str], str]:
    """By input id and claim, the subject."""
    pairs = population.resolved(lambda side: side.id in inputs) if inputs else ()
    return {
        (str(side.input.id), claim): subject_of(side.input)
        for resolved in pairs
        for side in resolved.inputs
        for claim in population.claims(side).values()
    }
