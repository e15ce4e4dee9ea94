"""Organizations: what text a target holds, and the order in which an input's spans stand."""

from collections.abc import Sequence
from hashlib import sha256
from itertools import count

Order = tuple[int, ...]  # for each line of a target, the schema index of its span


def semantic(k: int) -> Order:
    return tuple(range(k))


def mixed(k: int, seed: int, draw_id: str, allow_identity: bool = True) -> Order:
    """Uniform over all k! orders. It depends on no other row, and on no library's random generator."""
    redraws = count(1)
    key = f"{seed}:{draw_id}"
    while True:
        order = tuple(sorted(range(k), key=lambda index: sha256(f"{key}:{index}".encode()).digest()))
        if allow_identity or k == 1 or order != semantic(k):
            return order
        key = f"{seed}:{draw_id}/{next(redraws)}"


def arranged(spans: Sequence[str], order: Order, thought: str = "") -> list[str]:
    """The spans in order. A chain of thought is joined to the first span, so it gets no token of its own."""
    ordered = [spans[index] for index in order]
    return ["\n".join([thought, *ordered[:1]]), *ordered[1:]] if thought else ordered
