"""Reading a file of claims. All of it is checked, its images too, before a judge is paid."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from distill.core.errors import UsageError, log
from distill.core.files import json_lines
from distill.core.ids import digest_bytes, subject_id
from distill.core.records import KINDS
from distill.images.fitting import ImageFault
from distill.images.folder import ImageFolder
from distill.labels.labels_file import label_value
from distill.sources.inputs import MAX_TEXT_CHARACTERS
from distill.sources.tables.values import plain_name

MAX_CLAIM_CHARACTERS = 2000

_FIELDS = ("claim", "image", "text", "kind", "label", "item", "unit", "by")


class Claim(NamedTuple):
    claim: str
    subject: str
    kind: str
    text: str
    image: Path | None
    label: bool | None
    item: str = ""
    """If it is from a label sheet."""


def read_claims(path: Path, image_root: Path | None, labelled: bool) -> list[Claim]:
    """With `labelled`, every claim must have a label, though that may be "cannot tell"."""
    image_digest = cache(lambda image: digest_bytes(jpeg_of(image)))
    claims, unused = [], set[str]()
    for line, record in json_lines(path):
        try:
            if not isinstance(record, dict):
                raise ValueError('expected an object such as {"claim": "a red bus", "image": "bus.jpg"}')
            given = {plain_name(name): value for name, value in record.items()}
            fields = {name: value for name, value in given.items() if value not in (None, "")}
            unused |= fields.keys() - _FIELDS
            claim, text, name = (_text(fields, name) for name in ("claim", "text", "image"))
            if not claim or not (text or name):
                raise ValueError('it needs a "claim", and an "image" or a "text" or both')
            image = (image_root or path.parent) / Path(name.replace("\\", "/")).expanduser() if name else None
            kind, label = _kind(fields, bool(text), bool(image)), _label(given, labelled)
            subject = subject_id(kind, text, image_digest(image) if image else None)
            claims.append(Claim(claim, subject, kind, text, image, label, str(fields.get("item", ""))))
        except ImageFault as fault:
            raise UsageError(f"{path}, line {line}: {fault.reason.replace('_', ' ')} {image} ({fault}).") from None
        except ValueError as error:
            raise UsageError(f"{path}, line {line}: {error}.") from None
    if not claims:
        raise UsageError(f"{path} holds no claims.")
    if unused:
        log.info("%s: not used: %s.", path, ", ".join(sorted(unused)[:20]))
    return claims


def jpeg_of(image: Path) -> bytes:
    return ImageFolder(image.absolute().parent).fitted(image.name)[0]


def _text(fields: dict[str, Any], name: str) -> str:
    text, most = fields.get(name, ""), MAX_TEXT_CHARACTERS if name == "text" else MAX_CLAIM_CHARACTERS
    if not isinstance(text, str):
        raise ValueError(f'"{name}" must be a text')
    if len(text) > most:
        raise ValueError(f'"{name}" has {len(text):,} characters, and the limit is {most:,}')
    return text.strip()


def _kind(fields: dict[str, Any], has_text: bool, has_image: bool) -> str:
    possible = ["image_text", "change"] if has_text and has_image else ["text" if has_text else "image"]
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
