"""From a table's record to a row: which column is which, and what a value may be."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from itertools import zip_longest
from typing import Any, NamedTuple

from distill.errors import UsageError

# Each field, and the columns that give it without --columns: MMEB-train's, MMEB-eval's, and our own shards'.
NAMES = {
    "qry": ("qry", "qry_text"),
    "qry_image_path": ("qry_image_path", "qry_img_path", "qry_image"),
    "pos_text": ("pos_text", "tgt_text", "pos"),
    "pos_image_path": ("pos_image_path", "tgt_img_path", "pos_img_path", "pos_image"),
    "subset": ("subset", "dataset_name"),
    "qry_inst": ("qry_inst",),
    "tgt_inst": ("tgt_inst",),
}
_FIELD_OF = {name: field for field, names in NAMES.items() for name in names}
_SIDES = (("qry", "qry_image_path"), ("pos_text", "pos_image_path"))
_SIDE_WORDS = {"qry": "qry|query|question", "pos": "pos|positive|tgt|target|cand|candidate"}
_NO_PATH = ("NA", "NaN", "nan", "None", "null", "NULL")  # how R, pandas and SQL write an empty cell
_BLANKS = " \t\xa0\u200b\ufeff"
_UNFIT = re.compile("[\0-\x08\x0b-\x1f\x7f\ud800-\udfff]")


class Row(NamedTuple):
    subset: str = ""
    """Empty where the table has no such column."""
    qry: str = ""
    qry_image_path: str = ""
    pos_text: str = ""
    pos_image_path: str = ""
    negatives: tuple[tuple[str, str], ...] | None = None
    """MMEB-eval's other candidates, as (text, path). None where the table has no lists."""
    fault: str | None = None
    """Where and why the record cannot be read."""


class BadRecord(NamedTuple):
    """Takes the place of a record that cannot be parsed."""

    why: str


Record = Mapping[str, Any] | BadRecord


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip(_BLANKS + "\n").casefold())


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or nothing."""
    by_plain = {plain_name(each): each for each in known}
    close = get_close_matches(plain_name(name), by_plain, 1)
    return f" Did you mean {by_plain[close[0]]}?" if close else ""


class Columns:
    """MMEB's column names, with the user's own in place of some. An own name of "" turns a field off."""

    def __init__(self, own: Mapping[str, str] | None = None) -> None:
        self._own: dict[str, str] = {}
        for field, name in (own or {}).items():
            if plain_name(field) not in _FIELD_OF and plain_name(name) in _FIELD_OF:  # given the other way round
                field, name = name, field
            if plain_name(field) not in _FIELD_OF:
                raise UsageError(f"--columns takes FIELD=COLUMN, and the fields are {', '.join(NAMES)}, not {field}.")
            self._own[_FIELD_OF[plain_name(field)]] = name
        taken = set(map(plain_name, self._own.values()))
        self._wanted = {field: [name for name in names if name not in taken] for field, names in NAMES.items()}
        self._wanted |= {field: [plain_name(name)] if name else [] for field, name in self._own.items()}
        self.find = lru_cache(maxsize=256)(self._find)

    def _find(self, names: tuple[str, ...]) -> dict[str, str]:
        """For each field that the table has, its column."""
        present = {plain_name(name): name for name in names}
        return {
            field: present[found[0]]
            for field, wanted in self._wanted.items()
            if (found := [name for name in wanted if name in present])
        }

    def require(self, names: Sequence[str], where: object) -> None:
        """Refuse a table whose columns could be misread."""
        found, listed = self.find(tuple(names)), ", ".join(name for name in names[:30] if name)[:500]
        for field, name in self._own.items():
            if name and field not in found:
                raise UsageError(f"{where} has no column {name}.{nearest(name, names)} It has {listed}.")
        for name in found.values():
            if sum(plain_name(other) == plain_name(name) for other in names) > 1:
                raise UsageError(f"{where} has two columns named {name}. Rename one.")
        for text, image in _SIDES:
            if text not in found and image not in found:
                raise UsageError(
                    f"{where} has neither {text} nor {image} among its columns ({listed}). "
                    f"Name them, as in --columns {text}=COLUMN,{image}=COLUMN."
                )
        for field in (field for side in _SIDES for field in side if field not in self._own):
            self._require_no_rival(field, found, names, where)

    def _require_no_rival(self, field: str, found: Mapping[str, str], names: Sequence[str], where: object) -> None:
        """Passed over, a misspelt image column would turn every input into bare text."""
        spare = [name for name in names if name not in found.values()]
        if field in found:
            rivals = [name for name in spare if plain_name(name) in self._wanted[field]]
            if rivals and "pair_id" not in names:  # our own shards hold an image and its path
                raise UsageError(f"{where} has {found[field]} and {rivals[0]}. Choose with --columns {field}=COLUMN.")
            return
        side = _SIDE_WORDS[field[:3]]
        if field.endswith("image_path"):
            unclaimed = not self._own and not any(each.endswith("image_path") for each in found)
            like = rf"(?:(?:{side})_?){'?' * unclaimed}(?:image|img|photo|picture)s?(?:_?(?:path|file|name|filename))?"
        else:
            like = rf"(?:{side})(?:_?(?:text|txt|caption))?"
        ours = [name for name in map(plain_name, spare) if name[:3] == field[:3] and name not in _FIELD_OF]
        misspelt = get_close_matches(field, ours, 1, 0.8)
        for name in spare:
            if re.fullmatch(like, plain_name(name)) or plain_name(name) in misspelt:
                raise UsageError(
                    f"{where} has no column {field}, but has {name}. "
                    f"Give --columns '{field}={name}' to use it, or --columns {field}= to go without."
                )

    def row(self, record: Record, place: str, with_negatives: bool) -> Row:
        if isinstance(record, BadRecord):
            return Row(fault=f"{place}: {record.why}")
        values = {field: record[name] for field, name in self.find(tuple(record)).items()}
        subset = ""
        try:
            subset = _prose(values.get("subset"), "subset").strip()
            query = _side(values.get("qry"), values.get("qry_image_path"), values.get("qry_inst"), _SIDES[0])
            texts, paths, instruction = values.get("pos_text"), values.get("pos_image_path"), values.get("tgt_inst")
            if not isinstance(texts, list) and not isinstance(paths, list):
                return Row(subset, *query, *_side(texts, paths, instruction, _SIDES[1]))
            if not isinstance(texts or [], list) or not isinstance(paths or [], list):
                raise ValueError("the candidates' texts and images must both be lists")
            if texts and isinstance(texts[0], int):
                raise ValueError("the candidates must be texts, and are numbers")
            if texts and paths and len(texts) != len(paths):
                raise ValueError(f"the candidates have {len(texts)} texts but {len(paths)} images")
            listed = list(zip_longest(texts or (), paths or ()))[: None if with_negatives else 1] or [(None, None)]
            positive, *negatives = (_side(text, path, instruction, _SIDES[1]) for text, path in listed)
            return Row(subset, *query, *positive, tuple(negatives))
        except ValueError as error:
            return Row(subset, fault=f"{place}: {error}")


def _side(text: object, path: object, instruction: object, fields: tuple[str, str]) -> tuple[str, str]:
    content = _prose(text, fields[0])
    if instruction and (before := _prose(instruction, "the instruction")):
        content = f"{before} {content}" if content and not before[-1].isspace() else before + content
    file = _text(path, fields[1]).strip().replace("\\", "/")
    return content, "" if file in _NO_PATH else file


def _prose(value: object, field: str) -> str:
    """Texts that only another keyboard or system tells apart are one input."""
    text = _text(value, field)
    return text if text.isascii() else unicodedata.normalize("NFC", text).replace("\xa0", " ")


def _text(value: object, field: str) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"{field} must be text, and is {value!r:.40}")
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)  # pandas' integers, after a gap
    if _UNFIT.search(text):  # servers refuse half a surrogate pair, and much else stops at a NUL
        text = text.replace("\r\n", "\n").encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        text = _UNFIT.sub(lambda found: "\n" if found[0] in "\r\v\f" else "", text)
    return text.strip(_BLANKS)
