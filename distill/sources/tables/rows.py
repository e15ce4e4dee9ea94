"""From a table's record to its rows. A record with a list of positives, or with a dialogue, gives several."""

import re
from collections.abc import Mapping, Sequence
from itertools import product, zip_longest
from typing import Any, NamedTuple

from distill.core.records import KINDS
from distill.sources.tables.chat import exchanges
from distill.sources.tables.columns import SIDES, BadRecord, Columns, Record
from distill.sources.tables.values import as_path, as_prose, plain_name

_LOOKS_LIKE_A_LIST = re.compile(r"""\[\s*(["']).*\1\s*\]""", re.DOTALL)


class Row(NamedTuple):
    subset: str = ""
    """Empty where the table has no such column."""
    qry: str = ""
    qry_image_path: str = ""
    pos_text: str = ""
    pos_image_path: str = ""
    negatives: tuple[tuple[str, str], ...] | None = None
    """MMEB-eval's other candidates, as (text, path). None where the table has no such lists."""
    fault: str | None = None
    """Where and why the record cannot be read."""
    qry_kind: str = ""
    """Empty where the user has named none."""
    kept: tuple[object, ...] = ()
    """The values of the user's own columns, where they are asked for."""


def rows_of(record: Record, columns: Columns, place: str, with_negatives: bool) -> Sequence[Row]:
    rows = _rows_of(record, columns, place, with_negatives)
    if not columns.kept or isinstance(record, BadRecord):
        return rows
    found = columns.find(tuple(record))
    kept = tuple(record[found[field]] if field in found else None for field in columns.kept)
    return [row._replace(kept=kept) for row in rows]


def _rows_of(record: Record, columns: Columns, place: str, with_negatives: bool) -> Sequence[Row]:
    if isinstance(record, BadRecord):
        return [Row(fault=f"{place}: {record.why}")]
    found = columns.use(tuple(record))
    values = {field: record[name] for field, name in found.items()}
    subset = ""
    try:
        subset = as_prose(values.get("subset"), "subset").strip()
        if not columns.takes_split(values.get("split")):
            return []
        kind = _kind(values["qry_kind"]) if "qry_kind" in values else ""
        if "turns" in values:
            turns = exchanges(values["turns"], values.get("turn_image_path"), columns.findings)
            return [
                Row(subset, *_side(*asked, None, 0), *_side(*said, None, 1), qry_kind=kind) for asked, said in turns
            ]
        queries = _sides(values, 0, columns)
        if columns.lists_candidates(found) and (candidates := _candidates(values, with_negatives)):
            columns.findings.say("A list of candidates gives one pair, with its first. Only evaluation reads the rest.")
            return [Row(subset, *query, *candidates[0], tuple(candidates[1:]), None, kind) for query in queries]
        positives = _sides(values, 1, columns)
        if len(queries) > 1 and len(positives) > 1:
            raise ValueError("both the query and the positive are lists, so it is unclear which belong together")
        return [Row(subset, *query, *positive, None, None, kind) for query, positive in product(queries, positives)]
    except ValueError as error:
        return [Row(subset, fault=f"{place}: {error}")]


def _kind(value: object) -> str:
    kind = plain_name(as_path(value, "qry_kind"))
    if kind and kind not in KINDS:
        raise ValueError(f"qry_kind must be one of {', '.join(KINDS)}, and is {value!r:.40}")
    return kind


def _sides(values: Mapping[str, Any], side: int, columns: Columns) -> list[tuple[str, str]]:
    """A single text goes with each image of a list, and a single image with each text."""
    text_field, path_field = SIDES[side]
    text, path, instruction = values.get(text_field), values.get(path_field), values.get(("qry_inst", "tgt_inst")[side])
    if not isinstance(text, list) and not isinstance(path, list):
        only = _side(text, path, instruction, side)
        if "[" in (only[0][:1], only[1][:1]) and any(map(_LOOKS_LIKE_A_LIST.fullmatch, only)):
            columns.findings.warn("Some cells look like lists, but are text. For lists, use JSON Lines or Parquet.")
        return [only]
    # Under MMEB's own name, a list may as well be the turns of one dialogue.
    texts = (text or [None]) if isinstance(text, list) and (side or columns.is_named(text_field)) else [text]
    paths = (path or [None]) if isinstance(path, list) else [path]
    if texts is text and any(isinstance(item, int) for item in texts):
        raise ValueError(f"{text_field} must list texts, and lists numbers")
    if len(texts) > 1 and len(paths) > 1 and len(texts) != len(paths):
        raise ValueError(f"{text_field} lists {len(texts)} texts, but {path_field} lists {len(paths)} images")
    places = range(max(len(texts), len(paths)))
    return [_side(texts[place % len(texts)], paths[place % len(paths)], instruction, side) for place in places]


def _candidates(values: Mapping[str, Any], with_negatives: bool) -> list[tuple[str, str]]:
    """MMEB-eval's: the positive, then the negatives. Empty where the record has no lists."""
    texts, paths = values.get("pos_text"), values.get("pos_image_path")
    if not isinstance(texts, list) and not isinstance(paths, list):
        return []
    if not isinstance(texts or [], list) or not isinstance(paths or [], list):
        raise ValueError("the candidates' texts and images must both be lists")
    if texts and isinstance(texts[0], int):
        raise ValueError("the candidates must be texts, and are numbers")
    if texts and paths and len(texts) != len(paths):
        raise ValueError(f"the candidates have {len(texts)} texts but {len(paths)} images")
    listed = list(zip_longest(texts or (), paths or ()))[: None if with_negatives else 1] or [(None, None)]
    return [_side(text, path, values.get("tgt_inst"), 1) for text, path in listed]


def _side(text: object, path: object, instruction: object, side: int) -> tuple[str, str]:
    content = as_prose(text, SIDES[side][0])
    if instruction and (before := as_prose(instruction, "the instruction")):
        content = f"{before} {content}" if content and not before[-1].isspace() else before + content
    return content, as_path(path, SIDES[side][1])
