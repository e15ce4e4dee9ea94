"""What runs a student for `evaluate` and `embed`: transformers in this process, or vLLM's servers."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from distill.core.ids import digest
from distill.student.generations import Generation
from distill.student.record import read_record
from distill.student.settings import EncodeSettings
from distill.training import processes

if TYPE_CHECKING:
    from distill.student.data.prompts import NamedInput
    from distill.student.decoding import Tag
    from distill.student.embedder import Embedder
    from distill.student.served import ServedStudent


class Backend:
    def __init__(self, student: Path, settings: EncodeSettings) -> None:
        self.record, self.at_once, self._student = read_record(student), settings.at_once, student
        self._limit = settings.max_new_tokens or self.record.max_new_tokens
        self._bf16 = processes.has_bf16() if settings.bf16 is None else settings.bf16
        self._served = None
        if settings.endpoints:
            from distill.student.served import ServedStudent

            self._served = ServedStudent(student, self.record, settings.endpoints)
        self.id = digest(
            "encodings", self.record.weights_id, self._limit, self._served.weights if self._served else self._bf16
        )
        """A hash of all that shapes an encoding."""

    def encode(self, inputs: Iterable[tuple["Tag", "NamedInput"]]) -> Iterator[tuple["Tag", Generation]]:
        """Each with its input's tag, in the order in which they end."""
        if first := list(islice(inputs := iter(inputs), 1)):
            yield from self.load().generate_each(chain(first, inputs), self.at_once, self._limit)

    def load(self) -> "Embedder | ServedStudent":
        return self._served or self._embedder

    @cached_property
    def _embedder(self) -> "Embedder":
        """It is loaded only once there is something to encode."""
        from distill.student.embedder import Embedder

        return Embedder.from_pretrained(self._student, bf16=self._bf16)
