"""A study's Prefect flow: for each cell, one task that trains and one that evaluates."""

import signal
from collections.abc import Sequence
from typing import Any

from distill.core.errors import log
from distill.training import processes
from distill.training.study import Cell, Study

from .server import reporting


def start_study(study: Study, arm: str | None = None) -> dict[str, Any] | None:
    """Run the pending cells, or those of one arm. The first process gets the report, once no cell is left."""
    cells = processes.from_all([cell for cell in study.pending() if arm in (None, cell.arm)])[0]
    if processes.rank():  # under a launcher, the first process speaks to Prefect for all
        for cell in cells:
            study.train(cell)
            study.evaluate(cell)
        return None
    if cells:
        with reporting(meanwhile=lambda: None):
            _run_cells(study, cells)
    if left := study.pending():
        log.info("%s is done. The table needs %d more: %s.", arm, len(left), ", ".join(map(str, left)))
        return None
    return study.report()


def _run_cells(study: Study, cells: Sequence[Cell]) -> None:
    """The study is no parameter, since Prefect would walk through it and send it to its server."""
    from prefect import flow, task
    from prefect.cache_policies import NO_CACHE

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
