"""The chains of thought of a build's `cot` variants: cleaned, and counted for the summary."""

from distill.core.errors import UsageError
from distill.evidence.schema import Schema
from distill.runtime.scratch import IdCounter
from distill.shards.summary import ThoughtCounts
from distill.store.run import ResolvedInput, Run
from distill.targets.thought import ThoughtCleaner
from distill.targets.variants import split_variant


class Thoughts:
    def __init__(self, run: Run, schema: Schema) -> None:
        asked, reserved = run.manifest.unit_schema, run.tokenizer.special_tokens if run.tokenizer else []
        self._folder, self._checker = run.folder, run.manifest.checker(run.spec.checks)
        self._wanted = any(split_variant(name).thinks for name in run.options.chosen_variants())
        self._cleaner = ThoughtCleaner(asked.labels, asked.tokens + schema.tokens, reserved)
        self._inputs, self._empty = IdCounter(), 0

    def of(self, side: ResolvedInput) -> str:
        """Empty if no variant has a chain of thought."""
        if not self._wanted:
            return ""
        # After an edit, the thinking has drafts of what the teacher wrote.
        written = self._checker.attempt(side.outcome.replies, side.input) if side.ruling.edited else None
        units = (*side.units, *(written.evidence.units if written and written.evidence else ()))
        thought = self._cleaner.clean(side.thinking, units)
        if not self._inputs.add(str(side.input.id)):
            self._empty += not thought
        return thought

    def counts(self) -> ThoughtCounts | None:
        if self._inputs and self._empty == len(self._inputs):
            raise UsageError(
                f"The cot variants are made of the teacher's thinking, and {self._folder} has none. "
                "Choose other --variants, or run a teacher that thinks."
            )
        return ThoughtCounts(inputs=len(self._inputs), empty=self._empty) if self._inputs else None
