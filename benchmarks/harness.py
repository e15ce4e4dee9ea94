"""Starting, timing and weighing the processes under test."""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

HERE = Path(__file__).parent
DISTILL = Path(sys.executable).with_name("distill")
TOKENIZER = "HuggingFaceTB/SmolVLM-256M-Instruct"
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
ENVIRONMENT |= {"HF_HUB_DISABLE_TELEMETRY": "1", "NO_PROXY": "127.0.0.1"}


class Server(NamedTuple):
    url: str
    process: subprocess.Popen

    def stats(self):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{self.url}/stats") as response:
            return json.load(response)


class Cost(NamedTuple):
    started: float
    seconds: float
    peak_mb: float
    output: str


@contextmanager
def server(*settings):
    command = [sys.executable, HERE / "server.py", *map(str, settings)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Server(f"http://127.0.0.1:{int(process.stdout.readline())}", process)


def as_of(commit, work):
    """The command `distill` as that commit had it, from this clone's history."""
    package = work / "release/distill"
    package.mkdir(parents=True)
    for folder, to in (("distill", package), *((name, package / name) for name in ("flows", "prompts", "schemas"))):
        to.mkdir(exist_ok=True)
        archive = subprocess.check_output(["git", "archive", f"{commit}:{folder}"], cwd=HERE.parent)
        subprocess.run(["tar", "-x", "-C", to], input=archive, check=True)
    return (
        "env",
        f"PYTHONPATH={package.parent}",
        sys.executable,
        "-P",
        "-c",
        "from distill.flows.cli import main; main()",
    )


def measure(*command, until=None):
    """Run a command to its end, or kill it once `until()` holds."""
    started, peak = time.time(), 0
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors, env=ENVIRONMENT)
        try:
            while process.poll() is None and not (until and until()):
                peak = max(peak, _resident_bytes(process.pid))
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
            if process.returncode:
                errors.seek(0)
                raise SystemExit(f"{command} failed:\n{errors.read()[-3000:]}")
        finally:
            process.kill()
            process.wait()
        output.seek(0)
        return Cost(started, time.time() - started, peak / 1e6, output.read())


def _resident_bytes(pid):
    """Of the command, its feeder and their workers. Prefect's server and its tether are not counted."""
    total = 0
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        for each in [process, *process.children(recursive=True)]:
            words = each.cmdline()  # between fork and exec, a child shows its parent's words and memory as its own
            if each is process or ("--lifespan" not in words and words != each.parent().cmdline()):
                total += each.memory_info().rss
    return total


def row(measure_name, result):
    print(f"| {measure_name} | {result} |", flush=True)
