"""Cleaning a cell's value, so that the same text or path is spelt the same in every file."""

import math
import re
import unicodedata
from functools import lru_cache

from distill.core.kinds import KINDS

_NO_PATH = ("NA", "NaN", "nan", "None", "null", "NULL")  # how R, pandas and SQL write an empty cell
_BLANKS = " \t\xa0\u200b\ufeff"
_UNFIT = re.compile("[\0-\x08\x0b-\x1f\x7f\ud800-\udfff]")


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip(_BLANKS + "\n").casefold())


def as_prose(value: object, field: str) -> str:
    """Also unify accents and no-break spaces, so that texts typed on different systems are the same input."""
    text = _as_text(value, field)
    return text if text.isascii() else unicodedata.normalize("NFC", text).replace("\xa0", " ")


def as_id(value: object, field: str) -> str:
    """A spreadsheet or pandas may have saved 7 as 7.0."""
    key = as_prose(value, field)
    return key[:-2] if key.endswith(".0") and key[:-2].isdecimal() else key


def as_path(value: object, field: str) -> str:
    if (
        isinstance(value, dict) and value.keys() <= {"bytes", "path"} and not value.get("bytes")
    ):  # as `datasets` saves it
        value = value.get("path")
    path = _as_text(value, field).strip().replace("\\", "/")
    return "" if path in _NO_PATH else path


def as_kind(name: str | None, field: str) -> str:
    """Empty where none is named."""
    kind = plain_name(name or "")
    if name and kind not in KINDS:
        raise ValueError(f"{field} must be one of {', '.join(KINDS)}, and is {name!r:.40}")
    return kind


def _as_text(value: object, field: str) -> str:
    if isinstance(value, str) and not _UNFIT.search(value):
        return value.strip(_BLANKS)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"{field} must be text, and is {value!r:.40}")
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)  # pandas' integers, after a gap
    if _UNFIT.search(text):  # servers refuse half a surrogate pair, and much else stops at a NUL
        text = text.replace("\r\n", "\n").encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        text = _UNFIT.sub(lambda found: "\n" if found[0] in "\r\v\f" else "", text)
    return text.strip(_BLANKS)
