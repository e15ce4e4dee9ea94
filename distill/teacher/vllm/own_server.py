"""A vLLM of the run's own: started, shown while it loads, restarted, and ended with the run."""

import asyncio
import re
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, aclosing, suppress
from pathlib import Path
from subprocess import Popen
from time import monotonic

from tqdm import tqdm

from distill.core.errors import TeacherError, log
from distill.runtime.tether import tethered
from distill.teacher.vllm.command import ENVIRONMENT
from distill.teacher.vllm.faults import FaultSettings
from distill.teacher.vllm.http import Http, ServerFault

_POLL_S = 0.2
_SAY_EVERY_S = 30  # where standard error is a file
_SHOWN_LINES = 25
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")


class OwnServer(AbstractContextManager["OwnServer"]):
    def __init__(self, command: Sequence[str], port: int, log_file: Path, faults: FaultSettings, visible: bool) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self._command = command
        self._log_file = log_file
        self._faults = faults
        self._on_a_terminal = visible and sys.stderr.isatty()
        self._restarts = self._log_start = 0
        self._running = ExitStack()
        self._tether: Popen[bytes] | None = None

    @property
    def ended(self) -> bool:
        return self._tether is None or self._tether.poll() is not None

    async def start(self) -> None:
        """A first start that fails is not repeated: the cause is in the set-up."""
        if self._tether:
            return
        log.info("Starting vLLM for %s. Its log is %s.", self._command[2], self._log_file)
        if cause := await self._load():
            raise self._failure(f"vLLM did not start: {cause}.")

    async def restart(self, cause: str | None) -> None:
        while cause:
            if self._restarts >= self._faults.restarts:
                raise self._failure(f"vLLM has failed, after {self._restarts} restart(s): {cause}.")
            self._restarts += 1
            log.warning("vLLM has failed: %s. Restart %d of at most %d.", cause, self._restarts, self._faults.restarts)
            self._running.close()
            while not self.ended:  # until then it holds the port and the GPU's memory
                await asyncio.sleep(_POLL_S)
            cause = await self._load()

    def forgive(self, restarts: int) -> None:
        """Do not count these restarts, which one bad input has caused."""
        self._restarts = max(0, self._restarts - restarts)

    def __exit__(self, *_: object) -> None:
        self._running.close()

    async def _load(self) -> str | None:
        """None once it is healthy, or else why it is not."""
        self._log_start = self._log_file.stat().st_size if self._log_file.exists() else 0
        self._tether = self._running.enter_context(tethered(self._command, ENVIRONMENT, self._log_file))
        started = said_at = monotonic()
        with tqdm(bar_format="loading {elapsed} {desc}", leave=False, disable=not self._on_a_terminal) as line:
            async with aclosing(Http(self.url)) as http:
                while not self.ended:
                    with suppress(ServerFault, TimeoutError):
                        async with asyncio.timeout(5):
                            if (await http.fetch("/health"))[0].status == 200:
                                log.info("vLLM is ready, after %.0f s.", monotonic() - started)
                                return None
                    if monotonic() - started > self._faults.server_start_s:
                        return f"it was not ready in {self._faults.server_start_s:g} s"
                    doing = "".join(self._log_lines()[-1:])[-160:]
                    line.set_description_str(doing)
                    if not self._on_a_terminal and monotonic() - said_at > _SAY_EVERY_S:
                        said_at = monotonic()
                        log.info("vLLM is loading (%.0f s): %s", said_at - started, doing)
                    await asyncio.sleep(_POLL_S)
        return "it ended while loading"

    def _log_lines(self) -> list[str]:
        """The end of what this start has written."""
        with suppress(FileNotFoundError), self._log_file.open("rb") as file:
            file.seek(max(self._log_start, self._log_file.stat().st_size - (1 << 16)))
            text = _COLOUR.sub("", file.read().decode(errors="replace"))
            return [line for line in text.splitlines() if line.strip()]
        return []

    def _failure(self, message: str) -> TeacherError:
        lines = self._log_lines()
        # The engine's own error, such as a lack of memory, is followed by a long trace of the front end's.
        causes = [line for line in lines[:-_SHOWN_LINES] if re.search(r"\w(?:Error|Exception): ", line)][-3:]
        shown = [*causes, "..."] * bool(causes) + lines[-_SHOWN_LINES:]
        log.warning("The end of vLLM's log:\n%s", "\n".join(f"  {line[:400]}" for line in shown) or "  (empty)")
        return TeacherError(f"{message} See {self._log_file}.")
