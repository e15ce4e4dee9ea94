"""The records that flow through the pipeline. Their field names are stored in run folders, and so must not change."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

ROLES = ("qry", "pos")  # MMEB's names for the two sides of a pair: the query and its positive
Kind = Literal["image", "text", "change", "image_text"]
KINDS: tuple[Kind, ...] = get_args(Kind)
CRASHES_SERVER, CONTENT_FILTER, TWIN = "crashes_server", "content_filter", "same_as_another_image"
BEYOND_REPAIR = (CRASHES_SERVER, CONTENT_FILTER, TWIN)  # the reasons that drop an input on whatever rung it is


@dataclass(frozen=True, slots=True)
class Fault:
    """Why something is not usable: a reason to count by, and a detail to read."""

    reason: str
    detail: str


@dataclass(slots=True)  # not frozen, which would cost seconds in a listing of a million
class Input:
    """One side of a pair: a text, an image, or both. The teacher sees one at a time."""

    text: str
    kind: str
    image_path: str | None = None
    id: str | None = None
    """None if it has a fault, or if another partition owns it and this one has not opened its image."""
    image_stamp: str | None = None
    """The image's size and time, to notice a change without reading it."""
    image_digest: str | None = None
    fault: Fault | None = None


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
