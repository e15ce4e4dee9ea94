"""Starting vLLM for a teacher."""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from distill.errors import TeacherError, UsageError
from distill.teacher.config import TeacherConfig
from distill.tether import NeverReady, free_port, tethered, wait_until_healthy

log = logging.getLogger(__name__)

ENVIRONMENT = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}
_START_S = 3600  # the first start downloads the weights


def serve_command(teacher: TeacherConfig, vllm: str, port: int) -> list[str]:
    return [
        *(vllm, "serve", teacher.model, "--host", "127.0.0.1", "--port", str(port)),
        *(("--reasoning-parser", teacher.reasoning_parser) if teacher.reasoning_parser else ()),
        *("--limit-mm-per-prompt", '{"image":1,"video":0}', "--mm-processor-cache-gb", "0"),
        *teacher.serve_args,
    ]


def require_vllm(vllm: str) -> None:
    if not shutil.which(vllm):
        raise UsageError(f"No executable {vllm}. Install the extra `vllm`, or give one with --vllm.")


@contextmanager
def serving(teacher: TeacherConfig, vllm: str, log_file: Path) -> Iterator[tuple[str, Callable[[], None]]]:
    """A server of our own on loopback, for the length of the block. Yields its URL, and a check that it lives."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    log.info("Starting vLLM for %s. Its log is %s.", teacher.model, log_file)
    with tethered(serve_command(teacher, vllm, port), ENVIRONMENT, log_file) as server:
        try:
            wait_until_healthy(server, f"{url}/health", _START_S)
        except NeverReady as error:
            raise TeacherError(f"vLLM did not start ({error}). See {log_file}.") from None

        def require_alive() -> None:
            if server.poll() is not None:
                raise TeacherError(f"vLLM has ended. See {log_file}.")

        yield url, require_alive
