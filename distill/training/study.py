"""A study: several arms, each trained and measured with every seed. Its state is in its cells' files alone."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from distill.core.files import write_json
from distill.core.settings import FORMAT_VERSION, read_versioned
from distill.training import processes

_REPORT = "study.json"


class Cell(NamedTuple):
    arm: str
    seed: int

    def __str__(self) -> str:
        return f"seed-{self.seed}/{self.arm}"


@dataclass(frozen=True)
class Study(ABC):
    """Cells can run as separate jobs, in any order."""

    out: Path
    arms: Sequence[str]
    seeds: Sequence[int]

    @abstractmethod
    def check(self) -> None:
        """Raise if a cell was trained with other settings."""

    @abstractmethod
    def train(self, cell: Cell) -> None: ...

    @abstractmethod
    def measure(self, cell: Cell) -> dict[str, Any]: ...

    @abstractmethod
    def result_path(self, cell: Cell) -> Path:
        """Another evaluation gets another file, and so needs no new training."""

    @abstractmethod
    def summed_up(self, results: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
        """From what was measured: by arm, then by seed."""

    @property
    def cells(self) -> list[Cell]:
        return [Cell(arm, seed) for seed in self.seeds for arm in self.arms]

    def pending(self) -> list[Cell]:
        if (self.out / _REPORT).is_file():
            read_versioned(self.out / _REPORT)
        self.check()
        return [cell for cell in self.cells if not self.result_path(cell).is_file()]

    def evaluate(self, cell: Cell) -> None:
        result = self.measure(cell)
        if not processes.rank():
            write_json(self.result_path(cell), {"format_version": FORMAT_VERSION, **result})
        processes.wait_for_all()

    def result(self, cell: Cell) -> dict[str, Any]:
        return read_versioned(self.result_path(cell))

    def report(self) -> dict[str, Any]:
        results = {arm: [self.result(Cell(arm, seed)) for seed in self.seeds] for arm in self.arms}
        report = {"format_version": FORMAT_VERSION, "seeds": list(self.seeds), **self.summed_up(results)}
        write_json(self.out / _REPORT, report)
        return report
