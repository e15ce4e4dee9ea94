"""From a config to a finished flow."""

import logging
import os
from typing import Any

from distill.annotate.plan import make_plan
from distill.config import Config
from distill.errors import UsageError, file_errors, first_line
from distill.store.lock import Partition, locked

from .server import choose_server

log = logging.getLogger("distill")


@file_errors()
def start(config: Config) -> dict[str, Any] | None:
    """All that can be wrong without the teacher is found before Prefect starts."""
    plan = make_plan(config)
    with locked(config.out, "run", Partition(*config._partition())):
        pass
    log.info("Starting Prefect.")
    choose_server()
    from httpx import HTTPError

    from .run import run_flow

    try:
        return run_flow(plan)
    except (RuntimeError, HTTPError) as error:
        if not isinstance(error, HTTPError) and not isinstance(error.__cause__, HTTPError):
            raise
        url = os.environ.get("PREFECT_API_URL", "your profile's server")
        cause = first_line(error.__cause__ or error)
        raise UsageError(f"Prefect at {url} fails ({cause}). Mend it, or unset PREFECT_API_URL.") from None
