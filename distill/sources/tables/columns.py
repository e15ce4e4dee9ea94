"""Finding which of a table's columns holds which of our fields."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple

from distill.core.errors import UsageError
from distill.sources.clips import NO_HINT, Hint
from distill.sources.tables.findings import Findings
from distill.sources.tables.layouts import IMG2DATASET, Layout, layout_of
from distill.sources.tables.values import plain_name

# Each field, and the columns that give it without --columns: MMEB-train's, MMEB-eval's, and our own shards'.
NAMES = {
    "qry": ("qry", "qry_text"),
    "qry_image_path": ("qry_image_path", "qry_img_path", "qry_image"),
    "pos_text": ("pos_text", "tgt_text", "pos"),
    "pos_image_path": ("pos_image_path", "tgt_img_path", "pos_img_path", "pos_image"),
    "qry_image_paths": ("qry_image_paths",),
    "pos_image_paths": ("pos_image_paths",),
    "qry_is_clip": ("qry_is_clip",),
    "pos_is_clip": ("pos_is_clip",),
    "subset": ("subset", "dataset_name"),
    "qry_kind": ("qry_kind",),
    "pos_kind": ("pos_kind",),
    "split": ("split",),
    "qry_inst": ("qry_inst",),
    "tgt_inst": ("tgt_inst",),
    "pos_id": ("pos_id", "pos_ids", "pos_cand_list"),
    "qry_id": ("qry_id", "query_id", "qid", "_id", "id"),
    "corpus_id": (),
    "corpus_text": (),
    "corpus_image_path": (),
    "qrels_query": (),
    "qrels_candidate": (),
    "qrels_score": (),
}
SIDES = (("qry", "qry_image_path"), ("pos_text", "pos_image_path"))
KEPT = "kept:"  # with the name of a column of the user's own, a field that is only carried along
EVERY_SPLIT = "*"
_OF_SIDE = [(text, image, f"{image}s") for text, image in SIDES]
_SIDE_FIELDS = frozenset(field for side in _OF_SIDE for field in side)
# Those of chat rows, which count only in a table that has no column for a side's text or a positive.
_CHAT = {
    "turns": ("messages", "conversations", "conversation"),
    "turn_image_path": ("images", "image", "image_path"),
    "videos": ("videos", "video"),
    "audios": ("audios", "audio"),
    "chosen": ("chosen",),
    "pos_turns": ("positive_messages",),
    "pos_turn_image_path": ("positive_images",),
    "pos_videos": ("positive_videos",),
}
# Columns that are never read into a pair, but may say that a row is none.
_WATCHED = {"label": ("label", "kto_tag"), "rejected": ("rejected_response",)}
_BESIDE_QRELS = {"qry": ("query", "query_txt", "text"), "qry_image_path": ("query_img_path", "image")}
_FIELD_OF = {
    name: field
    for field, names in NAMES.items()
    for name in (field, *names)
    if field == name or not field.endswith("_id")
}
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
        self,
        named: Mapping[str, str] | None = None,
        split: str | None = None,
        kept: Sequence[str] = (),
        joined_by: str = "",
        for_training: bool = True,
    ) -> None:
        """`split` picks rows, with commas between several names. `EVERY_SPLIT` picks all, and notes their splits.

        `joined_by` is `pos_id` with a corpus, and `qry_id` with qrels too.
        """
        self.joined_by, self._may_join, self._for_training = "", joined_by, for_training
        self.keeps_label = False
        self.layout: Layout | None = None
        self.hints = (NO_HINT, NO_HINT)
        self.kept = [KEPT + name for name in kept]
        self.splits = set(map(plain_name, (split, *split.split(",")))) if split else set()
        self.findings = Findings()
        self._picks_rows = False
        self._named: dict[str, str] = {}
        for field, name in (named or {}).items():
            if plain_name(field) not in _FIELD_OF and plain_name(name) in _FIELD_OF:  # given the other way round
                field, name = name, field
            if plain_name(field) not in (*_FIELD_OF, "label"):
                raise UsageError(
                    f"--columns takes FIELD=COLUMN, and the fields are {', '.join(NAMES)}, label, not {field}."
                )
            field = _FIELD_OF.get(plain_name(field), "label")
            self._named["pos_id" if (field, plain_name(name)) == ("pos_text", "pos_cand_list") else field] = name
        self.of_corpus, self.of_qrels = (
            {field: self._named.pop(field) for field in list(self._named) if field.startswith(table)}
            for table in ("corpus_", "qrels_")
        )
        if not joined_by and (
            unjoined := [*self.of_corpus, *self.of_qrels, *["pos_id"] * bool(self._named.get("pos_id"))]
        ):
            raise UsageError(f"--columns {unjoined[0]} is for candidates that are named by id. Give --corpus FILE.")
        taken = set(map(plain_name, self._named.values()))
        beside = _BESIDE_QRELS if joined_by == "qry_id" else {}
        self._wanted = {
            field: [name for name in (*names, *beside.get(field, ())) if name not in taken]
            for field, names in (NAMES | _WATCHED).items()
        }
        self._wanted |= {field: [plain_name(name)] if name else [] for field, name in self._named.items()}
        self._wanted |= {KEPT + name: [plain_name(KEPT + name), plain_name(name)] for name in kept}
        for field in {"pos_id", "qry_id", "split"} - {joined_by, "split" if split else ""}:
            del self._wanted[field]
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
        used = {name for field, name in found.items() if field not in _WATCHED or "turns" in found}
        self.findings.note_unused(name for name in names if name not in used)
        return found

    def _find(self, names: tuple[str, ...]) -> dict[str, str]:
        """For each field that the table has, its column."""
        present = {plain_name(name): name for name in names}

        def among(fields: Mapping[str, Sequence[str]]) -> dict[str, str]:
            matches = {field: [name for name in wanted if name in present] for field, wanted in fields.items()}
            return {field: present[candidates[0]] for field, candidates in matches.items() if candidates}

        found = among(self._wanted)
        chat, sides = among(_CHAT), found.keys() & _SIDE_FIELDS
        is_reversed = sides == {"qry", "pos_image_path"} and found["qry"] == chat.get("turns")
        if "turns" in chat and (sides <= {"qry_image_path", "qry_image_paths"} or is_reversed) and not self._may_join:
            media = found.get("pos_image_path") or found.get("qry_image_path") or found.get("qry_image_paths")
            chat |= {"turn_image_path": media} if media and media != chat.get("videos") else {}
            return found | chat | ({"reversed": chat["turns"]} if is_reversed else {})
        # A label that is kept beside a column called pos_text is the user's own, whatever it says.
        if self.keeps_label and self._named.keys().isdisjoint({"label", *_OF_SIDE[1]}):
            found.pop("label", None)
        return found

    def require(self, names: Sequence[str], where: object) -> None:
        """Refuse a table whose columns could be misread."""
        self._take_up_layout(tuple(names))
        found, listed = self.use(tuple(names)), ", ".join(name for name in names[:30] if name)[:500]
        self._picks_rows = "split" in found
        self.joined_by = self._may_join if self._may_join in found else ""
        if self._may_join == "qry_id" and not self.joined_by:
            raise UsageError(f"--qrels needs the queries' ids, and {where} has {listed}. Give --columns qry_id=COLUMN.")
        for field, name in self._named.items():
            if name and field not in found and field in self._wanted:
                raise UsageError(f"{where} has no column {name}.{nearest(name, names)} It has {listed}.")
        for name in found.values():
            if sum(plain_name(other) == plain_name(name) for other in names) > 1:
                raise UsageError(f"{where} has two columns named {name}. Rename one.")
        if "turns" in found:
            return
        sides = _OF_SIDE[: 1 if self.joined_by else 2]
        for text, image, _ in (side for side in sides if found.keys().isdisjoint(side)):
            if text == "pos_text" and (ids := set(NAMES["pos_id"]).intersection(map(plain_name, names))):
                raise UsageError(f"{where} names its candidates by id, in {min(ids)}. Give their table with --corpus.")
            raise UsageError(
                f"{where} has neither {text} nor {image} among its columns ({listed}). "
                f"Name them, as in --columns {text}=COLUMN,{image}=COLUMN."
            )
        for field in (field for side in sides for field in side[:2] if field not in self._named):
            if not self.layout and not (self.joined_by == "qry_id" and field in found) and f"{field}s" not in found:
                self._require_no_lookalike(field, found, names, where)

    def _take_up_layout(self, names: tuple[str, ...]) -> None:
        """A known data set's columns give each side that the table and --columns leave open."""
        present = set(map(plain_name, names))
        if self.layout or not (layout := layout_of(present)):
            return
        own = (not self._for_training and layout.to_evaluate) or layout.columns
        own = {field: next(filter(present.__contains__, each.split()), "") for field, each in own.items()}
        for field, name in self._named.items() if layout is IMG2DATASET else ():
            if plain_name(name) in _IMAGE_NAMES and plain_name(name) not in present:
                self._wanted[field] = [own["qry_image_path"]]
        self.find.cache_clear()
        given = self.find(names)
        closed = {field for side in _OF_SIDE if not given.keys().isdisjoint(side) for field in side}
        closed |= {*_OF_SIDE[1], "pos_id"} if self._may_join in given else set() if self._may_join else {"pos_id"}
        free = present - set(map(plain_name, given.values()))
        added = {field: name for field, name in own.items() if name in free and field not in {*closed, *self._named}}
        self._named |= added
        self._wanted |= {field: [name] for field, name in added.items()}
        self.find.cache_clear()
        self.use.cache_clear()
        sides = [tuple(plain_name(self.find(names).get(field, "")) for field in side) for side in SIDES]
        qry, pos = (Hint(layout.kinds.get((text, image), "")) for text, image in sides)
        self.hints = qry, pos
        if added or qry.kind or pos.kind:
            self.layout = layout
            chosen = [f"{field}={name}" for field, name in added.items() if field in NAMES]
            chosen += [f"{role}_kind {hint.kind}" for role, hint in (("qry", qry), ("pos", pos)) if hint.kind]
            self.findings.note_layout(
                f"Reading it as {layout.name}{': ' * bool(chosen)}{', '.join(chosen)}.", layout.known_by
            )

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
