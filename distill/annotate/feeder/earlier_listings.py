"""Reading the earlier listings, to guess which rows are finished, so that a resumed run can start with the others."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from distill.core.records import ROLES, Pair
from distill.sources.inputs import address
from distill.sources.pairs import TAKEN, RowStates
from distill.store.entries import reply_key
from distill.store.journal import Piece, in_pieces
from distill.store.listing import all_listings, listed_records, pair_of
from distill.store.lock import Partition

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

OPEN, DONE = TAKEN, TAKEN + 1
_UNOPENED = 0  # a side that was listed by a partition which did not open it
_SAMPLED = 32  # pairs of each piece


class Listed(NamedTuple):
    """What a resumed run needs of a piece of a listing."""

    path: Path
    last_position: int
    rows: dict[str, "NDArray[np.uint64]"]
    """By subset, a line for each pair: its row, and then each side's state and the key of its replies."""
    digests: list[tuple[str, str, str]]
    sample: list[Pair]


def read_earlier(run: Path, recipes: Mapping[str, str], partition: Partition) -> Iterator[Listed]:
    """The newest listing comes first. `recipes` has each kind's recipe id."""
    return filter(None, in_pieces(partial(_reading, recipes, partition), all_listings(run)))


class FinishedRows:
    """Sets a row's state to `DONE` once neither of its sides seems to need a request. A wrong guess costs only time."""

    def __init__(self, row_states: RowStates, ended: "NDArray[np.uint64]") -> None:
        import numpy as np

        self._ended = np.append(ended, np.uint64(2**64 - 1))  # so that a search for any key ends on an entry
        self._states = {subset: np.frombuffer(states, np.uint8) for subset, states in row_states.items()}
        self._sides = {subset: np.zeros((len(states), len(ROLES)), np.uint8) for subset, states in row_states.items()}

    def learn(self, listed: Listed) -> None:
        """Give the newest pairs first, since the first listing that has opened a side decides its state."""
        import numpy as np

        for subset in listed.rows.keys() & self._states.keys():
            states, sides = self._states[subset], self._sides[subset]
            lines = listed.rows[subset][listed.rows[subset][:, 0] < len(states)]
            rows, found, keys = lines[:, 0].astype(np.intp), lines[:, 1::2], lines[:, 2::2]
            found[(found == OPEN) & (self._ended[self._ended.searchsorted(keys)] == keys)] = DONE
            sides[rows] = np.where(sides[rows] == _UNOPENED, found, sides[rows])
            states[rows[(states[rows] == OPEN) & (sides[rows] == DONE).all(axis=1)]] = DONE


def _reading(recipes: Mapping[str, str], partition: Partition) -> Callable[[Piece], Listed | None]:
    """It works on the records as they are stored, since making a `Pair` of each would double the time."""

    def state_and_key(role: str, side: dict[str, Any]) -> tuple[int, int]:
        if partition.of > 1 and not partition.owns(address(role, side["text"], side["image_path"])):
            return DONE, 0
        return (OPEN, reply_key(recipes[side["kind"]], side["id"])[0]) if side["id"] else (_UNOPENED, 0)

    def read(piece: Piece) -> Listed | None:
        import numpy as np

        if not (records := list(listed_records(piece.path, piece.start, piece.end))):
            return None
        lines, digests = defaultdict[str, list[int]](list), []
        for record in records:
            line, has_fault = lines[record["subset"]], record["qry"]["fault"] or record["pos"]["fault"]
            line.append(record["row"])
            for role in ROLES:
                line += (DONE, 0) if has_fault else state_and_key(role, record[role])
                if (side := record[role])["image_digest"]:
                    digests.append((side["image_path"], side["image_stamp"], side["image_digest"]))
        rows = {subset: np.array(found, np.uint64).reshape(-1, 5) for subset, found in lines.items()}
        sample = list(map(pair_of, records[:: 1 + len(records) // _SAMPLED]))
        return Listed(piece.path, records[-1]["position"], rows, digests, sample)

    return read
