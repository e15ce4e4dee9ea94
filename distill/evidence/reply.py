"""What a teacher returned, and where its thinking ends."""

from dataclasses import dataclass
from typing import NamedTuple

THINK_OPEN, THINK_CLOSE = "<think>", "</think>"
CRASHES_SERVER = "crashes_server"  # a fault's reason


class AttemptKey(NamedTuple):
    """Names one try at one input: one reply, or one for each unit."""

    recipe: str
    input: str
    round: int
    rung: int


@dataclass(frozen=True, slots=True)
class Reply:
    answer: str
    thinking: str = ""
    finish_reason: str = "stop"
    prompt_tokens: int = 0
    completion_tokens: int = 0
    thinking_tokens: int | None = None


@dataclass(frozen=True, slots=True)
class Fault:
    """Why something is not usable: a name to count by, and a detail to read."""

    reason: str
    detail: str


def split_thinking(content: str) -> tuple[str, str]:
    """(thinking, answer) of text that no reasoning parser has split. Joined, they are the text again."""
    thinking, close, answer = content.rpartition(THINK_CLOSE)
    if answer.lstrip().startswith(THINK_OPEN):
        return content, ""
    return thinking + close, answer


def without_thinking(content: str) -> str:
    """The answer alone, also where the teacher began to think again after it."""
    if "think>" not in content:
        return content
    return split_thinking(content)[1].partition(THINK_OPEN)[0]
