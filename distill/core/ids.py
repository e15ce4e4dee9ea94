"""Ids. Stored replies are found by these hashes, so a change here needs a new format version."""

from hashlib import sha256

import orjson

from distill.core.records import PerImage


def digest(purpose: str, *parts: object) -> str:
    """128 bits of SHA-256 over a versioned JSON array, which keeps the parts from running together."""
    return sha256(orjson.dumps([f"{purpose}/1", *parts], option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]


def digest_bytes(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]


def input_id(role: str, text: str, image_digest: PerImage | None, kind: str | None = None) -> str:
    """Give `kind` only where it sets this input apart from the usual one with the same text and image."""
    return digest("input", role, text, image_digest, *([kind] if kind else []))


def subject_id(kind: str, shown_text: str, image: PerImage | None) -> str:
    """What a judge sees of an input. `image` is its digest, or its path where no digest is known."""
    return digest("subject", kind, shown_text, image)
