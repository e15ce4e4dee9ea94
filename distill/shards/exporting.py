"""One variant out, in the authors' format."""

import os
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryFile

import jinja2
import numpy as np
import orjson
from PIL import Image

from distill.errors import UsageError
from distill.evidence.schema import Schema
from distill.evidence.text import defused
from distill.files import replacing
from distill.hashing import digest
from distill.settings import read_text
from distill.shards.arrow import read_rows
from distill.shards.authors import BLANK_IMAGE, IMAGE_TOKEN
from distill.store.listing import ROLES

_COLUMNS = [f"{role}_{name}" for role in ROLES for name in ("text", "image_path", "target")]


def render_instruction(schema: Schema, template: Path | None) -> str:
    source = read_text(template or files("distill.prompts") / "export.j2")
    try:
        text: str = jinja2.Template(source, undefined=jinja2.StrictUndefined).render(units=schema.units).strip()
    except jinja2.TemplateError as error:
        raise UsageError(f"{template} cannot be rendered: {error}") from None
    if IMAGE_TOKEN in text:
        raise UsageError(f"{template} may not hold {IMAGE_TOKEN}: each turn has its one already.")
    return text


def write_records(folder: Path, to: Path, schema: Schema, instruction: str, block_size: int | None, seed: int) -> int:
    """Returns the number of records."""
    records = _records(folder, schema, instruction)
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


def _records(folder: Path, schema: Schema, instruction: str) -> Iterator[tuple[str, bytes]]:
    def side(text: str, image_path: str | None, target: str) -> dict[str, object]:
        human = "\n".join(filter(None, (IMAGE_TOKEN, defused(text, schema.tokens), instruction)))
        turns = [{"from": "human", "value": human}, {"from": "gpt", "value": target.replace(IMAGE_TOKEN, "‹image›")}]
        return {"image": image_path or BLANK_IMAGE, "conversations": turns}

    for subset, *columns in read_rows(folder, "dataset_name", *_COLUMNS):
        yield subset, orjson.dumps({"dataset_name": subset, "qry": side(*columns[:3]), "pos": side(*columns[3:])})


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
