"""The study: six variants under one budget and one batch order, each trained and evaluated for every seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from distill.core.errors import UsageError
from distill.core.ids import digest
from distill.metrics.estimates import Queries, estimate, over_seeds
from distill.shards.variant_folder import build_of
from distill.store.folder import replicates_of
from distill.student.data.shards import Shards, find_variant
from distill.student.evaluation.evaluation_set import EvaluationSet
from distill.student.evaluation.scoring import interaction
from distill.student.evaluation.stage import Evaluation
from distill.student.record import StudentRecord, read_record
from distill.student.settings import EncodeSettings, TrainSettings
from distill.student.training.plan import plan_training
from distill.student.training.stage import saved_progress, train
from distill.targets.variants import VARIANTS, split_variant
from distill.training import processes
from distill.training.folder import STUDENT_RECORD, last_saved
from distill.training.study import Cell, Study

_MOST_FALLBACK = 0.05  # a student that falls back more often does not test its readout
_IN_THE_INTERACTION = ("semantic-boundary", "semantic-distributed", "mixed-boundary", "mixed-distributed")

Build = Mapping[str, Shards]  # by variant


def open_builds(folder: Path, images: Path | None) -> dict[int, Build]:
    """By the seed of their Mixed orders: the six variants of a run or a build, and then those of each replicate."""
    own = {variant: Shards(find_variant(folder, variant), images) for variant in VARIANTS}
    builds: dict[int, Build] = {own["mixed-boundary"].card.seed or 0: own}
    mixed = [variant for variant in VARIANTS if split_variant(variant).organization == "mixed"]
    for seed, replicate in replicates_of(build_of(own[mixed[0]].folder) or folder).items():
        root = own[mixed[0]].image_root
        builds.setdefault(seed, own | {variant: Shards(find_variant(replicate, variant), root) for variant in mixed})
    return builds


@dataclass(frozen=True)
class VariantStudy(Study):
    builds: Mapping[int, Build]
    model: str
    training: TrainSettings
    template: Path | None
    evaluation_set: EvaluationSet
    encoding: EncodeSettings

    def check(self) -> None:
        if len({item.pairs_fingerprint for build in self.builds.values() for item in build.values()}) > 1:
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
        train(self._shards(cell), self._plan(cell, processes.count()), self.out / str(cell))

    def measure(self, cell: Cell) -> dict[str, Any]:
        evaluation = Evaluation(self.out / str(cell), self.evaluation_set, self.encoding)
        record, tokens = evaluation.record.model_dump(mode="json"), evaluation.record.read_tokens
        found = evaluation.measured(tokens).items()
        hits = {task: "".join("01"[int(hit)] for hit in own["recall_at_1"]) for task, own in found}
        return {"record": record, "report": evaluation.report(tokens), "hits": hits}

    def result_path(self, cell: Cell) -> Path:
        name = digest("result", self.evaluation_set.fingerprint, self.encoding.max_new_tokens, self.encoding.bf16)
        return self.out / "results" / name / f"{cell}.json"

    def summed_up(self, results: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
        first, tasks = results[self.arms[0]][0], self.evaluation_set.tasks
        hits = {
            arm: np.array(
                [[hit == "1" for task in tasks for hit in each["hits"][task.name]] for each in by_seed], float
            )
            for arm, by_seed in results.items()
        }
        found = compare(hits, self.evaluation_set.queries(tasks))
        for arm, figures in found["cells"].items():
            figures |= _generation_figures([each["report"] for each in results[arm]])
        found["interaction"] |= _validity(results)
        seen = [each["report"].get("trained_on") for each in results[self.arms[0]]]
        return {
            **{name: first["record"][name] for name in ("model", "steps", "contrastive_pool")},
            **{name: found["interaction"][name] for name in ("queries", "independent")},
            "split": self.evaluation_set.split,
            "unreadable": sum(task.unreadable for task in tasks),
            "without_rival": self.evaluation_set.without_rival,
            "trained_on": {side: max(each[side] for each in seen) for side in seen[0]} if all(seen) else None,
            "order_seeds": [self.order_seed(seed) for seed in self.seeds],
            **found,
        }

    def order_seed(self, seed: int) -> int:
        """That of the build which this seed has begun on, or which has its number. Other seeds take the builds in turn.

        It depends on no other seed, since those may be jobs of their own.
        """
        for cell in (Cell(arm, seed) for arm in self.arms if split_variant(arm).organization == "mixed"):
            if saved := last_saved(self.out / str(cell), STUDENT_RECORD):
                begun = read_record(saved).shards_fingerprint
            else:
                begun = self.result(cell)["record"]["shards_fingerprint"] if self.result_path(cell).is_file() else ""
            for number, build in self.builds.items():
                if build[cell.arm].fingerprint == begun:
                    return number
        return seed if seed in self.builds else list(self.builds)[seed % len(self.builds)]

    def _shards(self, cell: Cell) -> Shards:
        return self.builds[self.order_seed(cell.seed)][cell.arm]

    def _plan(self, cell: Cell, count: int) -> StudentRecord:
        settings = self.training.changed({"seed": cell.seed})
        return plan_training(self._shards(cell), self.model, settings, self.template, count)


def compare(hits: Mapping[str, Any], queries: Queries) -> dict[str, Any]:
    """The six Recall@1 and their interaction, from each variant's hits as seeds by queries.

    The interaction is taken query by query, so its interval is paired.
    """
    cells = {variant: estimate(own, queries) for variant, own in hits.items()}
    return {
        "cells": {variant: {"recall_at_1": cell.pop("value"), **cell} for variant, cell in cells.items()},
        "interaction": estimate(interaction(hits), queries, is_difference=True),
    }


def _validity(results: Mapping[str, Sequence[Mapping[str, Any]]]) -> dict[str, Any]:
    worst = {arm: max(each["report"]["fallback_rate"] for each in results[arm]) for arm in _IN_THE_INTERACTION}
    failing = ", and ".join(f"{arm} falls back for {rate:.1%}" for arm, rate in worst.items() if rate > _MOST_FALLBACK)
    why = f"the interaction does not compare readouts, since {failing} of the inputs" if failing else None
    return {"valid": not failing, "why_not_valid": why}


def _generation_figures(reports: Sequence[Mapping[str, Any]]) -> dict[str, float | None]:
    """Means over the seeds."""
    bits = [report["orders"]["entropy_bits"] for report in reports if report["orders"]["texts"]]
    rates = {name: over_seeds([report[name] for report in reports]) for name in ("well_formed_rate", "fallback_rate")}
    return {
        **{name: rate["value"] for name, rate in rates.items()},
        **{f"{name}_seed_sd": rate["seed_sd"] for name, rate in rates.items()},
        "distinct_orders": fmean(report["orders"]["distinct"] for report in reports),
        "order_entropy_bits": fmean(bits) if bits else None,
    }
