"""Readouts: where the boundary tokens stand among the spans, and which of them are read."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class Target(NamedTuple):
    text: str
    ids: list[int] | None = None
    readout_positions: list[int] | None = None


def span(label: str, text: str) -> str:
    return f"[{label}] {text or '[]'}"


def boundary_text(spans: Sequence[str], tokens: Sequence[str]) -> str:
    """Each token ends a line. Tokens stay in schema order however the spans are ordered."""
    return "\n".join([f"{span} {token}" for span, token in zip(spans, tokens, strict=True)])


def tokens_last_text(spans: Sequence[str], tokens: Sequence[str]) -> str:
    """The tokens stand together at the end, or alone where there is no text."""
    return "\n".join(spans) + (" " if spans else "") + "".join(tokens)


def distributed_cuts(length: int, k: int) -> list[int]:
    """How many of the T ids come before each token: ⌊kT/K⌋, for k from 1."""
    return [number * length // k for number in range(1, k + 1)]


def distributed(
    text: str, ids: Sequence[int], end_of: Callable[[int], int], tokens: Sequence[str], token_ids: Sequence[int]
) -> Target:
    """Spread the tokens evenly over `ids`, which encode `text`: the spans joined by newlines.

    `end_of(i)` is where the character that id i ends in stops, so a cut inside a character moves past it.
    """
    pieces: list[str] = []
    spread: list[int] = []
    positions = []
    id_start = text_start = 0
    for cut, token, token_id in zip(distributed_cuts(len(ids), len(tokens)), tokens, token_ids, strict=True):
        spread += ids[id_start:cut]
        positions.append(len(spread))
        spread.append(token_id)
        text_cut = len(text) if cut == len(ids) else max(text_start, end_of(cut - 1) if cut else 0)
        pieces += (text[text_start:text_cut], token)
        id_start, text_start = cut, text_cut
    return Target("".join(pieces), spread, positions)
