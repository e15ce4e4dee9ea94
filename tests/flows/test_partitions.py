"""Many endpoints, partitions and Ray all give the shards of one process."""

import json
import os
import shutil
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from distill.flows.server import NO_TELEMETRY, RAY_HOME
from samples import DISTILL, api_process, caption_rows, contents, gone, read_lines, records, snapshot, wait_for
from standins.server import StandIn

import distill
from distill.runtime.tether import free_port, tethered

LOOPBACK = {"127.0.0.1", "::ffff:127.0.0.1", "::1"}

NO_CONTROLS = {"faults": {"control_inputs": 0}}  # where a test counts repeated requests


@pytest.fixture
def source(tmp_path):
    rows = caption_rows(40)
    root = snapshot(tmp_path / "mmeb", {"MSCOCO_t2i": rows + rows[:5], "VisDial": caption_rows(15, "VisDial")})
    (root / "images/VisDial/Train/3.jpg").unlink()
    return root


@pytest.fixture
def expected(run, teacher, tmp_path):
    """One process's shards, rejects and summary. Some inputs need repair, and one is dropped."""
    teacher.script = lambda call: "[]" if "caption 17 " in call.text or (call.opening and call.key[0] in "01") else None
    summary = run(out=tmp_path / "alone")
    assert summary["reasons"].keys() == {"missing_image", "empty"}
    teacher.calls.clear()
    return built(tmp_path / "alone")


def built(folder):
    return (
        contents(folder / "shards"),
        read_lines(folder / "rejects.jsonl"),
        json.loads((folder / "summary.json").read_text()),
    )


@pytest.fixture
def ask(teacher, source, out):
    def one(partition, **changes):
        config = (
            {"source": source, "out": out, "endpoints": [teacher.url], "partition": partition} | NO_CONTROLS | changes
        )
        return distill.ask(distill.Config(**config), progress=False)

    return one


def test_four_partitions_at_once_repeat_no_work_also_where_a_trial_ran_before(run, teacher, source, out, expected):
    run(limit=3, **NO_CONTROLS)
    config = {"source": source, "out": out, "endpoints": [teacher.url]} | NO_CONTROLS
    processes = [api_process("ask", **config, partition=f"{number}/4") for number in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    distill.build(out)
    assert built(out) == expected and len(teacher.calls) == expected[2]["requests"]


def test_a_partition_opens_only_its_own_images(ask, source, out):
    for image in source.rglob("*.jpg"):
        image.write_bytes(b"whoever opens this finds it unreadable")
    opened = []
    for number in range(3):
        ask(f"{number}/3")
        listed = [pair for path in out.glob(f"pairs/*-{number}of3.jsonl") for pair in read_lines(path)]
        opened.append({pair["pos"]["image_path"] for pair in listed if pair["pos"]["fault"]})
    assert all(opened) and sum(map(len, opened)) == len(set().union(*opened)) == 55


def test_the_number_of_partitions_may_change_and_what_is_missing_is_pending(ask, teacher, out, expected):
    ask("0/4")
    ask("3/4")
    part = distill.build(out)["pairs"]
    assert part["written"] and part["pending"] > part["written"]
    for number in range(3):
        ask(f"{number}/3")
    distill.build(out)
    assert built(out) == expected and len(teacher.calls) == expected[2]["requests"]
    assert ask(None) == 0 and not list(out.glob("pairs/*of*"))
    assert sorted(pair["position"] for path in out.glob("pairs/*") for pair in read_lines(path)) == list(range(60))


def test_stores_of_machines_that_share_no_disk_are_merged_by_copying(ask, source, out, tmp_path, expected):
    elsewhere = shutil.copytree(source, tmp_path / "node2/data", copy_function=shutil.copy)
    sound = {image: image.read_bytes() for image in source.rglob("*.jpg")}
    for image in sound:  # this machine's older listings must not outrank the other's newer one
        image.write_bytes(b"")
    assert ask(None) == ask(None) == 0
    for image, data in sound.items():
        image.write_bytes(data)
    ask("0/2")
    wait_for(lambda: time.time() > 1 + max(int(path.name.partition("-")[0]) for path in out.glob("pairs/*")))
    ask("1/2", source=elsewhere, out=tmp_path / "node2/run")
    for name in ("pairs", "replies"):
        shutil.copytree(tmp_path / "node2/run" / name, out / name, dirs_exist_ok=True)
    distill.build(out)
    assert built(out) == expected


@pytest.mark.parametrize(
    ("change", "cause"), [({"schema": "k3"}, "another model, prompt"), ({"limit": 9}, "another source")]
)
def test_a_build_says_which_partition_was_asked_in_another_way(ask, out, caplog, change, cause):
    ask("0/2", **change)
    ask("1/2", schema="k5")
    assert distill.build(out)["pairs"]["pending"]
    (warning,) = (line for line in caplog.messages if line.startswith("Partition"))
    assert warning.startswith("Partition 0/2") and cause in warning


def test_work_goes_to_the_least_loaded_server_and_a_dead_one_is_taken_back(run, teacher, out, expected):
    with closing(StandIn()) as other:
        other.script, other.delay_s = teacher.script, 0.002
        other.stop()

        def slow(call):
            if len(teacher.calls) == 4:
                other.start()
            return 0.5

        teacher.delay_s = slow
        run(endpoints=[teacher.url, other.url], concurrency=2)
        assert built(out) == expected and len(other.calls) > 2 * len(teacher.calls)


def test_servers_with_different_models_are_refused_before_any_work(run, teacher, out):
    with closing(StandIn()) as other:
        other.root = "other/weights"
        with pytest.raises(distill.TeacherError, match=f"different models: .*{other.url} serves other/weights"):
            run(endpoints=[teacher.url, other.url])
        assert teacher.calls == other.calls == teacher.probes == [] and not (out / "manifest.json").exists()
        teacher.delay_s = other.delay_s = 0.02
        run(endpoints=[teacher.url, other.url], teacher={"same_as": "teacher"}, concurrency=2)
        assert teacher.calls and other.calls


@contextmanager
def proxy():
    """An environment whose HTTP goes to a listener on loopback, which passes nothing on. It must get no request."""
    asked = []

    class Refuse(socketserver.StreamRequestHandler):
        def handle(self):
            asked.append(self.rfile.readline())

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Refuse) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{listener.server_address[1]}"
        names = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": "127.0.0.1"}
        try:
            yield names | {name.lower(): value for name, value in names.items()}
        finally:
            listener.shutdown()
    assert asked == []


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A real Ray cluster on loopback, which claims two GPUs. Yields its environment and its processes."""
    pytest.importorskip("prefect_ray")
    port, scratch = free_port(), Path(tempfile.mkdtemp(prefix="ray-"))  # its sockets need a short path
    settings = NO_TELEMETRY | {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_TMPDIR": str(scratch),
        "RAY_AUTH_MODE": "disabled",
        "CUDA_VISIBLE_DEVICES": "0,1",  # the student's tests hide all GPUs, and Ray claims only visible ones
    }
    command = [str(Path(sys.executable).with_name("ray")), "start", "--head", "--block", "--disable-usage-stats"]
    command += ["--node-ip-address=127.0.0.1", f"--port={port}", "--include-dashboard=false"]
    command += ["--num-cpus=2", "--num-gpus=2", "--object-store-memory=100000000"]
    log = tmp_path_factory.mktemp("ray") / "log"
    # A cluster from `ray start` reports even that its statistics are off. With no URL, it cannot.
    home = shutil.copytree(RAY_HOME, scratch / "home")
    of_head = {"PYTHONUNBUFFERED": "1", "HOME": str(home), "RAY_USAGE_STATS_REPORT_URL": ""}
    with proxy() as watched, tethered(command, settings | of_head | watched, log, scratch) as tether:
        wait_for(lambda: "Ray runtime started" in log.read_text() or tether.poll() is not None, 300)
        assert tether.poll() is None, log.read_text()
        head = psutil.Process(tether.pid)
        yield settings | watched | {"address": f"127.0.0.1:{port}"}, lambda: head.children(recursive=True)
        processes = head.children(recursive=True)
    wait_for(lambda: gone(processes))


def addresses_listened_on(processes):
    found = set()
    for process in processes:
        with suppress(psutil.Error):
            found |= {each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"}
    return found


def talking_to(server, processes):
    for process in processes:
        with suppress(psutil.Error):
            if any(each.raddr and each.raddr.port == server.port for each in process.net_connections()):
                yield process


def on_ray(cluster, prefect_url, *arguments):
    command = [DISTILL, "run", *map(str, arguments), "--ray", cluster[0]["address"]]
    environment = os.environ | cluster[0] | {"PREFECT_API_URL": prefect_url}
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def test_on_ray_a_killed_workers_partition_is_resumed(cluster, prefect_url, teacher, source, out, expected):
    teacher.delay_s = lambda call: 3600 if len(teacher.calls) == 30 else 0
    with on_ray(
        cluster, prefect_url, source, "--out", out, "--endpoint", teacher.url, "--workers", 3, "--concurrency", 2
    ) as run:
        try:
            wait_for(lambda: len(teacher.calls) >= 30 or run.poll() is not None, 300)
            listening, workers = addresses_listened_on(cluster[1]()), list(talking_to(teacher, cluster[1]()))
            assert workers and listening <= LOOPBACK
            for worker in workers:  # one of them waits for a reply that never comes
                worker.kill()
            said = run.communicate(timeout=300)[1]
        finally:
            run.kill()
    assert run.returncode == 0 and "Traceback" not in said, said
    assert "[2/3] Asking teacher" in said and "asking: 100%" in said
    assert built(out) == expected


def test_on_ray_each_partition_serves_on_the_gpu_that_it_is_given(cluster, prefect_url, vllm, source, out):
    executable = vllm()
    with on_ray(
        cluster, prefect_url, source, "--out", out, "--serve", "--teacher", "teacher", "--vllm", executable
    ) as run:
        said = run.communicate(timeout=300)[1]
    assert run.returncode == 0, said
    starts = read_lines(executable.with_name("starts"))
    assert sorted(start["CUDA_VISIBLE_DEVICES"] for start in starts) == ["0", "1"]
    assert len(records(out)) == 2 * 54 and json.loads((out / "summary.json").read_text())["pairs"]["written"] == 59
    wait_for(lambda: not any(psutil.pid_exists(start["pids"][0]) for start in starts))


def test_ray_local_starts_a_cluster_that_stays_on_loopback_and_ends_with_the_run(
    prefect_url, teacher, source, out, expected
):
    pytest.importorskip("prefect_ray")
    processes, listening, homes, answer = [], set(), set(), teacher.script

    def look(call):
        if not processes:
            processes.extend(psutil.Process(run.pid).children(recursive=True))
            listening.update(addresses_listened_on(processes))
            homes.update(each.environ()["HOME"] for each in talking_to(teacher, processes))
        return answer(call)

    teacher.script = look
    command = [DISTILL, "run", source, "--out", out, "--endpoint", teacher.url, "--ray", "local"]
    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as scratch, proxy() as watched:
        environment = os.environ | watched | {"PREFECT_API_URL": prefect_url, "RAY_TMPDIR": scratch}
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as run:
            try:
                said = run.communicate(timeout=300)[1]
            finally:
                run.kill()
        assert run.returncode == 0 and "Traceback" not in said, said
        wait_for(lambda: gone(processes))
    assert listening and listening <= LOOPBACK and homes == {str(Path.home())}
    assert built(out) == expected
