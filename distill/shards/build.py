"""A build: shards, rejects, summary and dataset card, as a pure function of a run folder."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import orjson
from tqdm import tqdm

from distill.errors import UsageError
from distill.evidence.schema import Schema
from distill.files import write_json
from distill.report.card import ORIGIN, README, dataset_card
from distill.report.origin import origin
from distill.report.summary import Summary
from distill.shards.arrow import ShardWriter
from distill.shards.layout import CARD, TOKENIZER, Card
from distill.shards.rows import RowMaker
from distill.shards.selection import Run, matched
from distill.shards.swap import require_replaceable, swap
from distill.store.resolve import ResolvedPair
from distill.targets.variants import split_variant

log = logging.getLogger(__name__)

_BATCH_PAIRS = 500
_BATCH_PAIRS_WITH_IMAGES = 32


def build_shards(run: Run, out: Path, schema: Schema, others: Sequence[Run], visible: bool) -> dict[str, Any]:
    """Shards of the units of `schema`, for the pairs that `others` would write too.

    Everything is made in a draft folder first, so a failed build leaves the last one as it was.
    """
    require_replaceable(out)
    manifest, options, tokenizer = run.manifest, run.options, run.tokenizer
    variants = options._chosen()
    if not tokenizer and not options.variants:
        log.info("Without --tokenizer, only the four variants that need none are built.")
    maker = RowMaker(manifest, schema, options, tokenizer)
    summary = Summary(manifest.sizes)
    cards = {variant: _card(variant, schema, run) for variant in variants}
    draft = out / ".building"
    shutil.rmtree(draft, ignore_errors=True)
    try:
        with ExitStack() as stack:
            folders = {variant: draft / "shards" / variant for variant in variants}
            writers = {
                variant: stack.enter_context(ShardWriter(folder, maker.arrow_schema, int(options.max_shard_mb * 1e6)))
                for variant, folder in folders.items()
            }
            rejects = stack.enter_context((draft / "rejects.jsonl").open("wb"))
            pairs = matched(run, others) if others else run.pairs()
            total = sum(manifest.sizes.values())
            bar = tqdm(pairs, "building", total, unit="pair", delay=2, disable=None if visible else True)
            usable = _usable(iter(stack.enter_context(bar)), summary, rejects)
            _write(usable, _BATCH_PAIRS_WITH_IMAGES if options.embed_images else _BATCH_PAIRS, maker, writers)
            for variant, folder in folders.items():
                writers[variant].finish(f"EviAlign evidence targets: {variant}, schema {schema.name}.")
                write_json(folder / CARD, cards[variant].model_dump(exclude_none=True))
                if tokenizer and variant.endswith("distributed"):  # their ids can be audited only with it
                    (folder / TOKENIZER).write_text(tokenizer.serialized, "utf-8")
        result = summary.as_json(variants) | _thoughts(maker.thoughts, run)
        write_json(draft / "summary.json", result)
        about = origin(manifest, options) | {"matched_with": [other.folder.resolve().name for other in others]}
        write_json(draft / ORIGIN, about)
        (draft / README).write_bytes(dataset_card(list(cards.values()), result, about, for_hub=False))
        swap(draft, out)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return result


def _write(pairs: Iterator[ResolvedPair], size: int, maker: RowMaker, writers: dict[str, ShardWriter]) -> None:
    """The tokenizer and the disk release the GIL, so each batch is written while the next is read."""

    def write(batch: list[ResolvedPair]) -> None:
        for variant, rows in maker.batches(batch):
            writers[variant].write(rows)

    with ThreadPoolExecutor(1) as thread:
        batch = list(islice(pairs, size))
        while batch:
            writing = thread.submit(write, batch)
            batch = list(islice(pairs, size))
            writing.result()


def _usable(pairs: Iterator[ResolvedPair], summary: Summary, rejects: BinaryIO) -> Iterator[ResolvedPair]:
    """The pairs to write. The others are accounted for on the way."""
    for each in pairs:
        summary.add(each)
        if each.dropped:
            (side, fault), pair = each.dropped, each.pair
            place = {"pair_id": pair.id, "dataset_name": pair.subset, "row": pair.row, "side": side}
            rejects.write(orjson.dumps(place | {"reason": fault.reason, "detail": fault.detail}) + b"\n")
        elif not each.pending:
            yield each


def _thoughts(counts: dict[str, int], run: Run) -> dict[str, Any]:
    if counts["inputs"] and counts["empty"] == counts["inputs"]:
        raise UsageError(
            f"The cot variants are made of the teacher's thinking, and {run.folder} has none. "
            "Choose other --variants, or run a teacher that thinks."
        )
    return {"chains_of_thought": counts} if counts["inputs"] else {}


def _card(variant: str, schema: Schema, run: Run) -> Card:
    options, kind = run.options, split_variant(variant)
    shaping = {"seed", "share_order", "allow_identity"} if kind.organization == "mixed" else set()
    if kind.readout == "trailing" and kind.has_spans:
        shaping.add("trailing_keeps_tokens")
    values = options.model_dump(include=shaping)
    if run.tokenizer:
        values |= {"tokenizer": options._tokenizer_name(), "token_ids": run.tokenizer.token_ids}
    return Card(variant=variant, schema=schema, checks=run.manifest.checks, **values)
