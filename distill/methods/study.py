"""A study: one method and its ablations, each trained with every seed, and compared on the same held-out queries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Protocol

import numpy as np

from distill.core.errors import UsageError
from distill.core.files import read_json, write_json
from distill.core.settings import FORMAT_VERSION, require_known_version
from distill.methods.examples import Example
from distill.methods.recall import estimate
from distill.student.study import REPORT, Cell

FULL = "full"


class Experiment(Protocol):
    """A method with its data. `changes` are laid over its settings."""

    held_out: list[Example]
    evaluation_id: str

    def check(self, out: Path, changes: Mapping[str, Any]) -> object: ...

    def train(self, out: Path, changes: Mapping[str, Any]) -> None: ...

    def measure(self, folder: Path) -> tuple[Sequence[bool], dict[str, float]]:
        """Whether each held-out query is answered right, and further figures."""


@dataclass(frozen=True)
class MethodStudy:
    experiment: Experiment
    arms: Mapping[str, Mapping[str, Any]]
    seeds: Sequence[int]
    out: Path

    def pending(self) -> list[Cell]:
        if not self.experiment.held_out:
            raise UsageError("A study needs held-out examples, and this source is too small to have any.")
        cells = [Cell(arm, seed) for seed in self.seeds for arm in self.arms]
        for cell in cells:
            self.experiment.check(self.out / str(cell), self._changes(cell))
        return [cell for cell in cells if not self._result(cell).is_file()]

    def train(self, cell: Cell) -> None:
        self.experiment.train(self.out / str(cell), self._changes(cell))

    def evaluate(self, cell: Cell) -> None:
        hits, figures = self.experiment.measure(self.out / str(cell))
        write_json(
            self._result(cell), {"format_version": FORMAT_VERSION, "hits": list(map(int, hits)), "figures": figures}
        )

    def report(self) -> dict[str, Any]:
        results = {arm: [self._read(Cell(arm, seed)) for seed in self.seeds] for arm in self.arms}
        hits = {arm: np.array([result["hits"] for result in by_seed]) for arm, by_seed in results.items()}
        arms = {
            arm: {
                "recall_at_1": estimate(hits[arm].mean(axis=0)) | _over_seeds(hits[arm].mean(axis=1).tolist()),
                "less_full": None if arm == FULL else estimate((hits[arm] - hits[FULL]).mean(axis=0)),
                "figures": {
                    name: _over_seeds([each["figures"][name] for each in by_seed]) for name in by_seed[0]["figures"]
                },
            }
            for arm, by_seed in results.items()
        }
        write_json(
            self.out / REPORT, report := {"format_version": FORMAT_VERSION, "seeds": list(self.seeds), "arms": arms}
        )
        return report

    def _changes(self, cell: Cell) -> dict[str, Any]:
        return {**self.arms[cell.variant], "seed": cell.seed}

    def _result(self, cell: Cell) -> Path:
        return self.out / str(cell) / f"result-{self.experiment.evaluation_id[:12]}.json"

    def _read(self, cell: Cell) -> dict[str, Any]:
        require_known_version((result := read_json(self._result(cell))).get("format_version"), self._result(cell))
        return result


def _over_seeds(values: list[float]) -> dict[str, Any]:
    return {"value": fmean(values), "by_seed": values, "seed_sd": stdev(values) if len(values) > 1 else None}
