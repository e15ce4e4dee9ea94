"""Importing the authors' format. Their targets are stored as replies, so the result is an ordinary run folder."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distill.core.errors import UsageError
from distill.core.ids import digest
from distill.core.kinds import KINDS
from distill.core.records import ROLES, Fault, Input, Pair, Reply
from distill.core.versions import installed
from distill.evidence.checker import Checker
from distill.evidence.schema import Schema
from distill.runtime.scratch import IdCounter
from distill.sources.authors import kinds_in, note_instruction, read_records
from distill.sources.hashes import table_hashes
from distill.sources.pairs import PairIds
from distill.store.licences import keep_licences
from distill.store.listing import ListingWriter
from distill.store.lock import locked
from distill.store.manifest import Manifest, Recipe
from distill.store.opening import earlier_run, open_to_write
from distill.store.recording import flags_for_the_build, record_end, record_start
from distill.store.replies import Key, ReplyIndex, ReplyWriter
from distill.store.run import can_be_kept
from distill.targets.tokenizer import StudentTokenizer

_RECIPE = Recipe(id=digest("recipe", "import"), parts={"model": "import"})


def import_file(
    file: Path, out: Path, schema: Schema, keep_unusable: bool, options: Mapping[str, Any], checks: Mapping[str, Any]
) -> None:
    """All that can be wrong is found first, so that it changes nothing."""
    given, spec = flags_for_the_build(earlier := earlier_run(out, imported=True), options, checks)
    if not file.is_file():
        raise UsageError(f"No such file: {file}")
    if "tokenizer" in options and spec.options.tokenizer:
        StudentTokenizer.load(spec.options.tokenizer, schema.tokens)
    sizes = _count(file, Checker(schema, spec.checks), keep_unusable)
    with locked(out, "run"):
        earlier = earlier and open_to_write(out)
        manifest = _store_records(file, out, schema, sizes)
        changes = {"keep_unusable": keep_unusable, "licences": keep_licences(out, [file.absolute().parent])}
        record_start(out, earlier, manifest.model_copy(update=changes), given)
        record_end(out)


def _store_records(file: Path, run: Path, schema: Schema, sizes: dict[str, int]) -> Manifest:
    tables, instructions = table_hashes([file]), dict[str, str]()
    selection = digest("selection", tables[0].sha256, schema.tokens)[:12]
    listing = ListingWriter(run, selection, "all")
    rows: Counter[str] = Counter()
    pair_ids, seen = PairIds(), IdCounter()
    with ReplyIndex(run, [_RECIPE.id]) as stored, ReplyWriter(run, "import") as replies:
        for position, record in enumerate(read_records(file, schema.tokens)):
            (subset, found), sides = record, []
            for role, kind, (text, image_path, target, instruction) in zip(ROLES, kinds_in(record), found, strict=True):
                # With no image bytes to hash, the path and the target tell inputs of one text apart.
                input_id = digest("imported input", role, text, image_path, target)
                sides.append(Input(text, kind, image_path, input_id))
                note_instruction(instructions, subset, role, input_id, instruction)
                if not seen.add(input_id) and not stored.entries(_RECIPE.id, input_id):
                    replies.reply(Key(_RECIPE.id, input_id, 0, 0, None), Reply(target), {})
            pair_id = pair_ids.next(subset, *(part for side in found for part in (side.text, side.image_path or "")))
            listing.add(Pair(position, pair_id, subset, rows[subset], *sides))
            rows[subset] += 1
    listing.finish()
    return Manifest(
        schema=schema,
        selection=selection,
        sizes=sizes,
        recipes=dict.fromkeys(KINDS, _RECIPE.with_versions(installed())),
        tables=tables,
        instructions=instructions,
        config={"source": str(file.absolute())},
    )


def _count(file: Path, checker: Checker, keep_unusable: bool) -> Counter[str]:
    """The size of each subset. A file that would give no pair is refused."""
    sizes: Counter[str] = Counter()
    reasons: Counter[str] = Counter()
    first: Fault | None = None
    for record in read_records(file, checker.schema.tokens):
        if reasons.total() == sizes.total():  # no pair so far
            sides = zip(record.sides, kinds_in(record), strict=True)
            verdicts = (checker.whole(Reply(side.target), side.text, kind) for side, kind in sides)
            for verdict in verdicts:
                if not verdict.usable and not (keep_unusable and can_be_kept(verdict)):
                    reasons[verdict.faults[0].reason] += 1
                    first = first or verdict.faults[0]
                    break
        sizes[record.subset] += 1
    if not sizes:
        raise UsageError(f"{file} holds no records.")
    if first and reasons.total() == sizes.total():
        counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
        mend = "If its units are other ones, give --schema" if "malformed" in reasons else "See --keep-unusable"
        raise UsageError(f"{file} gives no pair ({counts}). The first is {first.reason}: {first.detail}. {mend}.")
    return sizes
