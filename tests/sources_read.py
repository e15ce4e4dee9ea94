"""Writing small sources, and reading their pairs and tasks."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
from samples import write_lines

from distill.sources.inputs import sides_of
from distill.sources.opening import open_source
from distill.sources.pairs import read_pairs
from distill.sources.retrieval_tasks import read_tasks


def opened(path, columns="", images=None, **options):
    named = dict(each.split("=") for each in columns.split(",") if each)
    return open_source(str(path), None, options.pop("split", None), images, named, **{"purpose": "training"} | options)


def read(path, columns="", **options):
    """Each side as its kind, text and images, or as its fault."""

    def shown(side):
        return side.fault.detail if side.fault else tuple(filter(None, (side.kind, side.text, side.image_path)))

    return [tuple(map(shown, sides_of(pair))) for pair in read_pairs(opened(path, columns, **options), None, 0)]


def lines(folder, *records):
    return write_lines(folder / "t.jsonl", records)


def parquet(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(records), path)
    return path


def saved(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(value if isinstance(value, str) else json.dumps(value, indent=1))
    return path


def task(path, columns="", limit=None, **options):
    (found,) = read_tasks(opened(path, columns, purpose="evaluation", **options), limit, 0, lambda item: item)
    return found
