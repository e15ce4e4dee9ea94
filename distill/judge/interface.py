"""What scoring needs of a judge. The embedded judge and the served one both provide it."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from distill.teacher.interface import Client

Keep = Callable[[Mapping[str, float]], None]  # stores raw scores, by claim


class Subject(NamedTuple):
    """What a judge sees of one input: never the other side of the pair, and never a file name."""

    id: str
    kind: str
    text: str
    jpegs_base64: tuple[bytes, ...]


class Judge(Client, Protocol):
    async def score(self, subject: Subject, claims: Sequence[str], keep: Keep) -> None:
        """Hand each raw score to `keep` as it arrives. Higher is truer. Raises Unanswerable if a claim gets none."""
