"""A build: shards, rejects, summary and dataset card, as a pure function of a run folder."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import cycle
from pathlib import Path

import orjson
import pyarrow as pa
from tqdm import tqdm

from distill.core.errors import UsageError, log
from distill.core.files import copy_file, draft_folder, read_json, write_json
from distill.core.kinds import KINDS
from distill.core.records import Pair
from distill.evidence.schema import Schema
from distill.runtime.workers import MANY_PAIRS, batched, in_order, noting, worker_count
from distill.shards.arrow import ShardWriter
from distill.shards.dataset_card import dataset_card, may_write
from distill.shards.joined import Joined
from distill.shards.matching import matched
from distill.shards.methods import methods_text
from distill.shards.origin import origin_of
from distill.shards.rows import RowMaker, Side, as_imported
from distill.shards.summary import Books, Summary, ThoughtCounts
from distill.shards.thoughts import Thoughts
from distill.shards.variant_folder import TOKENIZER, FirstTries, VariantCard, arrow_schema
from distill.store.folder import (
    LICENCES,
    ORIGIN,
    README,
    REJECTS,
    SPEC,
    SUMMARY,
    VARIANT_CARD,
    is_run,
    replicate_folder,
    require_replaceable,
)
from distill.store.listing import lists_several_images
from distill.store.run import ResolvedPair, Run
from distill.targets.options import BuildOptions
from distill.targets.tokenizer import StudentTokenizer
from distill.targets.variants import split_variant

_BATCH_PAIRS = 500
_BATCH_PAIRS_WITH_IMAGES = 32
_MOST_WORKERS = 2  # each holds a tokenizer, and more would only wait for pairs


class _Output:
    """One folder that a build fills: its own, or a replicate's. It is a draft until `publish`."""

    def __init__(
        self, run: Run, out: Path, schema: Schema, joined: Joined, with_several: bool, stack: ExitStack
    ) -> None:
        require_replaceable(out)
        self._run, self._out, self._schema, self._joined = run, out, schema, joined
        self._draft = stack.enter_context(draft_folder(out / ".building"))  # a failed build leaves the last as it was
        self._columns = joined.extend(arrow_schema(run.tokenizer is not None, run.options.embed_images, with_several))
        most_bytes = int(run.options.max_shard_mb * 1e6)
        self._writers = {
            variant: stack.enter_context(ShardWriter(self._draft / "shards" / variant, self._columns, most_bytes))
            for variant in run.options.chosen_variants()
        }
        self.rejects = stack.enter_context((self._draft / REJECTS).open("wb"))

    def write(self, batches: Iterable[tuple[str, pa.RecordBatch]], joined: list[pa.Array]) -> None:
        for variant, rows in batches:
            self._writers[variant].write(pa.record_batch([*rows.columns, *joined], self._columns))

    def finish(self, books: Books, matched_with: list[str], labels: str, thoughts: ThoughtCounts | None) -> Summary:
        run, draft = self._run, self._draft
        summary = books.summary(list(self._writers))
        if summary.pairs.pending and not summary.pairs.written and _has_pairs(self._out):
            cause = (
                "lack a score: run `distill verify`"
                if summary.support and summary.support.unscored_pairs
                else "are pending: resume the run"
            )
            raise UsageError(
                f"This build would have no pair, so {self._out / 'shards'} stays as it is. The pairs {cause}."
            )
        if thoughts and any(split_variant(name).thinks for name in self._writers):
            summary = summary.model_copy(update={"chains_of_thought": thoughts})
        if self._joined.negatives:
            summary = summary.model_copy(update={"negatives": self._joined.negatives.counts()})
        total = books.total()
        cards = [_card(variant, self._schema, run, summary, total.kinds) for variant in self._writers]
        for card, writer in zip(cards, self._writers.values(), strict=True):
            writer.finish(f"EviAlign evidence targets: {card.variant}, schema {self._schema.name}.")
            write_json((folder := draft / "shards" / card.variant) / VARIANT_CARD, card.model_dump(exclude_none=True))
            if run.tokenizer and card.variant.endswith("distributed"):  # the audit of their ids needs it
                (folder / TOKENIZER).write_text(run.tokenizer.serialized, "utf-8")
        self.rejects.close()
        write_json(draft / SUMMARY, summary.as_dict())
        methods = methods_text(run, summary, total, self._schema, matched_with)
        origin = origin_of(run, total.kinds)._replace(matched_with=matched_with, methods=methods, labels=labels)
        write_json(draft / ORIGIN, origin._asdict())
        spec = run.spec if is_run(self._out) else run.spec.public()
        write_json(draft / SPEC, spec.model_dump(mode="json"))
        (draft / README).write_bytes(dataset_card(cards, summary, origin, for_hub=False))
        return summary

    def publish(self) -> None:
        """The old summary is removed first and the new one comes last, so a summary always describes the shards."""
        out, draft = self._out, self._draft
        card = [README] if may_write(out / README) else []
        if not card:
            log.info("%s is yours, so no dataset card takes its place.", out / README)
        (out / SUMMARY).unlink(missing_ok=True)
        if (out / "shards").exists():
            (out / "shards").rename(draft / "replaced")
        for name in (ORIGIN, SPEC, "shards", REJECTS, *card, SUMMARY):  # the first marks the folder as a build
            (draft / name).replace(out / name)
        for place in () if is_run(out) else self._run.manifest.licences:
            if (kept := self._run.folder / LICENCES / place).is_file():
                copy_file(kept, out / LICENCES / place)


def build_shards(run: Run, out: Path, schema: Schema, others: Sequence[Run], labels: str, visible: bool) -> Summary:
    """Write the units of `schema` to `out`, for the pairs that the `others` would write too, and the replicates."""
    if not run.tokenizer and not run.options.variants:
        log.info("Without --tokenizer, only the four variants that need none are built.")
    runs = {out: run} | {replicate_folder(out, seed): _replicate(run, seed) for seed in run.spec.seeds}
    books = Books(run)
    thoughts, with_images = Thoughts(run, schema), run.options.embed_images
    with_several = lists_several_images(run.folder, run.manifest.selection)
    making = partial(
        _row_making,
        [each.options for each in runs.values()],
        run.manifest.unit_schema,
        schema,
        run.tokenizer,
        run.image_root,
        with_several,
    )
    is_large = run.size >= MANY_PAIRS and not with_images
    workers = worker_count(is_large, _MOST_WORKERS, cores_each=2)  # others check replies

    def pairs(work: str) -> Generator[ResolvedPair]:
        found = matched(run, others) if others else run.pairs()
        yield from tqdm(found, work, run.size, unit="pair", delay=2, disable=None if visible else True)

    joined = Joined(run, partial(pairs, "reading"))
    with ExitStack() as stack:
        outputs = [_Output(its_run, folder, schema, joined, with_several, stack) for folder, its_run in runs.items()]
        written = _written(stack.enter_context(closing(pairs("building"))), books, outputs)
        light = ((resolved.pair, list(_sides(run, resolved, thoughts))) for resolved in written)
        batches: deque[list[tuple[Pair, list[Side]]]] = deque()
        ahead = noting(batched(light, _BATCH_PAIRS_WITH_IMAGES if with_images else _BATCH_PAIRS), batches)
        jobs = ((at, [side for _, sides in batch for side in sides]) for batch in ahead for at in range(len(outputs)))
        rows = stack.enter_context(closing(in_order(making, jobs, workers)))
        for output, made in zip(cycle(outputs), rows):
            if output is outputs[0]:
                arrays = joined.arrays([pair for pair, _ in batches.popleft()])
            output.write(made, arrays)
        matched_with = [other.folder.resolve().name for other in others]
        summary, *_ = [output.finish(books, matched_with, labels, thoughts.counts()) for output in outputs]
        for output in outputs:
            output.publish()
    return summary


def _has_pairs(out: Path) -> bool:
    with suppress(FileNotFoundError, UsageError):
        return bool(read_json(out / SUMMARY)["pairs"]["written"])
    return False


def _replicate(run: Run, seed: int) -> Run:
    """The other variants do not depend on the seed."""
    mixed = run.options.mixed_variants() or run.options.changed({"variants": None}).mixed_variants()
    return run.with_spec(options=run.options.changed({"seed": seed, "variants": mixed}), seeds=())


def _written(pairs: Iterable[ResolvedPair], books: Books, outputs: Sequence[_Output]) -> Iterator[ResolvedPair]:
    """The pairs to write. On the way, every pair is counted, and a dropped one gets its line in the rejects."""
    for resolved in pairs:
        books.add(resolved)
        if resolved.dropped:
            (side, fault), pair = resolved.dropped, resolved.pair
            place = {"pair_id": pair.id, "dataset_name": pair.subset, "row": pair.row, "side": side}
            for output in outputs:
                output.rejects.write(orjson.dumps(place | {"reason": fault.reason, "detail": fault.detail}) + b"\n")
        elif resolved.written:
            yield resolved


def _sides(run: Run, resolved: ResolvedPair, thoughts: Thoughts) -> Iterator[Side]:
    pair = resolved.pair
    for side in resolved.inputs:
        shown = side.input.id, side.input.text, side.input.images, side.input.kind == "clip"
        units = as_imported(side, run.manifest.unit_schema) if run.options.keep_brackets else side.units
        yield Side(pair.id, pair.subset, *shown, side.outcome.rung, units, thoughts.of(side))


def _row_making(
    outputs: Sequence[BuildOptions],
    asked: Schema,
    schema: Schema,
    tokenizer: StudentTokenizer | None,
    images: Path | None,
    with_several: bool,
) -> Callable[[tuple[int, list[Side]]], list[tuple[str, pa.RecordBatch]]]:
    """The work of a worker: from (the number of an output, sides) to the rows of each of that output's variants."""
    makers = [RowMaker(options, asked, schema, tokenizer, images, with_several) for options in outputs]
    return lambda job: list(makers[job[0]].batches(job[1]))


def _card(variant: str, schema: Schema, run: Run, summary: Summary, kinds: Iterable[str]) -> VariantCard:
    options, kind = run.options, split_variant(variant)
    shaping = {"seed", "share_order", "allow_identity"} if kind.organization == "mixed" else set()
    if kind.readout == "trailing" and kind.has_spans:
        shaping.add("trailing_keeps_tokens")
    values = options.model_dump(include=shaping | ({"keep_brackets"} if options.keep_brackets else set()))
    if run.manifest.instructions and schema == run.manifest.unit_schema:
        values["instructions"] = run.manifest.instructions
    if run.tokenizer:
        values |= {"tokenizer": options.public_tokenizer_name(), "token_ids": run.tokenizer.token_ids}
    if not run.manifest.imported:
        values["teacher_first_tries"] = FirstTries.of(summary.inputs)
    if run.manifest.teacher and any(KINDS[name].has_small_print for name in kinds):
        values["small_print_pixels"] = run.manifest.teacher.image.input_pixels
    return VariantCard(variant=variant, schema=schema, checks=run.spec.checks, **values)
