"""What labels are about: a teacher's own units, before any edit and any `--min-support`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from distill.core.ids import digest
from distill.core.records import Input
from distill.sources.texts import shown_text
from distill.store.run import ResolvedInput, ResolvedPair, Run
from distill.store.spec import Edits


def input_key(side: Input) -> str:
    """By path, since an import knows no digests."""
    return digest("labelled input", side.kind, shown_text(side.text, side.kind), side.image_path)


def teachers_own(run: Run) -> Run:
    """The attempts that the run chooses, without what the user has edited or filtered."""
    return run.with_spec(edits=Edits(), support=None, options=run.options.model_copy(update={"min_support": 0}))


@dataclass(frozen=True)
class Population:
    """The evidence of a run, in all its units or in those of a projection."""

    run: Run
    units: Sequence[str]

    @classmethod
    def of(cls, run: Run) -> "Population":
        return cls(run, run.manifest.unit_schema.labels)

    def resolved(self, having: Callable[[Input], bool] | None = None) -> Iterator[ResolvedPair]:
        """With `having`, only the pairs with such an input, which is much quicker."""
        only = {pair.id for pair, _ in self.run.listed() if any(map(having, pair.sides))} if having else None
        return teachers_own(self.run).pairs(only)

    def claims(self, side: ResolvedInput) -> dict[str, str]:
        """By unit, those that are not empty. An input without usable evidence has none."""
        if side.outcome.status != "usable" and not (self.run.manifest.keep_unusable and side.units):
            return {}
        units = zip(self.run.manifest.unit_schema.labels, side.units, strict=True)
        return {unit: claim for unit, claim in units if claim and unit in self.units}
