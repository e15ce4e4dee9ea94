"""The seam between what is asked and how it is sent."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from distill.evidence.reply import Fault, Reply
from distill.teacher.config import Sampling


@dataclass(frozen=True, slots=True)
class Request:
    system: str
    user: str
    jpeg_base64: bytes | None
    sampling: Sampling
    seed: int
    grammar: str | None = None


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
