"""Exporting one variant as JSON records, and the authors' form of such a record."""

import os
from array import array
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import jinja2
import numpy as np
import orjson
import pyarrow as pa
from PIL import Image

from distill.core.errors import UsageError
from distill.core.files import replacing
from distill.core.ids import digest
from distill.core.records import ROLES, per_image
from distill.core.text_files import read_text
from distill.evidence.schema import Schema
from distill.evidence.text import escape_tokens
from distill.exchange.table_images import ImageFiles
from distill.shards.arrow import read_batches
from distill.shards.variant_folder import COLUMNS, VariantCard, write_export_card
from distill.sources.authors import BLANK_IMAGE, IMAGE_TOKEN, instruction_of
from distill.sources.kept_columns import retyped

_UNUSED_COLUMNS = {name for name in COLUMNS if name.endswith(("_rung", "_order", "_ids", "_readout_positions"))}


class Order(NamedTuple):
    """Without a size, that of the shards."""

    block_size: int | None
    seed: int


SideOf = Callable[[dict[str, Any], str], dict[str, object]]  # from a shard's row and a role


def render_instruction(schema: Schema, template: Path | None, bundled: str = "export.j2") -> str:
    source = read_text(template or files("distill.prompts") / bundled)
    try:
        text: str = jinja2.Template(source, undefined=jinja2.StrictUndefined).render(units=schema.units).strip()
    except jinja2.TemplateError as error:
        raise UsageError(f"{template} cannot be rendered: {error}") from None
    if IMAGE_TOKEN in text:
        raise UsageError(f"{template} may not hold {IMAGE_TOKEN}: each turn has its one already.")
    return text


def write_authors(
    folder: Path, card: VariantCard, to: Path, template: Path | None, order: Order, images: ImageFiles
) -> int:
    """Returns the number of records. Without a `template`, imported targets get their own instruction back."""
    instructions = (not template and card.instructions) or render_instruction(card.unit_schema, template)

    def side(row: dict[str, Any], role: str) -> dict[str, object]:
        text, target, paths = row[f"{role}_text"], row[f"{role}_target"], images.paths(row, role) or [BLANK_IMAGE]
        place = row["dataset_name"], role, row[f"{role}_id"]
        instruction = instructions if isinstance(instructions, str) else instruction_of(instructions, *place)
        lines = *[IMAGE_TOKEN] * len(paths), escape_tokens(text, card.unit_schema.tokens), instruction
        return {"image": per_image(paths)} | turns(
            "\n".join(filter(None, lines)), target.replace(IMAGE_TOKEN, "‹image›")
        )

    count = write_records(folder, to, side, order, as_lines=False)
    write_export_card(to, card)
    if not (to.parent / BLANK_IMAGE).exists():
        with replacing(to.parent / BLANK_IMAGE) as file:
            Image.new("RGB", (56, 56), "white").save(file, "JPEG")
    return count


def turns(human: str, gpt: str) -> dict[str, object]:
    return {"conversations": [{"from": "human", "value": human}, {"from": "gpt", "value": gpt}]}


def write_records(folder: Path, to: Path, side: SideOf, order: Order, as_lines: bool) -> int:
    """As JSON Lines, or as one array. Returns their number."""
    records, count = _records(folder, side), 0
    size, seed = order
    start, between, end = (b"", b"\n", b"\n") if as_lines else (b"[\n", b",\n", b"\n]\n")
    with replacing(to) as file:
        file.write(start)
        for record in _in_blocks(records, size, seed, to.parent) if size else (each for _, each in records):
            file.write(between * bool(count) + record)
            count += 1
        file.write(end)
    return count


def _records(folder: Path, side: SideOf) -> Iterator[tuple[str, bytes]]:
    for batch in read_batches(folder):
        kept = [name for name in batch.schema.names if name not in COLUMNS]
        used = batch.select([name for name in batch.schema.names if name not in _UNUSED_COLUMNS])
        # Python's times have no nanoseconds.
        exact = pa.schema((field.name, retyped(field.type, {pa.time64("ns"): pa.string()})) for field in used.schema)
        for row in used.cast(exact).to_pylist():
            record = {"dataset_name": row["dataset_name"], **{role: side(row, role) for role in ROLES}}
            yield row["dataset_name"], orjson.dumps(record | {name: row[name] for name in kept}, _as_text)


def _as_text(value: object) -> str:
    """For a value of a kept column that JSON has no type for."""
    return b64encode(value).decode() if isinstance(value, bytes) else str(value)


def _in_blocks(records: Iterable[tuple[str, bytes]], size: int, seed: int, spool_folder: Path) -> Iterator[bytes]:
    """Shuffle into blocks of `size` from one subset each. Short blocks go last, so that they shift no full block."""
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
        for record_numbers in numbers.values():
            shuffled = random.permutation(np.asarray(record_numbers))
            cut = len(record_numbers) - len(record_numbers) % size
            whole.append(shuffled[:cut].reshape(-1, size))
            rests.append(shuffled[cut:])
        for number in np.concatenate([random.permutation(np.concatenate(whole)).ravel(), *rests]):
            yield os.pread(spool.fileno(), ends[number + 1] - ends[number], ends[number])
