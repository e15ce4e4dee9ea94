"""A pair's two inputs, as far as they are known before any image is opened."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from distill.core.ids import digest, input_id
from distill.core.kinds import KINDS
from distill.core.records import MAX_IMAGES, Fault, PerImage, each_image
from distill.images.names import why_not_read
from distill.sources.marks import FIRST, without_marks, without_placeholder
from distill.sources.mmeb import IN_DOMAIN, OUT_OF_DOMAIN
from distill.sources.pairs import SourcePair
from distill.sources.texts import has_instruction, is_label, kind_of, shown_text

MAX_TEXT_CHARACTERS = 100_000
_KEPT_CHARACTERS = 200  # of a text that is too long


class SourceInput(NamedTuple):
    role: str
    text: str
    image_path: PerImage | None
    kind: str
    shown_text: str
    """What the teacher sees of the text."""
    fault: Fault | None = None
    named_kind: str | None = None
    """Its kind, if that differs from the one that its own text and its subset would give."""

    def id(self, image_digest: PerImage | None) -> str:
        return input_id(self.role, self.text, image_digest, self.named_kind)

    @property
    def address(self) -> str:
        """A hash that decides which partition owns an input. Unlike the input's id, it needs no image bytes."""
        return digest("address", self.role, self.text, self.image_path)


def possible_ids(roles: Iterable[str], text: str, image_digest: PerImage | None) -> Iterator[str]:
    """Those that an input may have in a run, whatever its kind."""
    kinds = [kind for kind, traits in KINDS.items() if (traits.images != "none") == bool(image_digest)]
    return (input_id(role, text, image_digest, kind) for role in roles for kind in (None, *kinds))


def sides_of(pair: SourcePair) -> tuple[SourceInput, SourceInput]:
    row, (of_query, of_positive) = pair.fields, pair.fields.hints
    if row.fault:
        bad = SourceInput("pos", "", None, "text", "", Fault("bad_row", row.fault))
        if not (row.qry or row.qry_image_path):
            return bad._replace(role="qry"), bad
    query = _side(pair, "qry", row.qry, row.qry_image_path, row.qry_kind, of_query.kind)
    if row.fault:
        return query, bad
    implied = "label" if not row.pos_image_path and is_label(row.pos_text, query.kind) else of_positive.kind
    return query, _side(pair, "pos", row.pos_text, row.pos_image_path, row.pos_kind, implied)


def _side(pair: SourcePair, role: str, raw_text: str, path: PerImage, named: str, implied: str) -> SourceInput:
    paths, fault = each_image(path), None
    if len(raw_text) > MAX_TEXT_CHARACTERS:
        fault = Fault("text_too_long", f"{len(raw_text):,} characters, and the limit is {MAX_TEXT_CHARACTERS:,}")
        raw_text = raw_text[:_KEPT_CHARACTERS]
    by_task = pair.by_task or len(paths) > 1 or implied in ("clip", "label")
    text = (without_marks if by_task else without_placeholder)(raw_text, len(paths))
    kind = usual = kind_of(pair.subset, role, text, len(paths), by_task)
    if named or implied:
        wanted = filter(None, (named, implied if by_task else ""))
        kind = next((each for each in wanted if KINDS[each].fits(bool(shown_text(text, each)), len(paths))), usual)
    shown = shown_text(text, kind)
    if not paths and not shown:
        fault = fault or Fault("empty_side", "neither text nor image")
    elif not fault and (problem := _problem(pair.subset, role, raw_text, text, paths, named)):
        fault = Fault("bad_row", problem)
    return SourceInput(role, text, path or None, kind, shown, fault, None if kind == usual else kind)


def _problem(subset: str, role: str, raw_text: str, text: str, paths: tuple[str, ...], named: str) -> str | None:
    if not paths:  # WebQA and EDIS have the placeholder in queries that never had an image
        is_lost = FIRST in raw_text and subset not in IN_DOMAIN + OUT_OF_DOMAIN and not has_instruction(text)
        return f"it marks an image, but has none; name its column with --columns {role}_image_path=" * is_lost
    if len(paths) > MAX_IMAGES:
        return f"it has {len(paths):,} images, and the limit is {MAX_IMAGES}"
    if named and KINDS[named].images == "none" and shown_text(text, "text"):
        return f"{role}_kind is {named}, but the {'query' if role == 'qry' else 'candidate'} has an image"
    if named == "change" and len(paths) > 1:
        return f"{role}_kind is change, which is for one image, and it has {len(paths)}"
    return next(filter(None, map(why_not_read, paths)), None)
