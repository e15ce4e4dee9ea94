"""The records that flow through the pipeline. Their field names are stored in run folders, and so must not change."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple, Protocol

ROLES = ("qry", "pos")  # MMEB's names for the two sides of a pair: the query and its positive
CRASHES_SERVER, CONTENT_FILTER, TWIN = "crashes_server", "content_filter", "same_as_another_image"
BEYOND_REPAIR = (CRASHES_SERVER, CONTENT_FILTER, TWIN)  # the reasons that drop an input on whatever rung it is
MAX_IMAGES = 16  # of one input

PerImage = str | tuple[str, ...]
"""A path or a digest for each of an input's images. That of a lone image stands bare, and is hashed so."""


def per_image(values: Iterable[str]) -> PerImage | None:
    found = tuple(values)
    return found if len(found) > 1 else next(iter(found), None)


def each_image(values: PerImage | None) -> tuple[str, ...]:
    return () if not values else (values,) if isinstance(values, str) else values


@dataclass(frozen=True, slots=True)
class Fault:
    """Why something is not usable: a reason to count by, and a detail to read."""

    reason: str
    detail: str


@dataclass(slots=True)  # not frozen, which would cost seconds in a listing of a million
class Input:
    """One side of a pair: a text, images, or both. The teacher sees one at a time."""

    text: str
    kind: str
    image_path: PerImage | None = None
    id: str | None = None
    """None if it has a fault, or if another partition owns it and this one has not opened its image."""
    image_stamp: PerImage | None = None
    """The image's size and time, to notice a change without reading it."""
    image_digest: PerImage | None = None
    fault: Fault | None = None

    @property
    def image_paths(self) -> tuple[str, ...]:
        return each_image(self.image_path)

    @property
    def images(self) -> list[tuple[str, str | None]]:
        """Each path with its digest, if that is known."""
        return list(zip_longest(self.image_paths, each_image(self.image_digest)))


class Asked(Protocol):
    """What the checks need to know of an input."""

    @property
    def text(self) -> str: ...

    @property
    def kind(self) -> str: ...


@dataclass(slots=True)
class Pair:
    position: int
    """From 0, among all the pairs of the run."""
    id: str
    subset: str
    row: int
    qry: Input
    pos: Input

    @property
    def sides(self) -> tuple[Input, Input]:
        return self.qry, self.pos


class AttemptKey(NamedTuple):
    """Names one attempt at one input. An attempt is one reply, or with `--ask units` one reply for each unit."""

    recipe: str
    input: str
    round: int
    rung: int


@dataclass(frozen=True, slots=True)
class Reply:
    """What the teacher returned for one request."""

    answer: str
    thinking: str = ""
    finish_reason: str = "stop"
    prompt_tokens: int = 0
    completion_tokens: int = 0
    thinking_tokens: int | None = None
    thinking_summary: str = ""
    """What some APIs return in place of the thinking. It is no chain of thought."""
    model: str | None = None
    """The version that the reply names."""
    cost: float | None = None
