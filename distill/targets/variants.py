"""Variants: the six of the study and the paper's other arms, each an organization with a readout."""

from collections.abc import Sequence
from typing import NamedTuple

from distill.core.errors import UsageError
from distill.evidence.schema import Schema
from distill.targets.readout import Target, boundary_text, distributed, tokens_last_text
from distill.targets.tokenizer import StudentTokenizer

ORGANIZATIONS = ("semantic", "mixed")
READOUTS = ("trailing", "distributed", "boundary")
VARIANTS = tuple(f"{organization}-{readout}" for organization in ORGANIZATIONS for readout in READOUTS)
OTHER_ARMS = ("cot-trailing", "cot-semantic-boundary", "semantic-trailing5", "none-trailing5", "none-trailing")
ALL_VARIANTS = VARIANTS + OTHER_ARMS
DEFAULT_VARIANT = "semantic-boundary"


class Variant(NamedTuple):
    organization: str
    readout: str

    @property
    def thinks(self) -> bool:
        return self.organization in ("cot", "cot-semantic")

    @property
    def has_spans(self) -> bool:
        return self.organization not in ("cot", "none")

    def read_tokens(self, schema: Schema) -> tuple[str, ...]:
        return schema.tokens[-1:] if self.readout == "trailing" else schema.tokens

    def written_tokens(self, schema: Schema, trailing_keeps_tokens: bool = True) -> tuple[str, ...]:
        """The tokens that stand in a target. One that is not read is written only if there is a span for it to end."""
        return schema.tokens if self.has_spans and trailing_keeps_tokens else self.read_tokens(schema)


def split_variant(variant: str) -> Variant:
    if variant not in ALL_VARIANTS:
        raise UsageError(f"No variant {variant!r}. The variants are {', '.join(ALL_VARIANTS)}.")
    organization, _, readout = variant.rpartition("-")
    return Variant(organization, readout)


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
        made["trailing"] = _encoded([tokens_last_text(spans, tokens[-1:]) for spans in ordered_spans], tokenizer, 1)
    if "trailing5" in readouts:
        texts = [tokens_last_text(spans, tokens) for spans in ordered_spans]
        made["trailing5"] = _encoded(texts, tokenizer, len(tokens))
    if "distributed" in readouts:
        assert tokenizer is not None
        texts = ["\n".join(spans) for spans in ordered_spans]
        made["distributed"] = [
            distributed(text, ids, end_of, tokens, tokenizer.token_ids)
            for text, (ids, end_of) in zip(texts, tokenizer.with_ends(texts), strict=True)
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
