"""Making the rows of every variant from the written pairs. One pass makes them all, which keeps them matched."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path

import pyarrow as pa

from distill.core.errors import UsageError
from distill.core.ids import digest_bytes
from distill.core.records import ROLES, Input
from distill.evidence.schema import Schema
from distill.images.folder import ImageFault, ImageFolder
from distill.runtime.scratch import IdCounter
from distill.shards.variant_folder import arrow_schema
from distill.store.manifest import Manifest
from distill.store.run import ResolvedInput, ResolvedPair
from distill.targets.options import BuildOptions
from distill.targets.organization import Order, arranged, semantic
from distill.targets.readout import span
from distill.targets.thought import ThoughtCleaner
from distill.targets.tokenizer import StudentTokenizer
from distill.targets.variants import Variant, split_variant, targets


class RowMaker:
    def __init__(
        self, manifest: Manifest, schema: Schema, options: BuildOptions, tokenizer: StudentTokenizer | None
    ) -> None:
        """`schema` is the run's own, or one whose labels are among the run's."""
        image_root, asked = manifest.image_root, manifest.unit_schema
        if options.embed_images and image_root is None:
            raise UsageError("An imported run has no images to embed. Give their folder with --images.")
        self._schema = schema
        self._options = options
        self._tokenizer = tokenizer
        self._images = ImageFolder(Path(image_root)) if options.embed_images and image_root else None
        self.arrow_schema = arrow_schema(tokenizer is not None, options.embed_images)
        self._units = unit_indices(asked, schema)
        self._organizations: dict[str, list[Variant]] = {}
        for variant in map(split_variant, options.chosen_variants()):
            self._organizations.setdefault(variant.organization, []).append(variant)
        self._cleaner = None
        if any(split_variant(name).thinks for name in options.chosen_variants()):
            reserved = tokenizer.special_tokens if tokenizer else []
            self._cleaner = ThoughtCleaner(asked.labels, asked.tokens + schema.tokens, reserved)
        self._thought_of = IdCounter()
        self.thoughts = {"inputs": 0, "empty": 0}
        """Of the distinct inputs so far, where a variant has a chain of thought."""

    def batches(self, pairs: Sequence[ResolvedPair]) -> Iterator[tuple[str, pa.RecordBatch]]:
        inputs = [side for pair in pairs for side in pair.inputs]
        shared = {
            "pair_id": pa.array([pair.pair.id for pair in pairs]),
            "dataset_name": pa.array([pair.pair.subset for pair in pairs]),
            **self._by_role("id", [side.input.id for side in inputs]),
            **self._by_role("text", [side.input.text for side in inputs]),
            **self._by_role("image_path", [side.input.image_path for side in inputs]),
            **self._by_role("rung", [side.outcome.rung for side in inputs]),
            **(self._by_role("image", [self._image(side.input) for side in inputs]) if self._images else {}),
        }
        evidence = (side.units for side in inputs)
        spans = [[span(label, units[index]) for label, index in self._units] for units in evidence]
        thoughts = [self._thought(side, self._cleaner) for side in inputs] if self._cleaner else []
        for organization, variants in self._organizations.items():
            kind, readouts = variants[0], [variant.readout for variant in variants]
            orders = self._orders(kind, pairs)
            ordered = list(map(arranged, spans, orders, thoughts if kind.thinks else repeat("")))
            keeps_tokens = kind.has_spans and self._options.trailing_keeps_tokens
            made = targets(ordered, readouts, self._schema, self._tokenizer, keeps_tokens)
            organized = shared | self._by_role("order", orders)
            for readout, column in made.items():
                columns = organized | self._by_role("target", [target.text for target in column])
                if self._tokenizer:
                    columns |= self._by_role("target_ids", [target.ids for target in column])
                    columns |= self._by_role("readout_positions", [target.readout_positions for target in column])
                arrays = [columns[name] for name in self.arrow_schema.names]
                yield f"{organization}-{readout}", pa.record_batch(arrays, schema=self.arrow_schema)

    def _orders(self, variant: Variant, pairs: Sequence[ResolvedPair]) -> list[Order]:
        k = len(self._schema.units)
        if variant.organization == "mixed":
            return [
                self._options.mixed_order(k, resolved.pair.id, side.id)
                for resolved in pairs
                for side in resolved.pair.sides
            ]
        return [semantic(k) if variant.has_spans else ()] * (2 * len(pairs))

    def _thought(self, side: ResolvedInput, cleaner: ThoughtCleaner) -> str:
        thought = cleaner.clean(side.thinking)
        if not self._thought_of.add(str(side.input.id)):
            self.thoughts["inputs"] += 1
            self.thoughts["empty"] += not thought
        return thought

    def _by_role(self, name: str, values: Sequence[object]) -> dict[str, pa.Array]:
        """`values` alternate between qry and pos."""
        kind = self.arrow_schema.field(f"{ROLES[0]}_{name}").type
        return {f"{role}_{name}": pa.array(values[start::2], kind) for start, role in enumerate(ROLES)}

    def _image(self, side: Input) -> dict[str, object] | None:
        if side.image_path is None or self._images is None:
            return None
        try:
            data = self._images.read(side.image_path)
        except ImageFault as error:
            raise UsageError(f"Cannot embed an image ({error.reason}: {error}). If they moved, use --images.") from None
        if side.image_digest not in (None, digest_bytes(data)):
            raise UsageError(f"{side.image_path} has changed since the teacher saw it. Run `distill run` again.")
        return {"bytes": data, "path": None}


def unit_indices(asked: Schema, wanted: Schema) -> list[tuple[str, int]]:
    """For each label of the `wanted` schema, the index of that unit in the evidence that was `asked` for."""
    if missing := [label for label in wanted.labels if label not in asked.labels]:
        raise UsageError(
            f"The schema {wanted.name} needs {', '.join(missing)}, and this run's {asked.name} has only "
            f"{', '.join(asked.labels)}. Ask the teacher with `distill run --schema`."
        )
    return [(label, asked.labels.index(label)) for label in wanted.labels]
