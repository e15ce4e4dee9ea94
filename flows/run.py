"""The Prefect flow: one task for each stage. A task for each input would cost more than the input."""

import signal
from pathlib import Path
from typing import Any

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

import distill
from distill.annotate.plan import Plan
from distill.annotate.stage import ask_teacher
from distill.errors import file_errors


# Nothing is cached or persisted: the run folder is the only record that a run resumes from.
@task(name="ask", cache_policy=NO_CACHE, persist_result=False)
def ask(plan: Plan) -> int:
    with file_errors():
        return ask_teacher(plan, visible=True)


@task(name="build", cache_policy=NO_CACHE, persist_result=False)
def build(folder: Path) -> dict[str, Any]:
    return distill.build(folder)


@flow(name="evialign-distill", flow_run_name="{plan.config.out.name}", validate_parameters=False, persist_result=False)
def run_flow(plan: Plan) -> dict[str, Any] | None:
    """The summary; or None for a partition, which builds nothing."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # the flow has just replaced the command's handler
    ask(plan)
    return None if plan.config.partition else build(plan.config.out)
