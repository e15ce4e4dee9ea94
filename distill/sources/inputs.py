"""A pair's two inputs, as far as they are known before any image is opened."""

from collections.abc import Iterable
from typing import NamedTuple

from distill.core.ids import digest, input_id
from distill.core.records import KINDS, Fault
from distill.sources.pairs import SourcePair
from distill.sources.texts import kind_of, shown_text, without_placeholder

MAX_TEXT_CHARACTERS = 100_000
_KEPT_CHARACTERS = 200  # of a text that is too long


class SourceInput(NamedTuple):
    role: str
    text: str
    image_path: str | None
    kind: str
    shown_text: str
    """What the teacher sees of the text."""
    fault: Fault | None = None
    named_kind: str | None = None
    """The kind that the user has named, if it differs from the one that the text and the subset would give."""

    def id(self, image_digest: str | None) -> str:
        return input_id(self.role, self.text, image_digest, self.named_kind)

    @property
    def address(self) -> str:
        return address(self.role, self.text, self.image_path)


def possible_ids(roles: Iterable[str], text: str, image_digest: str | None) -> list[str]:
    """Those that an input may have in a run, whatever kind its user has named."""
    return [
        input_id(role, text, image_digest, kind) for role in roles for kind in (None, *(KINDS if image_digest else ()))
    ]


def address(role: str, text: str, image_path: str | None) -> str:
    """A hash that decides which partition owns an input. Unlike the input's id, it needs no image bytes."""
    return digest("address", role, text, image_path)


def sides_of(pair: SourcePair) -> tuple[SourceInput, SourceInput]:
    row = pair.fields
    if row.fault:
        fault = Fault("bad_row", row.fault)
        return SourceInput("qry", "", None, "text", "", fault), SourceInput("pos", "", None, "text", "", fault)
    return (
        _side(pair.subset, "qry", row.qry, row.qry_image_path, row.qry_kind),
        _side(pair.subset, "pos", row.pos_text, row.pos_image_path),
    )


def _side(subset: str, role: str, raw_text: str, path: str, named: str = "") -> SourceInput:
    fault = None
    if len(raw_text) > MAX_TEXT_CHARACTERS:
        fault = Fault("text_too_long", f"{len(raw_text):,} characters, and the limit is {MAX_TEXT_CHARACTERS:,}")
        raw_text = raw_text[:_KEPT_CHARACTERS]
    text = without_placeholder(raw_text, bool(path))
    usual = kind_of(subset, role, text, bool(path))
    kind = named if named and path and shown_text(text, "text") else usual
    shown = shown_text(text, kind)
    if path and kind == "text":
        fault = fault or Fault("bad_row", "qry_kind is text, but the query has an image")
    if not path and not shown:
        fault = fault or Fault("empty_side", "neither text nor image")
    return SourceInput(role, text, path or None, kind, shown, fault, None if kind == usual else kind)
