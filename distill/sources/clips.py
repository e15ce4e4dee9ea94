"""A video is a folder or a list of frames, and a clip is the frames that are drawn from it."""

from collections.abc import Sequence
from typing import NamedTuple

from distill.core.records import PerImage, per_image

FRAMES = 8


class Hint(NamedTuple):
    """What the source tells of a side, beyond its text and paths."""

    kind: str = ""
    skips_frames: bool = False


NO_HINT = Hint()


def drawn(frames: Sequence[str]) -> tuple[PerImage, Hint]:
    """Evenly from the first to the last, rounded down, as VLM2Vec draws them."""
    is_long = len(frames) > FRAMES
    chosen = [frames[at * (len(frames) - 1) // (FRAMES - 1)] for at in range(FRAMES)] if is_long else frames
    return per_image(chosen) or "", Hint("clip", is_long)
