"""Finding which of a table's columns holds which of our fields."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple

from distill.core.errors import UsageError
from distill.sources.tables.findings import Findings
from distill.sources.tables.values import plain_name

# Each field, and the columns that give it without --columns: MMEB-train's, MMEB-eval's, and our own shards'.
NAMES = {
    "qry": ("qry", "qry_text"),
    "qry_image_path": ("qry_image_path", "qry_img_path", "qry_image"),
    "pos_text": ("pos_text", "tgt_text", "pos"),
    "pos_image_path": ("pos_image_path", "tgt_img_path", "pos_img_path", "pos_image"),
    "subset": ("subset", "dataset_name"),
    "qry_kind": ("qry_kind",),
    "split": ("split",),
    "qry_inst": ("qry_inst",),
    "tgt_inst": ("tgt_inst",),
}
SIDES = (("qry", "qry_image_path"), ("pos_text", "pos_image_path"))
KEPT = "kept:"  # with the name of a column of the user's own, a field that is only carried along
EVERY_SPLIT = "*"
_SIDE_FIELDS = frozenset(field for side in SIDES for field in side)
# Those of chat rows, which count only in a table that has no column for a side's text or a positive.
_CHAT = {"turns": ("messages", "conversations", "conversation"), "turn_image_path": ("images", "image", "image_path")}
_FIELD_OF = {name: field for field, names in NAMES.items() for name in names}
_SIDE_WORDS = {"qry": "qry|query|question", "pos": "pos|positive|tgt|target|cand|candidate"}
_IMAGE_NAMES = ("image", "file_name", "filename", "jpg", "png")
_CAPTION_NAMES = ("caption", "captions", "sentences", "text", "txt")


class BadRecord(NamedTuple):
    """Takes the place of a record that cannot be parsed."""

    why: str


Record = Mapping[str, Any] | BadRecord


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or nothing."""
    by_plain = {plain_name(known_name): known_name for known_name in known}
    close = get_close_matches(plain_name(name), by_plain, 1)
    return f" Did you mean {by_plain[close[0]]}?" if close else ""


class Columns:
    """Maps our fields to a table's columns: MMEB's names, or those from --columns. The name "" turns a field off."""

    def __init__(
        self, named: Mapping[str, str] | None = None, split: str | None = None, kept: Sequence[str] = ()
    ) -> None:
        """`split` picks rows, with commas between several names. `EVERY_SPLIT` picks all, and notes their splits."""
        self.kept = [KEPT + name for name in kept]
        self.splits = set(map(plain_name, (split, *split.split(",")))) if split else set()
        self.findings = Findings()
        self._picks_rows = False
        self._named: dict[str, str] = {}
        for field, name in (named or {}).items():
            if plain_name(field) not in _FIELD_OF and plain_name(name) in _FIELD_OF:  # given the other way round
                field, name = name, field
            if plain_name(field) not in _FIELD_OF:
                raise UsageError(f"--columns takes FIELD=COLUMN, and the fields are {', '.join(NAMES)}, not {field}.")
            self._named[_FIELD_OF[plain_name(field)]] = name
        taken = set(map(plain_name, self._named.values()))
        self._wanted = {field: [name for name in names if name not in taken] for field, names in NAMES.items()}
        self._wanted |= {field: [plain_name(name)] if name else [] for field, name in self._named.items()}
        self._wanted |= {KEPT + name: [plain_name(KEPT + name), plain_name(name)] for name in kept}
        if not split:
            del self._wanted["split"]
        self.find, self.use = lru_cache(maxsize=256)(self._find), lru_cache(maxsize=256)(self._use)

    def is_named(self, field: str) -> bool:
        return field in self._named

    def gives_a_side(self, names: Iterable[str]) -> bool:
        return not self.find(tuple(names)).keys().isdisjoint({*_SIDE_FIELDS, "turns"})

    def lists_candidates(self, found: Mapping[str, str]) -> bool:
        """Under MMEB-eval's names a list holds the positive and then negatives. Any other holds positives."""
        return any(plain_name(found.get(field, "")) in ("tgt_text", "tgt_img_path") for field in SIDES[1])

    def takes_split(self, value: object) -> bool:
        """Whether a row with this value in its column `split` is read. Call `require` for its table first."""
        if not self._picks_rows:
            return True
        self.findings.note_split(name := "" if value is None else str(value))
        return plain_name(name) in self.splits or EVERY_SPLIT in self.splits

    def captioned(self, image: object, caption: object) -> dict[str, Any]:
        """Make a record of an image and its caption. The image is the query, unless --columns says otherwise."""
        if self._named.keys().isdisjoint(_SIDE_FIELDS):
            return {"qry_image_path": image, "pos_text": caption}
        values = dict.fromkeys(_IMAGE_NAMES, image) | dict.fromkeys(_CAPTION_NAMES, caption)
        named = {name: values[name] for name in map(plain_name, self._named.values()) if name in values}
        return named if len(named) == 2 else {"image": image, "caption": caption}

    def _use(self, names: tuple[str, ...]) -> dict[str, str]:
        """Like `find`, and also notes the columns that are not used. Call it only with a table's real columns."""
        found = self.find(names)
        self.findings.kept_columns.update(found.keys() & self.kept)
        self.findings.note_unused(name for name in names if name not in found.values())
        return found

    def _find(self, names: tuple[str, ...]) -> dict[str, str]:
        """For each field that the table has, its column."""
        present = {plain_name(name): name for name in names}

        def among(fields: Mapping[str, Sequence[str]]) -> dict[str, str]:
            matches = {field: [name for name in wanted if name in present] for field, wanted in fields.items()}
            return {field: present[candidates[0]] for field, candidates in matches.items() if candidates}

        found = among(self._wanted)
        if found.keys() & _SIDE_FIELDS <= {"qry_image_path"} and "turns" in (chat := among(_CHAT)):
            return found | chat | ({"turn_image_path": found["qry_image_path"]} if "qry_image_path" in found else {})
        return found

    def require(self, names: Sequence[str], where: object) -> None:
        """Refuse a table whose columns could be misread."""
        found, listed = self.use(tuple(names)), ", ".join(name for name in names[:30] if name)[:500]
        self._picks_rows = "split" in found
        for field, name in self._named.items():
            if name and field not in found and field in self._wanted:
                raise UsageError(f"{where} has no column {name}.{nearest(name, names)} It has {listed}.")
        for name in found.values():
            if sum(plain_name(other) == plain_name(name) for other in names) > 1:
                raise UsageError(f"{where} has two columns named {name}. Rename one.")
        if "turns" in found:
            return
        for text, image in SIDES:
            if text not in found and image not in found:
                raise UsageError(
                    f"{where} has neither {text} nor {image} among its columns ({listed}). "
                    f"Name them, as in --columns {text}=COLUMN,{image}=COLUMN."
                )
        for field in (field for side in SIDES for field in side if field not in self._named):
            self._require_no_lookalike(field, found, names, where)

    def _require_no_lookalike(self, field: str, found: Mapping[str, str], names: Sequence[str], where: object) -> None:
        """Refuse a column that nearly has a field's name. A misspelt image column would lose all images."""
        spare = [name for name in names if name not in found.values()]
        if field in found:
            rivals = [name for name in spare if plain_name(name) in self._wanted[field]]
            if rivals and "pair_id" not in names:  # our own shards hold an image and its path
                raise UsageError(f"{where} has {found[field]} and {rivals[0]}. Choose with --columns {field}=COLUMN.")
            return
        side = _SIDE_WORDS[field[:3]]
        if field.endswith("image_path"):
            unclaimed = not self._named and not any(present.endswith("image_path") for present in found)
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
