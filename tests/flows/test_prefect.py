"""A run as the user's own `prefect server start` sees it."""

import json
import sys
import urllib.request
from pathlib import Path

import pytest
from distill.flows.server import NO_TELEMETRY
from samples import wait_for
from standins.server import error

from distill.runtime.tether import free_port, tethered, wait_until_healthy

KEY = "sk-never-to-be-seen"


@pytest.fixture
def api(tmp_path):
    port = free_port()
    command = [str(Path(sys.executable).with_name("prefect")), "server", "start", "--no-ui", "--analytics-off"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    with tethered(command, NO_TELEMETRY | {"PREFECT_HOME": str(tmp_path)}, tmp_path / "prefect.log") as server:
        wait_until_healthy(server, f"http://127.0.0.1:{port}/api/health", 300)
        yield f"http://127.0.0.1:{port}/api"
    server.wait()


def test_stages_progress_log_and_summary_are_there_and_the_key_is_not(cli, api, teacher, source):
    def all_of(kind):
        request = urllib.request.Request(f"{api}/{kind}/filter", b"{}", {"Content-Type": "application/json"})
        with urllib.request.urlopen(request) as response:
            return json.load(response)

    teacher.key = KEY
    teacher.script = lambda call: error(400, f"not with {KEY}") if "caption 0" in call.text else None
    flags = ["--out", "my-run", "--endpoint", teacher.url, "--min-usable", 0.5]
    cli("run", source, *flags, PREFECT_API_URL=api, DISTILL_API_KEY=KEY)
    (flow_run,) = all_of("flow_runs")
    assert (flow_run["name"], flow_run["state_type"]) == ("my-run", "COMPLETED")
    wait_for(lambda: [each["state_type"] for each in all_of("task_runs")] == ["COMPLETED"] * 3)
    assert {each["name"].partition("-")[0] for each in all_of("task_runs")} == {"ask", "build", "report"}
    artifacts = {each["key"]: each for each in all_of("artifacts")}
    progress = artifacts["distill-progress"]
    assert progress["data"] == 100 and progress["description"].startswith("12 of 12 inputs, 11 usable")
    whole, _ = json.loads(artifacts["distill-summary"]["data"])
    assert (whole["read"], whole["written"], whole["reasons"]) == (6, 5, "rejected 1")
    assert any("Asking teacher" in each["message"] for each in all_of("logs"))
    assert KEY not in json.dumps([all_of(kind) for kind in ("flow_runs", "task_runs", "artifacts", "logs")])


def test_an_empty_database_is_migrated_once_and_again_if_its_copy_is_damaged(cli, teacher, source, tmp_path):
    def copy_after_a_run():
        cli("run", source, "--out", "my-run", "--endpoint", teacher.url, XDG_CACHE_HOME=str(tmp_path / "cache"))
        (path,) = (tmp_path / "cache/evialign-distill").iterdir()
        return path, path.stat().st_ino

    path, _ = first = copy_after_a_run()
    assert copy_after_a_run() == first and b"my-run" not in path.read_bytes()
    size = path.stat().st_size
    path.write_bytes(path.read_bytes()[: size // 2])
    assert copy_after_a_run()[0].stat().st_size > size // 2
