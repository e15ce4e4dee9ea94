"""The Prefect flow: one task for each stage or partition. A task for each input would cost more than the input."""

import signal
from pathlib import Path

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from distill import pipeline
from distill.annotate.plan import Plan
from distill.annotate.stage import ask_teacher
from distill.core.errors import file_errors
from distill.shards.summary import Summary

from .artifacts import logged_to_prefect, progress_artifact, publish_summary


# Nothing is cached or persisted: the run folder is the only record that a run resumes from.
@task(name="ask", cache_policy=NO_CACHE, persist_result=False)
def ask(plan: Plan) -> int:
    with file_errors(), progress_artifact() as watch:
        return ask_teacher(plan, True, watch)


@task(name="build", cache_policy=NO_CACHE, persist_result=False)
def build(folder: Path) -> Summary:
    return pipeline.build(folder)


@task(name="report", cache_policy=NO_CACHE, persist_result=False)
def report(folder: Path) -> Path:
    return pipeline.write_report(folder)


@flow(name="evialign-distill", flow_run_name="{plan.config.out.name}", validate_parameters=False, persist_result=False)
def run_flow(plan: Plan, on_ray: bool = False, workers: int | None = None) -> Summary | None:
    """The summary; or None for a partition, which builds nothing."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # the flow has just replaced the command's handler
    with logged_to_prefect():
        if on_ray:
            from .cluster import ask_on_ray

            ask_on_ray(plan, workers)
        else:
            ask(plan)
        if plan.config.partition:
            return None
        summary = build(plan.config.out)
        publish_summary(summary)
        report(plan.config.out)
        return summary
