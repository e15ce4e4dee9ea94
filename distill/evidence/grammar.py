"""The regular expression that a server can hold an answer to."""

import regex

from distill.evidence.schema import Schema

# Bounds on characters take seconds to compile, and bounds on words do not. The syntax is what
# every vLLM backend accepts: no look-around, back-reference or escaped angle bracket.
_WORDS = r"[^\n< ]+( [^\n< ]+){0,59}"


def grammar(schema: Schema, unit: int | None) -> str:
    """For all units in the exact format, or for one unit's text alone."""
    lines = (rf"\[{_literal(listed.label)}\] {_WORDS} {_literal(listed.token)}" for listed in schema.units)
    # GLM opens its answer with a tag, and stops before the closing one.
    return r"\n{0,2}(<answer>)? ?" + (r"\n".join(lines) if unit is None else _WORDS)


def _literal(text: str) -> str:
    return regex.sub(r"[\[\]().*+?^$|{}]", r"\\\g<0>", text)
