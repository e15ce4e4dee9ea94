"""The study: six variants under one budget and one batch order, each trained and evaluated for every seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np

from distill.core.errors import UsageError, file_errors
from distill.core.files import read_json, write_json
from distill.core.ids import digest
from distill.core.settings import FORMAT_VERSION, require_known_version
from distill.student import processes
from distill.student.data.shards import Shards
from distill.student.evaluation.evaluation_set import EvaluationSet
from distill.student.evaluation.scoring import Floats, bootstrap, interaction
from distill.student.evaluation.stage import Evaluation
from distill.student.record import StudentRecord
from distill.student.settings import EncodeSettings, TrainSettings
from distill.student.training.plan import plan_training
from distill.student.training.stage import saved_progress, train
from distill.targets.variants import VARIANTS

REPORT = "study.json"


class Cell(NamedTuple):
    variant: str
    seed: int

    def __str__(self) -> str:
        return f"seed-{self.seed}/{self.variant}"


@dataclass(frozen=True)
class Study:
    """The study keeps its state in its cells' folders alone, so cells can run as separate jobs, in any order."""

    out: Path
    shards: Mapping[str, Shards]
    model: str
    seeds: Sequence[int]
    training: TrainSettings
    template: Path | None
    evaluation_set: EvaluationSet
    encoding: EncodeSettings

    @property
    def cells(self) -> list[Cell]:
        return [Cell(variant, seed) for seed in self.seeds for variant in VARIANTS]

    @file_errors()
    def pending(self) -> list[Cell]:
        """The cells that have no result yet. Raises an error if a finished cell was trained with other settings."""
        if len({item.pairs_fingerprint for item in self.shards.values()}) > 1:
            raise UsageError("The six variants do not hold the same pairs. Make them in one `distill build`.")
        if (self.out / REPORT).is_file():
            require_known_version(read_json(self.out / REPORT).get("format_version"), self.out / REPORT)
        records = {cell: self._result(cell)[0] for cell in self.cells if self._result_path(cell).is_file()}
        pending = [cell for cell in self.cells if cell not in records]
        count = processes.count()
        if not pending:  # one process can print the table of cells that took many
            alike = (item for item in records.values() if item.settings.batch_size == self.training.batch_size)
            count = next((item.processes for item in alike), count)
        for cell in self.cells:
            plan, folder = self._plan(cell, count), self.out / str(cell)
            saved_progress(folder, plan)
            if cell in records:
                records[cell].require_same_training(plan, folder)
        return pending

    def train(self, cell: Cell) -> None:
        train(self.shards[cell.variant], self._plan(cell, processes.count()), self.out / str(cell))

    @file_errors()
    def evaluate(self, cell: Cell) -> None:
        evaluation = Evaluation(self.out / str(cell), self.evaluation_set, self.encoding)
        if processes.rank() == 0:
            tokens = evaluation.record.read_tokens
            result = {
                "format_version": FORMAT_VERSION,
                "record": evaluation.record.model_dump(mode="json"),
                "report": evaluation.report(tokens),
                "hits": {
                    task: "".join("01"[int(hit)] for hit in task_hits)
                    for task, task_hits in evaluation.hits(tokens).items()
                },
            }
            write_json(self._result_path(cell), result)
        processes.wait_for_all()

    @file_errors()
    def report(self) -> dict[str, Any]:
        results = {cell: self._result(cell) for cell in self.cells}
        record = results[self.cells[0]][0]
        reports = {cell: report for cell, (_, report, _) in results.items()}
        report = {
            "format_version": FORMAT_VERSION,
            "model": record.model,
            "steps": record.steps,
            "contrastive_pool": record.contrastive_pool,
            "queries": reports[self.cells[0]]["queries"],
            "seeds": list(self.seeds),
            **compare({cell: hits for cell, (_, _, hits) in results.items()}),
        }
        for variant, figures in report["cells"].items():
            figures |= _generation_figures([reports[Cell(variant, seed)] for seed in self.seeds])
        write_json(self.out / REPORT, report)
        return report

    def _plan(self, cell: Cell, count: int) -> StudentRecord:
        settings = self.training._with({"seed": cell.seed})
        return plan_training(self.shards[cell.variant], self.model, settings, self.template, count)

    def _result_path(self, cell: Cell) -> Path:
        """Another evaluation gets another file, and so needs no new training."""
        name = digest("result", self.evaluation_set.fingerprint, self.encoding.max_new_tokens, self.encoding.bf16)
        return self.out / "results" / name / f"{cell}.json"

    def _result(self, cell: Cell) -> tuple[StudentRecord, dict[str, Any], list[Floats]]:
        path = self._result_path(cell)
        result = read_json(path)
        require_known_version(result.get("format_version"), path)
        hits: list[Floats] = [np.array(list(task_hits), dtype=np.float64) for task_hits in result["hits"].values()]
        return StudentRecord._from(result["record"], str(path)), result["report"], hits


def compare(hits: Mapping[Cell, Sequence[Floats]]) -> dict[str, Any]:
    """The six Recall@1 and their interaction, from each cell's hits: for each task, 0 or 1 for each query.

    The interaction is taken query by query, so its bootstrap is paired: each draw gives all cells the same queries.
    """
    seeds = list(dict.fromkeys(cell.seed for cell in hits))
    # For each task, by variant, an array of seeds by queries.
    tasks = [
        {variant: np.array([hits[Cell(variant, seed)][task] for seed in seeds]) for variant in VARIANTS}
        for task in range(len(next(iter(hits.values()))))
    ]
    return {
        "cells": {variant: _estimate("recall_at_1", [task[variant] for task in tasks]) for variant in VARIANTS},
        "interaction": _estimate("value", [interaction(task) for task in tasks]),
    }


def _estimate(name: str, tasks: Sequence[Floats]) -> dict[str, Any]:
    by_seed = np.mean([task.mean(axis=1) for task in tasks], axis=0).tolist()
    return {
        name: fmean(by_seed),
        "interval": bootstrap([task.mean(axis=0) for task in tasks]),
        "by_seed": by_seed,
        "seed_sd": stdev(by_seed) if len(by_seed) > 1 else None,
    }


def _generation_figures(reports: Sequence[Mapping[str, Any]]) -> dict[str, float | None]:
    """Means over the seeds."""
    bits = [report["orders"]["entropy_bits"] for report in reports if report["orders"]["texts"]]
    return {
        "well_formed_rate": fmean(report["well_formed_rate"] for report in reports),
        "fallback_rate": fmean(report["fallback_rate"] for report in reports),
        "distinct_orders": fmean(report["orders"]["distinct"] for report in reports),
        "order_entropy_bits": fmean(bits) if bits else None,
    }
