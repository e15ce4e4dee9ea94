"""From a config to a finished flow."""

import logging
import os
from importlib.util import find_spec
from typing import Any

from distill.annotate.plan import make_plan
from distill.config import Config
from distill.errors import UsageError, file_errors, first_line
from distill.store.lock import Partition, locked

from .server import choose_server

log = logging.getLogger("distill")


@file_errors()
def start(config: Config, ray: str | None = None, workers: int | None = None) -> dict[str, Any] | None:
    """All that can be wrong without the teacher is found before Prefect starts."""
    if (ray and config.partition) or (workers and not ray):
        raise UsageError("--ray makes its own partitions, as many as --workers. Give no --partition with it.")
    if ray and not find_spec("prefect_ray"):
        raise UsageError("--ray needs Ray and prefect-ray: install the extra `ray`.")
    plan = make_plan(config)
    with locked(config.out, "run", Partition(*config._partition())):
        pass
    log.info("Starting Prefect.")
    choose_server()
    from httpx import HTTPError

    from .run import run_flow

    try:
        if not ray:
            return run_flow(plan)
        if ray == "local":  # read as Ray is imported; without it, Ray trades loopback for the machine's address
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        from .cluster import ray_runner

        return run_flow.with_options(task_runner=ray_runner(ray))(plan, True, workers)
    except (RuntimeError, HTTPError) as error:
        if not isinstance(error, HTTPError) and not isinstance(error.__cause__, HTTPError):
            raise
        url = os.environ.get("PREFECT_API_URL", "your profile's server")
        cause = first_line(error.__cause__ or error)
        raise UsageError(f"Prefect at {url} fails ({cause}). Mend it, or unset PREFECT_API_URL.") from None
