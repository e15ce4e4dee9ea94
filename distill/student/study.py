"""The study: six variants under one budget and one batch order, each trained and evaluated for every seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from distill.core.errors import UsageError
from distill.core.ids import digest
from distill.metrics.estimates import estimate
from distill.student.data.shards import Shards
from distill.student.evaluation.evaluation_set import EvaluationSet
from distill.student.evaluation.scoring import interaction
from distill.student.evaluation.stage import Evaluation
from distill.student.record import StudentRecord
from distill.student.settings import EncodeSettings, TrainSettings
from distill.student.training.plan import plan_training
from distill.student.training.stage import saved_progress, train
from distill.training import processes
from distill.training.study import Cell, Study


@dataclass(frozen=True)
class VariantStudy(Study):
    shards: Mapping[str, Shards]
    model: str
    training: TrainSettings
    template: Path | None
    evaluation_set: EvaluationSet
    encoding: EncodeSettings

    def check(self) -> None:
        if len({item.pairs_fingerprint for item in self.shards.values()}) > 1:
            raise UsageError("The six variants do not hold the same pairs. Make them in one `distill build`.")
        done = [cell for cell in self.cells if self.result_path(cell).is_file()]
        records = {cell: StudentRecord.parse(self.result(cell)["record"], str(cell)) for cell in done}
        count = processes.count()
        if done == self.cells:  # one process can print the table of cells that took many
            alike = (item for item in records.values() if item.settings.batch_size == self.training.batch_size)
            count = next((item.processes for item in alike), count)
        for cell in self.cells:
            saved_progress(folder := self.out / str(cell), plan := self._plan(cell, count))
            if cell in records:
                records[cell].require_same_training(plan, folder)

    def train(self, cell: Cell) -> None:
        train(self.shards[cell.arm], self._plan(cell, processes.count()), self.out / str(cell))

    def measure(self, cell: Cell) -> dict[str, Any]:
        evaluation = Evaluation(self.out / str(cell), self.evaluation_set, self.encoding)
        record, tokens = evaluation.record.model_dump(mode="json"), evaluation.record.read_tokens
        hits = {task: "".join("01"[int(hit)] for hit in found) for task, found in evaluation.hits(tokens).items()}
        return {"record": record, "report": evaluation.report(tokens), "hits": hits}

    def result_path(self, cell: Cell) -> Path:
        name = digest("result", self.evaluation_set.fingerprint, self.encoding.max_new_tokens, self.encoding.bf16)
        return self.out / "results" / name / f"{cell}.json"

    def summed_up(self, results: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
        first = results[self.arms[0]][0]
        tasks = [
            {
                arm: np.array([list(each["hits"][task]) for each in by_seed], np.float64)
                for arm, by_seed in results.items()
            }
            for task in first["hits"]
        ]
        found = compare(tasks)
        for arm, figures in found["cells"].items():
            figures |= _generation_figures([each["report"] for each in results[arm]])
        shared = {name: first["record"][name] for name in ("model", "steps", "contrastive_pool")}
        return shared | {"queries": first["report"]["queries"]} | found

    def _plan(self, cell: Cell, count: int) -> StudentRecord:
        settings = self.training.changed({"seed": cell.seed})
        return plan_training(self.shards[cell.arm], self.model, settings, self.template, count)


def compare(tasks: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The six Recall@1 and their interaction. Each task has, by variant, its hits as seeds by queries.

    The interaction is taken query by query, so its bootstrap is paired: each draw gives all cells the same queries.
    """
    cells = {variant: estimate(*(task[variant] for task in tasks)) for variant in tasks[0]}
    return {
        "cells": {variant: {"recall_at_1": cell.pop("value"), **cell} for variant, cell in cells.items()},
        "interaction": estimate(*map(interaction, tasks)),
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
