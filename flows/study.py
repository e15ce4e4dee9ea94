"""A study's Prefect flow: for each cell, one task that trains and one that evaluates."""

import signal
from collections.abc import Sequence
from typing import TYPE_CHECKING

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from distill.student.study import Cell, Study

if TYPE_CHECKING:
    from distill.methods.study import MethodStudy


def run_cells(study: "Study | MethodStudy", cells: Sequence[Cell]) -> None:
    """The study is no parameter, since Prefect would walk through it and send it to its server."""

    # Nothing is cached or persisted: the study's folder is the only record that it resumes from.
    @task(task_run_name="train {cell}", cache_policy=NO_CACHE, persist_result=False)
    def train(cell: Cell) -> None:
        study.train(cell)

    @task(task_run_name="evaluate {cell}", cache_policy=NO_CACHE, persist_result=False)
    def evaluate(cell: Cell) -> None:
        study.evaluate(cell)

    @flow(name="evialign-study", flow_run_name=lambda: study.out.resolve().name, persist_result=False)
    def study_flow() -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # the flow has just replaced the command's handler
        for cell in cells:
            train(cell)
            evaluate(cell)

    study_flow()
