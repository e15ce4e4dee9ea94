"""One variant out, in the authors' format."""

import logging
import os
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import jinja2
import numpy as np
import orjson
from PIL import Image

from distill.errors import UsageError
from distill.evidence.schema import DEFAULT_SCHEMA, Schema, load_schema
from distill.evidence.text import defused
from distill.files import replacing
from distill.hashing import digest
from distill.report.audit import audit
from distill.settings import read_text
from distill.shards.arrow import read_batches
from distill.shards.authors import BLANK_IMAGE, IMAGE_TOKEN
from distill.shards.embedded import ImageFiles
from distill.shards.layout import Card
from distill.store.listing import ROLES
from distill.targets.variants import split_variant

log = logging.getLogger(__name__)

_TOLERATED_REENCODING = 0.01
_UNUSED_COLUMNS = ("_rung", "_order", "_target_ids", "_readout_positions")


def misread(card: Card, folder: Path) -> str | None:
    """Why the authors' trainer would not train this variant as it is defined, if it would not."""
    _, readout = split_variant(card.variant)
    theirs = load_schema(DEFAULT_SCHEMA).tokens
    if card.unit_schema.tokens != theirs:
        return f"it knows only the tokens {' '.join(theirs)}"
    if card.written_tokens != theirs:
        return f"it always reads every token, and these targets hold only {card.written_tokens[0]}"
    if card.read_tokens != theirs:
        return "it always reads every token, and so would train it as Boundary"
    if readout == "distributed":
        found = audit([folder])
        changed, total = found["not_reencoded"][card.variant], 2 * found["rows"]
        reason = f"it encodes the text anew, and {changed:,} of {total:,} targets would get other ids"
        if changed > _TOLERATED_REENCODING * total:
            return reason
        if changed:
            log.warning("The authors' trainer will read a few targets slightly amiss: %s.", reason)
    return None


def render_instruction(schema: Schema, template: Path | None) -> str:
    source = read_text(template or files("distill.prompts") / "export.j2")
    try:
        text: str = jinja2.Template(source, undefined=jinja2.StrictUndefined).render(units=schema.units).strip()
    except jinja2.TemplateError as error:
        raise UsageError(f"{template} cannot be rendered: {error}") from None
    if IMAGE_TOKEN in text:
        raise UsageError(f"{template} may not hold {IMAGE_TOKEN}: each turn has its one already.")
    return text


def write_records(
    folder: Path, to: Path, schema: Schema, instruction: str, block_size: int | None, seed: int, image_root: Path | None
) -> int:
    """Returns the number of records."""
    records = _records(folder, schema, instruction, ImageFiles(to.parent, image_root))
    count = 0
    with replacing(to) as file:
        file.write(b"[")
        for record in _in_blocks(records, block_size, seed, to.parent) if block_size else (r for _, r in records):
            file.write((b",\n" if count else b"\n") + record)
            count += 1
        file.write(b"\n]\n")
    if not (to.parent / BLANK_IMAGE).exists():
        with replacing(to.parent / BLANK_IMAGE) as file:
            Image.new("RGB", (56, 56), "white").save(file, "JPEG")
    return count


def _records(folder: Path, schema: Schema, instruction: str, images: ImageFiles) -> Iterator[tuple[str, bytes]]:
    def side(row: dict[str, Any], role: str) -> dict[str, object]:
        text, target = row[f"{role}_text"], row[f"{role}_target"]
        human = "\n".join(filter(None, (IMAGE_TOKEN, defused(text, schema.tokens), instruction)))
        turns = [{"from": "human", "value": human}, {"from": "gpt", "value": target.replace(IMAGE_TOKEN, "‹image›")}]
        return {"image": images.path(row, role) or BLANK_IMAGE, "conversations": turns}

    for batch in read_batches(folder):
        for row in batch.select(
            [name for name in batch.schema.names if not name.endswith(_UNUSED_COLUMNS)]
        ).to_pylist():
            subset = row["dataset_name"]
            yield subset, orjson.dumps({"dataset_name": subset, **{role: side(row, role) for role in ROLES}})


def _in_blocks(records: Iterable[tuple[str, bytes]], size: int, seed: int, spool_folder: Path) -> Iterator[bytes]:
    """Shuffled blocks, each from one subset. The short ones go last, so that no batch before them is split."""
    ends = array("q", [0])
    numbers: defaultdict[str, array[int]] = defaultdict(lambda: array("q"))
    with TemporaryFile(dir=spool_folder) as spool:
        for subset, record in records:
            numbers[subset].append(len(ends) - 1)
            ends.append(ends[-1] + spool.write(record))
        spool.flush()
        # NumPy promises this generator's stream for good, so an export can be made again.
        random = np.random.RandomState(int(digest("export", seed)[:8], 16))
        whole, rests = [np.empty((0, size), np.int64)], []
        for own in numbers.values():
            shuffled = random.permutation(np.asarray(own))
            cut = len(own) - len(own) % size
            whole.append(shuffled[:cut].reshape(-1, size))
            rests.append(shuffled[cut:])
        for number in np.concatenate([random.permutation(np.concatenate(whole)).ravel(), *rests]):
            yield os.pread(spool.fileno(), ends[number + 1] - ends[number], ends[number])
