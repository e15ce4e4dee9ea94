"""Which rows a resumed run can leave for later, going by the earlier listings. A wrong guess costs only time."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from distill.sources.pairs import TAKEN, Marks
from distill.sources.sides import address
from distill.store.listing import ROLES
from distill.store.lock import Partition
from distill.store.manifest import Recipe

OPEN, DONE = TAKEN, TAKEN + 1


class Guess:
    """Changes a row's mark to `DONE` once both of its sides seem to need nothing from this partition."""

    def __init__(
        self, marks: Marks, recipes: Mapping[str, Recipe], partition: Partition, has_ended: Callable[[str, str], bool]
    ) -> None:
        self._marks, self._recipes, self._partition, self._has_ended = marks, recipes, partition, has_ended
        self._sides = {subset: (bytearray(len(own)), bytearray(len(own))) for subset, own in marks.items()}

    def learn(self, records: Iterable[dict[str, Any]]) -> None:
        """The first record that tells of a side decides it, so give the newest first."""
        for record in records:
            subset, row = record["subset"], record["row"]
            if row < len(self._marks.get(subset, b"")) and self._marks[subset][row] == OPEN:
                qry, pos = self._sides[subset]
                qry[row] = qry[row] or self._side(record, ROLES[0])
                pos[row] = pos[row] or self._side(record, ROLES[1])
                if qry[row] == pos[row] == DONE:
                    self._marks[subset][row] = DONE

    def _side(self, record: dict[str, Any], role: str) -> int:
        """0 where the record is of a partition that did not open this side."""
        side, partition = record[role], self._partition
        if record["qry"]["fault"] or record["pos"]["fault"]:
            return DONE
        if partition.of > 1 and not partition.owns(address(role, side["text"], side["image_path"])):
            return DONE
        if not side["id"]:
            return 0
        return DONE if self._has_ended(self._recipes[side["kind"]].id, side["id"]) else OPEN
