"""Prices, the tokens that they apply to, and what a run has cost. Money is in the currency of the price: dollars."""

from typing import Any, NamedTuple

from pydantic import Field, model_validator

from distill.core.records import Reply
from distill.core.settings import FrozenModel


class Usage(NamedTuple):
    """What a server counts for one request, or for many."""

    prompt: int = 0
    completion: int = 0
    """The thinking too."""
    cached: int = 0
    """Those of the prompt's that the server had in its cache."""
    cost: float | None = None
    """Where the server itself says what it charges."""


class Price(FrozenModel):
    """For a million tokens. It may be written as `IN,OUT` or `IN,OUT,CACHED`."""

    prompt: float = Field(ge=0, allow_inf_nan=False)
    completion: float = Field(ge=0, allow_inf_nan=False)
    cached: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """By default that of the prompt."""

    @model_validator(mode="before")
    @classmethod
    def _from_figures(cls, value: Any) -> Any:
        if isinstance(value, dict | Price):
            return value
        figures = value if isinstance(value, list | tuple) else str(value).replace("$", "").split(",")
        if len(figures) not in (2, 3):
            raise ValueError("give IN,OUT for a million tokens, such as 0.25,2")
        return dict(zip(("prompt", "completion", "cached"), figures, strict=False))

    def of(self, usage: Usage) -> float:
        if usage.cost is not None:
            return usage.cost
        saved = 0 if self.cached is None else usage.cached * (self.prompt - self.cached)
        return (usage.prompt * self.prompt - saved + usage.completion * self.completion) / 1e6

    def __str__(self) -> str:
        return f"${self.prompt:g} for a million prompt tokens, and ${self.completion:g} for a million generated"


class Cost(FrozenModel):
    """All that has been paid for in a run folder: also probes, control inputs and replies that no shard uses."""

    total: float
    teacher: float
    judge: float
    unconfirmed: float
    """Beside the total: the most that may have been charged for requests whose replies never arrived."""

    def __str__(self) -> str:
        judge = f", of which {money(self.judge)} for the judge" if self.judge else ""
        unconfirmed = f"; up to {money(self.unconfirmed)} more for requests that were cut off"
        return f"{money(self.total)} in all{judge}{unconfirmed if self.unconfirmed else ''}"


def money(amount: float) -> str:
    """To the cent, or to three digits if that is finer."""
    digits = next((digits for digits in range(2, 8) if amount >= 10.0 ** (2 - digits)), 8 if amount else 2)
    return f"${amount:,.{digits}f}"


def cost_of(reply: Reply, price: Price | None) -> float:
    """What was paid for it, or else what its tokens come to."""
    if reply.cost is not None or not price:
        return reply.cost or 0
    return price.of(Usage(reply.prompt_tokens, reply.completion_tokens))
