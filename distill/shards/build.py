"""A build: shards, rejects, summary and dataset card, as a pure function of a run folder."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import orjson
from tqdm import tqdm

from distill.core.errors import UsageError, log
from distill.core.files import draft_folder, write_json
from distill.evidence.schema import Schema
from distill.shards.arrow import ShardWriter
from distill.shards.dataset_card import dataset_card, may_write
from distill.shards.matching import matched
from distill.shards.origin import origin_of
from distill.shards.rows import RowMaker
from distill.shards.summary import Counters, Summary, ThoughtCounts, summarize
from distill.shards.variant_folder import TOKENIZER, VariantCard
from distill.store.folder import ORIGIN, README, REJECTS, SUMMARY, VARIANT_CARD, require_replaceable
from distill.store.run import ResolvedPair, Run
from distill.targets.variants import split_variant

_BATCH_PAIRS = 500
_BATCH_PAIRS_WITH_IMAGES = 32


def build_shards(run: Run, out: Path, schema: Schema, others: Sequence[Run], visible: bool) -> Summary:
    """Write the units of `schema` to `out`, for the pairs that the `others` would write too."""
    require_replaceable(out)
    options, tokenizer = run.options, run.tokenizer
    if not tokenizer and not options.variants:
        log.info("Without --tokenizer, only the four variants that need none are built.")
    maker = RowMaker(run.manifest, schema, options, tokenizer)
    counters = {subset: Counters() for subset in run.manifest.sizes}
    cards = {variant: _card(variant, schema, run) for variant in options.chosen_variants()}
    with draft_folder(out / ".building") as draft:  # so that a failed build leaves the last one as it was
        with ExitStack() as stack:
            folders = {variant: draft / "shards" / variant for variant in cards}
            writers = {
                variant: stack.enter_context(ShardWriter(folder, maker.arrow_schema, int(options.max_shard_mb * 1e6)))
                for variant, folder in folders.items()
            }
            pairs = matched(run, others) if others else run.pairs()
            bar = tqdm(pairs, "building", run.size, unit="pair", delay=2, disable=None if visible else True)
            usable = _written(stack.enter_context(bar), counters, stack.enter_context((draft / REJECTS).open("wb")))
            _write(usable, _BATCH_PAIRS_WITH_IMAGES if options.embed_images else _BATCH_PAIRS, maker, writers)
            for variant, folder in folders.items():
                writers[variant].finish(f"EviAlign evidence targets: {variant}, schema {schema.name}.")
                write_json(folder / VARIANT_CARD, cards[variant].model_dump(exclude_none=True))
                if tokenizer and variant.endswith("distributed"):  # the audit of their ids needs it
                    (folder / TOKENIZER).write_text(tokenizer.serialized, "utf-8")
        summary = _with_thoughts(summarize(counters, run.manifest, list(cards)), maker.thoughts, run)
        origin = origin_of(run.manifest)._replace(matched_with=[other.folder.resolve().name for other in others])
        write_json(draft / SUMMARY, summary._as_dict())
        write_json(draft / ORIGIN, origin._asdict())
        (draft / README).write_bytes(dataset_card(list(cards.values()), summary, origin, for_hub=False))
        _move_into_place(draft, out)
    return summary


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


def _written(pairs: Iterable[ResolvedPair], counters: dict[str, Counters], rejects: BinaryIO) -> Iterator[ResolvedPair]:
    """The pairs to write. On the way, every pair is counted, and a dropped one gets its line in `rejects`."""
    for resolved in pairs:
        counters[resolved.pair.subset].add_pair(resolved)
        if resolved.dropped:
            (side, fault), pair = resolved.dropped, resolved.pair
            place = {"pair_id": pair.id, "dataset_name": pair.subset, "row": pair.row, "side": side}
            rejects.write(orjson.dumps(place | {"reason": fault.reason, "detail": fault.detail}) + b"\n")
        elif resolved.written:
            yield resolved


def _with_thoughts(summary: Summary, counts: dict[str, int], run: Run) -> Summary:
    if counts["inputs"] and counts["empty"] == counts["inputs"]:
        raise UsageError(
            f"The cot variants are made of the teacher's thinking, and {run.folder} has none. "
            "Choose other --variants, or run a teacher that thinks."
        )
    return summary.model_copy(update={"chains_of_thought": ThoughtCounts(**counts)}) if counts["inputs"] else summary


def _move_into_place(draft: Path, out: Path) -> None:
    """The old summary is removed first and the new one comes last, so a summary always describes the shards."""
    card = [README] if may_write(out / README) else []
    if not card:
        log.info("%s is yours, so no dataset card takes its place.", out / README)
    (out / SUMMARY).unlink(missing_ok=True)
    if (out / "shards").exists():
        (out / "shards").rename(draft / "replaced")
    for name in (ORIGIN, "shards", REJECTS, *card, SUMMARY):  # the first marks the folder as a build
        (draft / name).replace(out / name)


def _card(variant: str, schema: Schema, run: Run) -> VariantCard:
    options, kind = run.options, split_variant(variant)
    shaping = {"seed", "share_order", "allow_identity"} if kind.organization == "mixed" else set()
    if kind.readout == "trailing" and kind.has_spans:
        shaping.add("trailing_keeps_tokens")
    values = options.model_dump(include=shaping)
    if run.tokenizer:
        values |= {"tokenizer": options.public_tokenizer_name(), "token_ids": run.tokenizer.token_ids}
    return VariantCard(variant=variant, schema=schema, checks=run.manifest.checks, **values)
