"""Reading a file of claims. All of it is checked, its images too, before a judge is paid."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from distill.core.errors import UsageError, log
from distill.core.files import json_lines
from distill.core.ids import digest_bytes, subject_id
from distill.core.kinds import KINDS
from distill.core.records import MAX_IMAGES, per_image
from distill.core.teacher_settings import USUAL_LIMITS
from distill.images.fitting import ImageFault
from distill.images.folder import ImageFolder
from distill.labels.labels_file import label_value
from distill.sources.inputs import MAX_TEXT_CHARACTERS
from distill.sources.tables.values import plain_name

MAX_CLAIM_CHARACTERS = 2000

_FIELDS = ("claim", "image", "images", "text", "kind", "label", "item", "unit", "by")


class Claim(NamedTuple):
    claim: str
    subject: str
    kind: str
    text: str
    images: tuple[Path, ...]
    label: bool | None
    item: str = ""
    """If it is from a label sheet."""


def read_claims(path: Path, image_root: Path | None, labelled: bool) -> list[Claim]:
    """With `labelled`, every claim must have a label, though that may be "cannot tell"."""
    image_digest = cache(lambda images, kind: per_image(map(digest_bytes, jpegs_of(images, kind))))
    claims, unused = [], set[str]()
    for line, record in json_lines(path):
        try:
            if not isinstance(record, dict):
                raise ValueError('expected an object such as {"claim": "a red bus", "image": "bus.jpg"}')
            given = {plain_name(name): value for name, value in record.items()}
            fields = {name: value for name, value in given.items() if value not in (None, "")}
            unused |= fields.keys() - _FIELDS
            claim, text = (_text(fields.get(name, ""), name) for name in ("claim", "text"))
            named = fields.get("images") or fields.get("image", [])
            names = [name for each in (named if isinstance(named, list) else [named]) if (name := _text(each, "image"))]
            if not claim or not (text or names):
                raise ValueError('it needs a "claim", and an "image" or a "text" or both')
            if len(names) > MAX_IMAGES:
                raise ValueError(f"it has {len(names):,} images, and the limit is {MAX_IMAGES}")
            images = tuple((image_root or path.parent) / Path(name.replace("\\", "/")).expanduser() for name in names)
            kind, label = _kind(fields, bool(text), len(images)), _label(given, labelled)
            subject = subject_id(kind, text, image_digest(images, kind))
            claims.append(Claim(claim, subject, kind, text, images, label, str(fields.get("item", ""))))
        except ImageFault as fault:
            raise UsageError(f"{path}, line {line}: {fault.reason.replace('_', ' ')} {fault}.") from None
        except ValueError as error:
            raise UsageError(f"{path}, line {line}: {error}.") from None
    if not claims:
        raise UsageError(f"{path} holds no claims.")
    if unused:
        log.info("%s: not used: %s.", path, ", ".join(sorted(unused)[:20]))
    return claims


def jpegs_of(images: Sequence[Path], kind: str) -> Iterator[bytes]:
    for image in images:
        try:
            limits = USUAL_LIMITS.for_each(len(images), kind)
            yield ImageFolder(image.absolute().parent).fitted(image.name, None, limits)[0]
        except ImageFault as fault:
            raise ImageFault(fault.reason, f"{image} ({fault})") from None


def _text(text: object, name: str) -> str:
    most = MAX_TEXT_CHARACTERS if name == "text" else MAX_CLAIM_CHARACTERS
    if not isinstance(text, str):
        raise ValueError(f'"{name}" must be a text')
    if len(text) > most:
        raise ValueError(f'"{name}" has {len(text):,} characters, and the limit is {most:,}')
    return text.strip()


def _kind(fields: dict[str, Any], has_text: bool, images: int) -> str:
    usual = "images" if images > 1 else "text" if not images else "image_text" if has_text else "image"
    fitting = (kind for kind, traits in KINDS.items() if traits.fits(has_text, images))
    possible = list(dict.fromkeys([usual, *(kind for kind in fitting if KINDS[kind].text != "hidden")]))
    named = plain_name(str(fields.get("kind", "")))  # claim sets often have a `kind` of their own, such as add_obj
    if named in KINDS and named not in possible:
        raise ValueError(f'with these fields, "kind" can be {" or ".join(possible)}, and not {named}')
    return named if named in possible else possible[0]


def _label(fields: dict[str, Any], needed: bool) -> bool | None:
    try:
        return label_value(fields)
    except ValueError:
        if needed:
            raise
        return None
