"""Whether the authors' trainer would read a variant as it is defined. `export` asks before it writes."""

from pathlib import Path

from distill.core.errors import log
from distill.evidence.schema import DEFAULT_SCHEMA, load_schema
from distill.shards.variant_folder import VariantCard
from distill.targets.variants import split_variant
from distill.validation.audit import audit

_TOLERATED_REENCODING = 0.01


def why_misread(card: VariantCard, folder: Path) -> str | None:
    """Why the authors' trainer would not train this variant as it is defined, if it would not."""
    _, readout = split_variant(card.variant)
    theirs = load_schema(DEFAULT_SCHEMA).tokens
    if card.unit_schema.tokens != theirs:
        return f"it knows only the tokens {' '.join(theirs)}"
    if card.written_tokens != theirs:
        return f"it always reads every token, and these targets hold only {card.written_tokens[0]}"
    if card.read_tokens != theirs:
        return "it always reads every token, and so would train it as Boundary"
    if readout == "distributed":
        found = audit([folder])
        changed, total = found.not_reencoded[card.variant], 2 * found.rows
        reason = f"it encodes the text anew, and {changed:,} of {total:,} targets would get other ids"
        if changed > _TOLERATED_REENCODING * total:
            return reason
        if changed:
            log.warning("The authors' trainer will read a few targets slightly amiss: %s.", reason)
    return None
