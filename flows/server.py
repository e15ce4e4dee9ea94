"""Which Prefect server a run reports to: the user's, or a temporary one of its own."""

import atexit
import gc
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import TypeVar

from distill.core.errors import DiskError, UsageError, first_line, log
from distill.runtime.tether import NeverReady, free_port, tethered, wait_until_healthy

from . import empty_database

T = TypeVar("T")

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "RAY_USAGE_STATS_ENABLED": "0",
}
RAY_HOME = Path(__file__).with_name("ray_home")
_START_S = 300
# Importing Prefect makes a million objects and no garbage. Looking for some is a fifth of the time.
_RARE_COLLECTION = 500_000
_UVICORN = f"import gc; gc.set_threshold({_RARE_COLLECTION}); import uvicorn; uvicorn.main()"


@contextmanager
def reporting(meanwhile: Callable[[], T]) -> Iterator[T]:
    """Import and run flows inside this block. A server that fails becomes one line.

    `meanwhile` runs while a temporary server starts, as does the import of Prefect: each takes seconds.
    The block gets its result.
    """
    wait_for_server = _choose_server()
    prepared = meanwhile()
    log.info("Starting Prefect.")
    gc.disable()
    import_module("prefect.flow_engine")
    gc.freeze()
    gc.enable()
    wait_for_server()
    from httpx import HTTPError

    try:
        yield prepared
    except (RuntimeError, HTTPError) as error:
        if not isinstance(error, HTTPError) and not isinstance(error.__cause__, HTTPError):
            raise
        url = os.environ.get("PREFECT_API_URL", "your profile's server")
        cause = first_line(error.__cause__ or error)
        raise UsageError(f"Prefect at {url} fails ({cause}). Mend it, or unset PREFECT_API_URL.") from None


def _choose_server() -> Callable[[], None]:
    """Must come before any import of Prefect, which reads its settings once."""
    os.environ.update(NO_TELEMETRY)
    # The command reports its own errors in one line. Prefect's records of them still reach the server.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    if os.environ.get("PREFECT_API_URL") or _profile_names_a_server():
        return lambda: None
    stack = ExitStack()
    atexit.register(stack.close)  # registered first, it runs last: Prefect's own exit hooks need the server
    os.environ["PREFECT_API_URL"], wait = stack.enter_context(temporary_server())
    return wait


@contextmanager
def temporary_server() -> Iterator[tuple[str, Callable[[], None]]]:
    """Prefect's temporary server, started as Prefect starts it, but tethered: its URL, and a way to wait for it.

    Left to Prefect, it would survive a `kill -9` of the run, take seconds of a Ctrl-C, and keep its
    SQLite file in a home folder that may be on NFS and shared with other runs.
    """
    home = Path(tempfile.mkdtemp(prefix="distill-prefect-"))
    port = free_port()
    url = f"http://127.0.0.1:{port}/api"
    os.environ["PREFECT_HOME"] = str(home)
    for name in ("NO_PROXY", "no_proxy"):
        os.environ[name] = ",".join(filter(None, (os.environ.get(name), "127.0.0.1")))
    command = [sys.executable, "-P", "-c", _UVICORN, "--factory", "prefect.server.api.server:create_app"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--log-level", "error", "--lifespan", "on"]
    environment = NO_TELEMETRY | {
        "PYDANTIC_DISABLE_PLUGINS": "1",
        "PREFECT_UI_ENABLED": "0",
        "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "0",  # a new server has no automations
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "0",  # it takes seconds, and no flow uses a block
        "PREFECT__SERVER_EPHEMERAL": "1",
        "PREFECT__SERVER_FINAL": "1",
    }
    if is_migrated := empty_database.restore(home):
        environment["PREFECT_SERVER_DATABASE_MIGRATE_ON_START"] = "0"
    with tethered(command, environment, home / "server.log", scratch=home) as server:

        def wait() -> None:
            try:
                wait_until_healthy(server, f"{url}/health", _START_S)
            except NeverReady as error:
                raise DiskError(f"Prefect's temporary server did not start ({error}). Is {home.parent} full?") from None
            if not is_migrated:
                empty_database.remember(home)

        yield url, wait


def _profile_names_a_server() -> bool:
    home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()
    profiles = Path(os.environ.get("PREFECT_PROFILES_PATH") or home / "profiles.toml")
    if not profiles.is_file() and not Path("prefect.toml").is_file():
        return False
    # In a process of its own, so that Prefect is not yet imported here if the answer is no.
    question = "from prefect.settings import get_current_settings as s; raise SystemExit(not s().api.url)"
    return subprocess.run([sys.executable, "-P", "-c", question], capture_output=True).returncode == 0
