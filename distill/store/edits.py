"""Tying edits to what the user saw: a unit's edit to the text that it replaces, an exclusion to what its pair holds."""

from collections.abc import Iterator

from distill.store.run import Run
from distill.store.spec import NO_EVIDENCE, Edit, Edits
from distill.store.vetoes import contents_of


def bound(run: Run, edits: Edits | None = None) -> Edits:
    """The edits, by default the run's own. One that does not say what it is for gets what the run shows now."""
    edits = run.spec.edits if edits is None else edits
    loose = {name for name, by_label in edits.units.items() if any(edit.was is None for edit in by_label.values())}
    units, excluded = dict(edits.units), dict(edits.excluded)
    for name, shown in _shown(run, loose) if loose else ():
        units[name] = {
            label: Edit(text=edit.text, was=shown.get(label, NO_EVIDENCE)) if edit.was is None else edit
            for label, edit in units[name].items()
        }
    if None in excluded.values():
        found = contents_of(pair for pair, _ in run.listed())
        excluded |= {pair: content for pair, content in found if pair in excluded and not excluded[pair]}
    return Edits(units=units, excluded=excluded)


def pairs_with(run: Run, inputs: set[str]) -> set[str]:
    return {pair.id for pair, _ in run.listed() if pair.qry.id in inputs or pair.pos.id in inputs}


def _shown(run: Run, inputs: set[str]) -> Iterator[tuple[str, dict[str, str]]]:
    for resolved in run.with_spec(edits=Edits()).pairs(pairs_with(run, inputs)):
        for side in (side for side in resolved.inputs if side.input.id in inputs):
            yield str(side.input.id), dict(zip(run.manifest.unit_schema.labels, side.units, strict=False))
