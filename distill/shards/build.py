"""A build: shards, rejects and summary, as a pure function of a run folder."""

import logging
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import orjson
import regex
from tqdm import tqdm

from distill.errors import UsageError
from distill.evidence.reply import Fault
from distill.files import write_json
from distill.report.summary import Summary
from distill.shards.arrow import ShardWriter
from distill.shards.layout import CARD, TOKENIZER, Card, is_variant
from distill.shards.options import BuildOptions
from distill.shards.rows import RowMaker
from distill.store.manifest import Manifest
from distill.store.resolve import ResolvedPair, resolve
from distill.targets.tokenizer import StudentTokenizer
from distill.targets.variants import split_variant

log = logging.getLogger(__name__)

_BATCH_PAIRS = 500
_BATCH_PAIRS_WITH_IMAGES = 32


def build_shards(run: Path, out: Path, manifest: Manifest, options: BuildOptions, visible: bool) -> dict[str, Any]:
    """Everything is made in a draft folder first, so a failed build leaves the last one as it was."""
    _require_ours(out / "shards")
    schema, variants = manifest.unit_schema, options._chosen()
    tokenizer = StudentTokenizer.load(options.tokenizer, schema.tokens) if options.tokenizer else None
    if not tokenizer and not options.variants:
        log.info("Without --tokenizer, only the four variants that need none are built.")
    maker = RowMaker(schema, options, tokenizer, manifest.image_root)
    summary = Summary(manifest.sizes)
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
            pairs = resolve(run, manifest, options.max_rung)
            total = sum(manifest.sizes.values())
            bar = tqdm(pairs, "building", total, unit="pair", delay=2, disable=None if visible else True)
            usable = _usable(iter(stack.enter_context(bar)), tokenizer, summary, rejects)
            _write(usable, _BATCH_PAIRS_WITH_IMAGES if options.embed_images else _BATCH_PAIRS, maker, writers)
            for variant, folder in folders.items():
                writers[variant].finish(f"EviAlign evidence targets: {variant}, schema {schema.name}.")
                write_json(folder / CARD, _card(variant, manifest, options, tokenizer).model_dump(exclude_none=True))
                if tokenizer and variant.endswith("distributed"):  # their ids can be audited only with it
                    (folder / TOKENIZER).write_text(tokenizer.serialized, "utf-8")
        result = summary.as_json(variants)
        write_json(draft / "summary.json", result)
        _swap(draft, out)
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


def _usable(
    pairs: Iterator[ResolvedPair], tokenizer: StudentTokenizer | None, summary: Summary, rejects: BinaryIO
) -> Iterator[ResolvedPair]:
    """The pairs to write. The others are accounted for on the way."""
    specials = tokenizer.special_tokens if tokenizer else []
    special = regex.compile("|".join(map(regex.escape, specials))) if specials else None
    for each in pairs:
        dropped = each.dropped or (special and not each.pending and _holds_special(each, special)) or None
        summary.add(each, dropped and dropped[1])
        if dropped:
            (side, fault), pair = dropped, each.pair
            place = {"pair_id": pair.id, "dataset_name": pair.subset, "row": pair.row, "side": side}
            rejects.write(orjson.dumps(place | {"reason": fault.reason, "detail": fault.detail}) + b"\n")
        elif not each.pending:
            yield each


def _holds_special(pair: ResolvedPair, special: regex.Pattern[str]) -> tuple[str, Fault] | None:
    for each in pair.inputs:
        if found := special.search("\n".join(each.units)):
            return each.role, Fault("reserved_token", f"{found[0]} is a special token of the student's tokenizer")
    return None


def _card(variant: str, manifest: Manifest, options: BuildOptions, tokenizer: StudentTokenizer | None) -> Card:
    organization, readout = split_variant(variant)
    shaping = {"seed", "share_order", "allow_identity"} if organization == "mixed" else set()
    values = options.model_dump(include=shaping | ({"trailing_keeps_tokens"} if readout == "trailing" else set()))
    if tokenizer and options.tokenizer:
        name = Path(options.tokenizer).name if options.tokenizer.startswith("/") else options.tokenizer
        values |= {"tokenizer": name, "token_ids": tokenizer.token_ids}
    return Card(variant=variant, schema=manifest.unit_schema, checks=manifest.checks, **values)


def _require_ours(shards: Path) -> None:
    strangers = [path for path in shards.glob("[!.]*") if not is_variant(path)]
    if strangers:
        raise UsageError(f"A build replaces {shards} as a whole, but {strangers[0].name} is not from a build. Move it.")
    if shards.is_symlink():
        raise UsageError(f"A build replaces {shards}, which is a link. To write elsewhere, use `distill build --out`.")


def _swap(draft: Path, out: Path) -> None:
    """The summary goes first and comes last: where there is one, it describes the shards beside it."""
    (out / "summary.json").unlink(missing_ok=True)
    if (out / "shards").exists():
        (out / "shards").rename(draft / "replaced")
    for name in ("shards", "rejects.jsonl", "summary.json"):
        (draft / name).replace(out / name)
