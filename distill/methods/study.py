"""A study: one method and its ablations, each trained with every seed, and compared on the same held-out queries."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from distill.core.errors import UsageError
from distill.methods.searches import Search
from distill.metrics.estimates import estimate, over_seeds
from distill.metrics.recall import Floats
from distill.training.study import Cell, Study

FULL = "full"


class Experiment(Protocol):
    """A method with its data. `changes` are laid over its settings."""

    search: Search
    """Among the held-out examples."""
    evaluation_id: str

    def check(self, out: Path, changes: Mapping[str, Any]) -> object: ...

    def train(self, out: Path, changes: Mapping[str, Any]) -> None: ...

    def measure(self, folder: Path) -> tuple[Floats, dict[str, float]]:
        """Whether each held-out query is answered right, and further figures."""


@dataclass(frozen=True)
class MethodStudy(Study):
    experiment: Experiment
    changes: Mapping[str, Mapping[str, Any]]
    """Of each arm."""

    def check(self) -> None:
        if not self.experiment.search.asked:
            raise UsageError("A study needs held-out examples, and this source is too small to have any.")
        for cell in self.cells:
            self.experiment.check(self.out / str(cell), {**self.changes[cell.arm], "seed": cell.seed})

    def train(self, cell: Cell) -> None:
        self.experiment.train(self.out / str(cell), {**self.changes[cell.arm], "seed": cell.seed})

    def measure(self, cell: Cell) -> dict[str, Any]:
        hits, figures = self.experiment.measure(self.out / str(cell))
        return {"hits": list(map(int, hits)), "figures": figures}

    def result_path(self, cell: Cell) -> Path:
        return self.out / str(cell) / f"result-{self.experiment.evaluation_id[:12]}.json"

    def summed_up(self, results: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
        hits = {arm: np.array([result["hits"] for result in by_seed]) for arm, by_seed in results.items()}
        queries = self.experiment.search.queries
        arms = {
            arm: {
                "recall_at_1": estimate(hits[arm], queries),
                "less_full": None if arm == FULL else estimate(hits[arm] - hits[FULL], queries, is_difference=True),
                "figures": {
                    name: over_seeds([each["figures"][name] for each in found]) for name in found[0]["figures"]
                },
            }
            for arm, found in results.items()
        }
        return {"arms": arms}
