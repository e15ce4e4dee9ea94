"""Guessing from earlier listings which rows are finished, so that a resumed run can start with the others."""

from collections.abc import Callable, Iterable, Mapping

from distill.core.records import ROLES, Input, Pair
from distill.sources.inputs import address
from distill.sources.pairs import TAKEN, RowStates
from distill.store.lock import Partition
from distill.store.manifest import Recipe

OPEN, DONE = TAKEN, TAKEN + 1


class FinishedRows:
    """Sets a row's state to `DONE` once neither of its sides seems to need a request. A wrong guess costs only time."""

    def __init__(
        self,
        row_states: RowStates,
        recipes: Mapping[str, Recipe],
        partition: Partition,
        has_ended: Callable[[str, str], bool],
    ) -> None:
        self._row_states, self._recipes, self._partition, self._has_ended = row_states, recipes, partition, has_ended
        self._sides = {
            subset: (bytearray(len(states)), bytearray(len(states))) for subset, states in row_states.items()
        }

    def learn(self, pairs: Iterable[Pair]) -> None:
        """Give the newest pairs first, since the first listing that has opened a side decides its state."""
        for pair in pairs:
            subset, row = pair.subset, pair.row
            if row < len(self._row_states.get(subset, b"")) and self._row_states[subset][row] == OPEN:
                qry, pos = self._sides[subset]
                qry[row] = qry[row] or self._state(pair, ROLES[0], pair.qry)
                pos[row] = pos[row] or self._state(pair, ROLES[1], pair.pos)
                if qry[row] == pos[row] == DONE:
                    self._row_states[subset][row] = DONE

    def _state(self, pair: Pair, role: str, side: Input) -> int:
        """0 if the pair was listed by a partition that did not open this side."""
        if pair.qry.fault or pair.pos.fault:
            return DONE
        if self._partition.of > 1 and not self._partition.owns(address(role, side.text, side.image_path)):
            return DONE
        if not side.id:
            return 0
        return DONE if self._has_ended(self._recipes[side.kind].id, side.id) else OPEN
