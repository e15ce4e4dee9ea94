"""The seam between what is asked and how it is sent."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from distill.evidence.reply import Fault, Reply
from distill.teacher.config import Sampling


@dataclass(frozen=True, slots=True)
class Request:
    """One user turn: the opening, then the image, then the text.

    No system message is sent. vLLM hands each message to the chat template as a list of parts, and GLM's template
    prints a system message as it gets it: as a Python list.
    """

    opening: str
    """The fixed wording. It comes first, where the server's prefix cache can match it."""
    text: str
    jpeg_base64: bytes | None
    sampling: Sampling
    seed: int
    grammar: str | None = None

    def parts(self, image: Mapping[str, object]) -> list[Mapping[str, object]]:
        """The content of the user turn, with `image` as its image part. Templates join parts with no separator."""
        opening = [{"type": "text", "text": f"{self.opening}\n\n"}] if self.opening else []
        return [*opening, *([image] if self.jpeg_base64 else []), {"type": "text", "text": self.text}]


class Unanswerable(Exception):
    """The teacher is well, and still this one request fails."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.fault = Fault(reason, detail)


class Teacher(Protocol):
    @property
    def capacity(self) -> int:
        """How many inputs to work on at once, so that the teacher never waits."""

    @property
    def status(self) -> str:
        """Why nothing moves, or ""."""

    async def ask(self, request: Request) -> tuple[Reply, Mapping[str, object]]:
        """The reply, and the fields really sent. Waits out whatever is not this request's own fault."""

    async def can_constrain(self) -> bool:
        """Whether a grammar or a thinking budget would be honoured."""

    async def keep(self) -> None:
        """Runs beside the requests until cancelled, then frees what it holds. Raises TeacherError to end the run."""
