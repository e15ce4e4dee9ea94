"""A helper process that cannot outlive its owner, not even an owner killed with `kill -9`.

Run as a script, this file is the tether: it starts a command, waits for its own standard input
to close, and then ends the command's process group.
"""

import ctypes
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

_GRACE_S = 10
_PR_SET_PDEATHSIG = 1


class NeverReady(Exception):
    """The server ended, or did not answer in time."""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def tethered(
    command: Sequence[str], environment: Mapping[str, str], log: Path, scratch: Path | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command` for the length of the block, out of reach of Ctrl-C. `scratch` is removed after it."""
    with log.open("ab") as output:
        tether = subprocess.Popen(
            [sys.executable, "-I", __file__, str(scratch or ""), *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env={**os.environ, **environment},
            start_new_session=True,
        )
    try:
        yield tether
    finally:
        with suppress(subprocess.TimeoutExpired):  # it will finish without us
            tether.communicate(timeout=0.5)


def wait_until_healthy(server: subprocess.Popen[bytes], url: str, timeout_s: float) -> None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + timeout_s
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), opener.open(url, timeout=5):
            return
        time.sleep(0.1)
    raise NeverReady("it ended" if server.poll() is not None else f"no answer in {timeout_s:g} s")


def _end_with_tether() -> None:
    """End the command if the tether itself is killed, as Ray does to the children of a worker that ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def _hold(scratch: str, command: Sequence[str]) -> None:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, preexec_fn=_end_with_tether)

    def signal_all(number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, number)

    def end_with_owner() -> None:
        os.read(0, 1)
        signal_all(signal.SIGTERM)
        time.sleep(_GRACE_S)
        signal_all(signal.SIGKILL)

    signal.signal(signal.SIGTERM, lambda *_: signal_all(signal.SIGTERM))
    threading.Thread(target=end_with_owner, daemon=True).start()
    child.wait()
    signal_all(signal.SIGKILL)
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    _hold(sys.argv[1], sys.argv[2:])
