"""The seam between what is asked and how it is sent."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from distill.errors import TeacherError
from distill.evidence.reply import AttemptKey, Fault, Reply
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


class Answer(NamedTuple):
    reply: Reply
    sent: Mapping[str, object]
    """The fields that were really sent."""
    server: Any = None
    """For the teacher's own use, as is the time."""
    sent_at: float = 0


class Example(NamedTuple):
    """The requests of one attempt, and how their replies are judged. Asked again, it tests a server."""

    requests: Sequence[Request]
    is_usable: Callable[[Sequence[Reply]], bool]

    @property
    def has_image(self) -> bool:
        return self.requests[0].jpeg_base64 is not None


class Doubt(Protocol):
    """Whether a failed attempt was the input's fault or a server's."""

    urgent: bool
    """A server's is likely, so repair should wait."""

    async def stands(self, decisive: bool) -> bool:
        """If not, the attempt has been distrusted and is to be made anew. A `decisive` one would drop its input."""


class Ledger(Protocol):
    """What a teacher puts on record about its servers."""

    def distrust(self, attempt: AttemptKey, reason: str) -> None:
        """The replies that this run has stored for the attempt do not count."""

    def note_crash(self, attempt: AttemptKey) -> None:
        """A server went down with the attempt in flight."""

    def crashes(self, attempt: AttemptKey) -> int:
        """How often that was, in all runs."""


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

    async def ask(self, attempt: AttemptKey, request: Request) -> Answer:
        """Waits out whatever is not this request's own fault."""

    def learn(self, example: Example, proven: bool) -> None:
        """Keep a control input: one that has succeeded before, or else one that any teacher can answer."""

    def judged(self, attempt: AttemptKey, example: Example, answers: Sequence[Answer], passed: bool) -> Sequence[Doubt]:
        """Hear what came of an attempt. One that has not `passed` counts only if the doubts about it stand."""

    async def can_constrain(self) -> bool:
        """Whether a grammar or a thinking budget would be honoured."""

    async def keep(self) -> None:
        """Runs beside the requests until cancelled. Raises TeacherError to end the run."""

    async def close(self) -> TeacherError | None:
        """Once nothing is in flight. Gives an error if the last replies turn out to be another teacher's."""
