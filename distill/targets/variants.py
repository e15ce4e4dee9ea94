"""Variants: each organization crossed with each readout, over a batch of inputs."""

from collections.abc import Sequence
from typing import Any

from distill.errors import UsageError
from distill.evidence.schema import Schema
from distill.targets.readout import Target, boundary_text, distributed, last_token_text
from distill.targets.tokenizer import StudentTokenizer

ORGANIZATIONS = ("semantic", "mixed")
READOUTS = ("trailing", "distributed", "boundary")
VARIANTS = tuple(f"{organization}-{readout}" for organization in ORGANIZATIONS for readout in READOUTS)
DEFAULT_VARIANT = "semantic-boundary"


def split_variant(variant: str) -> tuple[str, str]:
    """(organization, readout)"""
    if variant not in VARIANTS:
        raise UsageError(f"No variant {variant!r}. The variants are {', '.join(VARIANTS)}.")
    organization, _, readout = variant.partition("-")
    return organization, readout


def targets(
    ordered_spans: Sequence[Sequence[str]],
    readouts: Sequence[str],
    schema: Schema,
    tokenizer: StudentTokenizer | None,
    trailing_keeps_tokens: bool = True,
) -> dict[str, list[Target]]:
    """For each readout, one target per input, from spans that an organization has put in order."""
    tokens = schema.tokens
    made = {}
    if "boundary" in readouts or ("trailing" in readouts and trailing_keeps_tokens):
        made["boundary"] = _encoded([boundary_text(spans, tokens) for spans in ordered_spans], tokenizer, len(tokens))
    if "trailing" in readouts and trailing_keeps_tokens:
        made["trailing"] = [Target(text, ids, read and read[-1:]) for text, ids, read in made["boundary"]]
    elif "trailing" in readouts:
        made["trailing"] = _encoded([last_token_text(spans, tokens) for spans in ordered_spans], tokenizer, 1)
    if "distributed" in readouts:
        assert tokenizer is not None
        texts = ["\n".join(spans) for spans in ordered_spans]
        made["distributed"] = [
            _spread(text, encoding, tokens, tokenizer.token_ids)
            for text, encoding in zip(texts, tokenizer.with_offsets(texts), strict=True)
        ]
    return {readout: made[readout] for readout in readouts}


def _encoded(texts: Sequence[str], tokenizer: StudentTokenizer | None, last_read: int) -> list[Target]:
    if tokenizer is None:
        return [Target(text) for text in texts]
    read = tokenizer.token_ids[-last_read:]
    return [
        Target(text, ids, [ids.index(token_id) for token_id in read])
        for text, ids in zip(texts, tokenizer.ids(texts), strict=True)
    ]


def _spread(text: str, encoding: Any, tokens: Sequence[str], token_ids: Sequence[int]) -> Target:
    return distributed(text, encoding.ids, lambda at: encoding.token_to_chars(at)[1], tokens, token_ids)
