"""What the asking stage needs of a teacher. The embedded teacher and the vLLM client both provide it."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from time import monotonic
from typing import Any, NamedTuple, Protocol

from distill.core.errors import TeacherError
from distill.core.money import Price, Usage
from distill.core.records import AttemptKey, Fault, Reply
from distill.core.teacher_settings import Sampling
from distill.runtime.event_loop import beside, every
from distill.teacher.api import SHARED_KEY


@dataclass(frozen=True, slots=True)
class Request:
    """One user turn: the opening, then the images, then the text.

    It has no system message. vLLM hands each message to the chat template as a list of parts, and GLM's template
    prints a system message as it gets it: as a Python list.
    """

    opening: str
    """The fixed wording. It comes first, where the server's prefix cache can match it."""
    text: str
    jpegs_base64: tuple[bytes, ...]
    sampling: Sampling
    seed: int
    grammar: str | None = None
    logprobs: bool = False
    """Skip the thinking, and get the log-probabilities of the answer's first token."""

    def parts(self, image: Callable[[bytes], Mapping[str, object]]) -> list[Mapping[str, object]]:
        """The content of the user turn. Templates join parts with no separator, and do not number their images."""
        parts: list[Mapping[str, object]] = [{"type": "text", "text": f"{self.opening}\n\n"}] if self.opening else []
        if len(self.jpegs_base64) < 2:
            return [*parts, *map(image, self.jpegs_base64), {"type": "text", "text": self.text}]
        for number, jpeg in enumerate(self.jpegs_base64, 1):
            parts += [{"type": "text", "text": "\n" * (number > 1) + f"Image {number}: "}, image(jpeg)]
        return [*parts, {"type": "text", "text": f"\n{self.text}"}]


class Answer(NamedTuple):
    reply: Reply
    sent: Mapping[str, object]
    """The fields that were really sent."""
    server: Any = None
    """For the teacher's own use, as is the time."""
    sent_at: float = 0
    logprobs: Sequence[tuple[str, float]] | None = None
    """Where they were asked for: the likeliest first tokens. None if the server gives no log-probabilities."""


class Trial(NamedTuple):
    """The requests of one attempt, and how their replies are checked. Asked again, it tests a server."""

    requests: Sequence[Request]
    is_usable: Callable[[Sequence[Reply]], bool]

    @property
    def has_image(self) -> bool:
        return bool(self.requests[0].jpegs_base64)


class Symptom(Enum):
    GARBLED = auto()
    """Such as `!!!!!!!!`, which an engine writes once its numbers have turned to NaN."""
    SPACES_LOST = auto()
    ONLY_REASONING = auto()
    NO_REPLY = auto()


@dataclass(eq=False, slots=True)
class Doubt:
    """The open question whether a failed attempt was the fault of its input or of a server."""

    attempt: AttemptKey | None
    """None where the request failed, and so no reply is stored."""
    sent_at: float
    symptom: Symptom | None
    distrust: Callable[[AttemptKey, str], None]
    urgent: bool = False
    """The server is likely at fault, so the repair should wait for the answer."""
    raised_at: float = field(default_factory=monotonic)
    awaited_at: float = math.inf
    _sound: bool | None = None
    _ended: asyncio.Event = field(default_factory=asyncio.Event)

    async def stands(self, decisive: bool) -> bool:
        """Wait for the answer. If False, ask the attempt again. A `decisive` attempt would drop its input."""
        self.awaited_at = min(self.awaited_at, monotonic())
        await self._ended.wait()
        if self._sound is None and decisive:
            self.end(False, "the server failed soon after")
        return self._sound is not False

    def end(self, sound: bool | None, reason: str = "") -> None:
        """None is for a server that can no longer be examined. It keeps the benefit of a slight doubt."""
        self._sound = False if sound is None and self.urgent else sound
        if self._sound is False and self.attempt:
            self.distrust(self.attempt, reason)
        self._ended.set()


class Ledger(Protocol):
    """What a teacher puts on record about its servers."""

    def distrust(self, attempt: AttemptKey, reason: str) -> None:
        """The replies that this run has stored for the attempt do not count."""

    def note_crash(self, attempt: AttemptKey) -> None:
        """A server went down with the attempt in flight."""

    def crashes(self, attempt: AttemptKey) -> int:
        """How often that was, in all runs."""


class Account(Protocol):
    """Where one model's requests are paid from."""

    @property
    def price(self) -> Price | None: ...

    async def hold(self, amount: float, first: bool) -> None:
        """Wait until the most that a request can cost is set aside. Raises OutOfMoney."""

    def settle(self, held: float, usage: Usage | None) -> None:
        """With None, nobody knows what the request has cost."""


@dataclass(frozen=True)
class Access:
    """On what terms a server is asked."""

    account: Account | None = None
    rpm: float | None = None
    """For each endpoint."""
    paces: dict[str, Any] = field(default_factory=dict)
    """By URL. A teacher and a judge at one endpoint share its rate limit."""
    key: str = SHARED_KEY
    """The environment variable of its key."""
    thinking_trial: Request | None = None
    """If the teacher's whole thinking is needed: a request that shows whether the server returns it."""


class Unanswerable(Exception):
    """The teacher answers other requests, but not this one."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.fault = Fault(reason, detail)


class Client(Protocol):
    """A model that takes many requests at once: a teacher or a judge. Use it within `at_work`."""

    @property
    def capacity(self) -> int:
        """How many inputs to work on at once, so that the model never waits."""

    async def work_in_background(self) -> None:
        """Runs beside the requests until cancelled. Raises TeacherError to end the command."""

    async def close(self) -> TeacherError | None:
        """Call it once nothing is in flight. Returns an error if the last replies came from other weights."""


@asynccontextmanager
async def at_work(client: Client, sync: Callable[[], None]) -> AsyncIterator[None]:
    """`sync` puts what has arrived on disk, and is called twice a second."""
    try:
        async with beside(client.work_in_background(), every(0.5, lambda: asyncio.to_thread(sync))):
            yield
    finally:
        late_error = await client.close()
    if late_error:
        raise late_error


class Teacher(Client, Protocol):
    @property
    def status(self) -> str:
        """Why nothing moves, or ""."""

    @property
    def most_rpm(self) -> float:
        """The requests a minute that a rate limit allows, as far as one is known."""
        return math.inf

    async def ask(self, attempt: AttemptKey, request: Request) -> Answer:
        """Retries and waits out a server's trouble. Raises Unanswerable only if the request itself is at fault."""

    def learn(self, trial: Trial, proven: bool) -> None:
        """Keep a control input: one that has succeeded before, or else one that any teacher can answer."""
        return

    def checked(self, attempt: AttemptKey, trial: Trial, answers: Sequence[Answer], passed: bool) -> Sequence[Doubt]:
        """Tell the teacher the verdict. If it has not `passed`, it counts only if the returned doubts stand."""
        return ()

    async def can_constrain(self) -> bool:
        """Whether a grammar or a thinking budget would be honoured."""
        return False
