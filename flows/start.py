"""From a config to a finished flow."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

from distill.config import Config
from distill.core.errors import UsageError, file_errors
from distill.store.lock import Partition, locked

from .server import reporting

if TYPE_CHECKING:
    from distill.annotate.plan import Plan
    from distill.shards.summary import Summary


@file_errors()
def start(config: Config, ray: str | None = None, workers: int | None = None) -> tuple[Config, Summary | None]:
    """All that can be wrong without the teacher is found before the flow starts. Also gives the whole config."""
    if (ray and config.partition) or (workers and not ray):
        raise UsageError("--ray makes its own partitions, as many as --workers. Give no --partition with it.")
    if ray and not find_spec("prefect_ray"):
        raise UsageError("--ray needs Ray and prefect-ray: install the extra `ray`.")

    def checked_plan() -> Plan:
        from distill.annotate.plan import make_plan

        plan = make_plan(config)
        with locked(config.out, "run", Partition.of_text(config.partition)):  # last, since it makes the folder
            return plan

    with reporting(meanwhile=checked_plan) as plan:
        from .run import run_flow

        if not ray:
            return plan.config, run_flow(plan)
        if ray == "local":  # read as Ray is imported; without it, Ray trades loopback for the machine's address
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        from .cluster import ray_runner

        return plan.config, run_flow.with_options(task_runner=ray_runner(ray))(plan, True, workers)
