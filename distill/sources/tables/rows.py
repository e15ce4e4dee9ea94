"""From a table's record to its rows. A record with a list of positives, or with a dialogue, gives several."""

import re
from collections.abc import Mapping, Sequence
from itertools import product, zip_longest
from typing import Any, NamedTuple

from distill.core.records import PerImage
from distill.sources.clips import NO_HINT, Hint
from distill.sources.marks import IMAGE, marks
from distill.sources.tables.chat import Turn, exchanges
from distill.sources.tables.columns import SIDES, BadRecord, Columns, Record
from distill.sources.tables.layouts import MBEIR_KINDS
from distill.sources.tables.sides import Side, listed_sides, side_of
from distill.sources.tables.values import as_id, as_kind, as_path, as_prose, plain_name

_LOOKS_LIKE_A_LIST = re.compile(r"""\[\s*(["']).*\1\s*\]""", re.DOTALL)
_FALSE = ("false", "no", "0", "-1")


class Row(NamedTuple):
    subset: str = ""
    """Empty where the table has no such column."""
    qry: str = ""
    qry_image_path: PerImage = ""
    pos_text: str = ""
    pos_image_path: PerImage = ""
    negatives: tuple[tuple[str, PerImage], ...] | None = None
    """MMEB-eval's other candidates, as (text, path). None where the table has no such lists."""
    fault: str | None = None
    """Where and why the record cannot be read. If the row has a query, the fault is its candidate's."""
    qry_kind: str = ""
    """Empty where the user has named none."""
    pos_kind: str = ""
    hints: tuple[Hint, Hint] = (NO_HINT, NO_HINT)
    key: str | None = None
    """Until the corpus is joined: the candidate's id or, with qrels, the query's."""
    gain: float = 1
    """The candidate's score in the qrels."""
    kept: tuple[object, ...] = ()
    """The values of the user's own columns, where they are asked for."""


def rows_of(record: Record, columns: Columns, place: str, with_negatives: bool) -> Sequence[Row]:
    if isinstance(record, BadRecord):
        return [Row(fault=f"{place}: {record.why}")]
    found = columns.use(tuple(record))
    values, subset = {field: record[name] for field, name in found.items()}, ""
    try:
        subset = as_prose(values.get("subset"), "subset").strip()
        if not columns.takes_split(values.get("split")) or _gives_no_pair(values, found, columns):
            return []
        rows = _rows(subset, values, found, columns, with_negatives)
    except ValueError as error:
        rows = [Row(subset, fault=f"{place}: {error}")]
    return [row._replace(kept=tuple(map(values.get, columns.kept))) for row in rows] if columns.kept else rows


def _gives_no_pair(values: Mapping[str, Any], found: Mapping[str, str], columns: Columns) -> bool:
    if "label" in values and _is_labelled_false(values, found["label"], columns):
        columns.findings.note_skipped(found["label"], "An answer that is labelled false is no positive")
        return True
    if "status" in values and str(values["status"]).startswith("failed_"):
        columns.findings.note_skipped(found["status"], "An image that was not downloaded gives no pair")
        return True
    return False


def _is_labelled_false(values: Mapping[str, Any], column: str, columns: Columns) -> bool:
    """A column that is merely called `label` may hold the answer "no" or, outside a chat, the number of a class."""
    said = str(values["label"]).strip().lower().removesuffix(".0")
    if columns.is_named("label") or plain_name(column) == "kto_tag":
        if said not in (*_FALSE, "true", "yes", "1"):
            raise ValueError(f"{column} must be true or false, yes or no, or 1 or 0, and is {values['label']!r:.40}")
        return said in _FALSE
    if said == "false" or (said in ("0", "-1") and "turns" in values):
        return True
    if said in _FALSE:
        columns.findings.warn(
            f"Rows whose label is {said} are read. If they are no positives, give --columns label=label."
        )
    return False


def _rows(
    subset: str, values: Mapping[str, Any], found: Mapping[str, str], columns: Columns, with_negatives: bool
) -> list[Row]:
    kinds = [
        as_kind(as_path(values[field], field), field) if field in values else "" for field in ("qry_kind", "pos_kind")
    ]
    implied = (Hint(MBEIR_KINDS.get(str(values["task"]), "")), NO_HINT) if "task" in values else columns.hints

    def row(query: Side, positive: Side, negatives: Any = None, key: str | None = None) -> Row:
        hints = query.hint or implied[0], positive.hint or implied[1]
        return Row(subset, *query[:2], *positive[:2], negatives, None, kinds[0], kinds[1], hints, key)

    if "turns" in values:
        turns = exchanges(values, columns.findings)
        if "reversed" in values:
            turns = [(said, asked._replace(text="")) for asked, said in turns]
        return [row(_of_turn(asked, 0), _of_turn(said, 1)) for asked, said in turns]
    if "rejected" in values and marks(IMAGE, " ".join(map(str, _as_list(values["rejected"])))):
        raise ValueError(f"its list of images also holds those of {found['rejected']}, which are no positives")
    queries = _sides(values, 0, columns)
    if field := columns.joined_by:
        keys = [as_id(key, field) for key in _as_list(values.get(field)) or [None]]
        return [row(query, Side("", ""), key=key) for query, key in product(queries, keys)]
    has_lists = isinstance(values.get("pos_text"), list) or isinstance(values.get("pos_image_path"), list)
    if has_lists and columns.lists_candidates(found):
        candidates = _candidates(values, with_negatives)
        columns.findings.say("A list of candidates gives one pair, with its first. Only evaluation reads the rest.")
        return [row(query, candidates[0], tuple(each[:2] for each in candidates[1:])) for query in queries]
    positives = _sides(values, 1, columns)
    if len(queries) > 1 and len(positives) > 1:
        raise ValueError("both the query and the positive are lists, so it is unclear which belong together")
    return [row(query, positive) for query, positive in product(queries, positives)]


def _of_turn(turn: Turn, side: int) -> Side:
    images = turn.images if len(turn.images) > 1 else next(iter(turn.images), None)
    return side_of(turn.text, turn.video or images, None, side, is_video=bool(turn.video))


def _sides(values: Mapping[str, Any], side: int, columns: Columns) -> list[Side]:
    text_field, path_field = SIDES[side]
    text, path, instruction = values.get(text_field), values.get(path_field), values.get(("qry_inst", "tgt_inst")[side])
    if several := values.get(f"{path_field}s"):
        if values.get(f"{text_field[:3]}_is_clip") is True:
            return [side_of(text, several, instruction, side, is_video=True)]
        if isinstance(several, str) and several.startswith("["):
            raise ValueError(f"{path_field}s looks like a list, but is text; for lists, use JSON Lines or Parquet")
        path = [_as_list(several)]
    if isinstance(text, list) or isinstance(path, list):
        # Under MMEB's own name, a list may as well be the turns of one dialogue.
        is_list = isinstance(text, list) and (side or columns.is_named(text_field))
        return listed_sides(_as_list(text) if is_list else [text], _as_list(path), instruction, side)
    only = side_of(text, path, instruction, side)
    if "[" in (only.text[:1], only.path[:1]) and any(_LOOKS_LIKE_A_LIST.fullmatch(str(cell)) for cell in only[:2]):
        columns.findings.warn("Some cells look like lists, but are text. For lists, use JSON Lines or Parquet.")
    return [only]


def _candidates(values: Mapping[str, Any], with_negatives: bool) -> list[Side]:
    """MMEB-eval's: the positive, then the negatives."""
    texts, paths = values.get("pos_text"), values.get("pos_image_path")
    if not isinstance(texts or [], list) or not isinstance(paths or [], list):
        raise ValueError("the candidates' texts and images must both be lists")
    if texts and isinstance(texts[0], int):
        raise ValueError("the candidates must be texts, and are numbers")
    if texts and paths and len(texts) != len(paths):
        raise ValueError(f"the candidates have {len(texts)} texts but {len(paths)} images")
    listed = list(zip_longest(texts or (), paths or ()))[: None if with_negatives else 1] or [(None, None)]
    return [side_of(text, path, values.get("tgt_inst"), 1) for text, path in listed]


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]
