"""Usable pairs into one Arrow batch for each variant. All are made in one pass, which keeps them matched."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from distill.errors import UsageError
from distill.evidence.schema import Schema
from distill.hashing import digest_bytes
from distill.shards.layout import arrow_schema
from distill.shards.options import BuildOptions
from distill.sources.images import ImageFault, ImageFolder
from distill.store.listing import ROLES, Side
from distill.store.resolve import ResolvedPair
from distill.targets.organization import Order, mixed, semantic
from distill.targets.readout import span
from distill.targets.tokenizer import StudentTokenizer
from distill.targets.variants import ORGANIZATIONS, split_variant, targets


class RowMaker:
    def __init__(
        self, schema: Schema, options: BuildOptions, tokenizer: StudentTokenizer | None, image_root: str | None
    ) -> None:
        if options.embed_images and image_root is None:
            raise UsageError("An imported run has no images to embed. Give their folder with --images.")
        self._schema = schema
        self._options = options
        self._tokenizer = tokenizer
        self._images = ImageFolder(Path(image_root)) if options.embed_images and image_root else None
        self.arrow_schema = arrow_schema(tokenizer is not None, options.embed_images)
        chosen = [split_variant(variant) for variant in options._chosen()]
        self._readouts = {name: [readout for each, readout in chosen if each == name] for name in ORGANIZATIONS}

    def batches(self, pairs: Sequence[ResolvedPair]) -> Iterator[tuple[str, pa.RecordBatch]]:
        inputs = [each for pair in pairs for each in pair.inputs]
        shared = {
            "pair_id": pa.array([pair.pair.id for pair in pairs]),
            "dataset_name": pa.array([pair.pair.subset for pair in pairs]),
            **self._by_role("id", [each.side.id for each in inputs]),
            **self._by_role("text", [each.side.text for each in inputs]),
            **self._by_role("image_path", [each.side.image_path for each in inputs]),
            **self._by_role("rung", [each.outcome.rung for each in inputs]),
            **(self._by_role("image", [self._image(each.side) for each in inputs]) if self._images else {}),
        }
        spans = [list(map(span, self._schema.labels, each.units)) for each in inputs]
        for organization, readouts in self._readouts.items():
            if not readouts:
                continue
            orders = self._orders(organization, pairs)
            ordered = [[own[index] for index in order] for own, order in zip(spans, orders, strict=True)]
            made = targets(ordered, readouts, self._schema, self._tokenizer, self._options.trailing_keeps_tokens)
            organized = shared | self._by_role("order", orders)
            for readout, column in made.items():
                columns = organized | self._by_role("target", [target.text for target in column])
                if self._tokenizer:
                    columns |= self._by_role("target_ids", [target.ids for target in column])
                    columns |= self._by_role("readout_positions", [target.readout_positions for target in column])
                arrays = [columns[name] for name in self.arrow_schema.names]
                yield f"{organization}-{readout}", pa.record_batch(arrays, schema=self.arrow_schema)

    def _orders(self, organization: str, pairs: Sequence[ResolvedPair]) -> list[Order]:
        k, options = len(self._schema.units), self._options
        if organization == "semantic":
            return [semantic(k)] * (2 * len(pairs))
        keys = (pair.pair.id if options.share_order else str(side.id) for pair in pairs for side in pair.pair.sides)
        return [mixed(k, options.seed, key, options.allow_identity) for key in keys]

    def _by_role(self, name: str, values: Sequence[object]) -> dict[str, pa.Array]:
        """`values` alternate between qry and pos."""
        kind = self.arrow_schema.field(f"{ROLES[0]}_{name}").type
        return {f"{role}_{name}": pa.array(values[start::2], kind) for start, role in enumerate(ROLES)}

    def _image(self, side: Side) -> dict[str, object] | None:
        if side.image_path is None or self._images is None:
            return None
        try:
            data = self._images.read(side.image_path)
        except ImageFault as error:
            raise UsageError(f"Cannot embed an image ({error.reason}: {error}). If they moved, use --images.") from None
        if side.image_digest not in (None, digest_bytes(data)):
            raise UsageError(f"{side.image_path} has changed since the teacher saw it. Run `distill run` again.")
        return {"bytes": data, "path": None}
