"""What a student makes of an input. Once stored, it can be read at other tokens without generating again."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from distill.store.keyed import KeyedStore, floats_as_text, floats_of_text
from distill.store.migration import generations_of_format_2
from distill.training import processes


class Generation(NamedTuple):
    text: str
    """What the student wrote, without its EOS."""
    finish_reason: str
    well_formed: bool | None
    """None in a variant without generation."""
    missing: tuple[str, ...]
    """The tokens that were not written, and so have the last token's state."""
    states: dict[str, npt.NDArray[np.float32]]

    def falls_back(self, tokens: Iterable[str]) -> bool:
        return any(token in self.missing for token in tokens)


class StoredGenerations(KeyedStore):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        for record in generations_of_format_2(folder):
            is_sound = all(np.isfinite(state).all() for state in record["states"].values())
            if (key := record.pop("key")) not in self and processes.owns(key) and is_sound:
                self.keep(key, record)

    def keep(self, key: str, fields: dict[str, Any]) -> None:
        """The fields of a `Generation`, with the `batch_size` and `batch_seconds` that it was made in."""
        self.add(key, **fields | {"states": {token: floats_as_text(row) for token, row in fields["states"].items()}})

    def generation(self, key: str, with_states: bool = True) -> Generation:
        record = self.all(key)[0]
        states = {token: floats_of_text(text) for token, text in record["states"].items() if with_states}
        return Generation(
            record["text"], record["finish_reason"], record["well_formed"], tuple(record["missing"]), states
        )
