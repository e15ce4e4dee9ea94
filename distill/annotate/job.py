"""What the feeder hands to the asker."""

from typing import NamedTuple

from distill.store.history import History


class Job(NamedTuple):
    """One input that needs the teacher."""

    input_id: str
    kind: str
    text: str
    shown_text: str
    jpeg_base64: bytes | None
    round: int = 0
    history: History | None = None
    """None for an input that was never asked."""
