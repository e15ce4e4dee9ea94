"""Kills, signals, locks and a full disk, with real processes."""

import json
import os
import random
import resource
import signal
import subprocess
import time

import psutil
import pytest
from samples import DISTILL, api_process, caption_rows, contents, gone, records, snapshot, wait_for

import distill


def test_after_ten_kills_the_shards_are_those_of_an_unbroken_run(run, teacher, tmp_path, out):
    source = snapshot(tmp_path / "many", {"MSCOCO_t2i": caption_rows(250)})
    # Some inputs need a second try, some every rung, and some are dropped.
    teacher.script = lambda call: "[]" if "caption 7" in call.text or (call.opening and call.key[0] in "0123") else None
    teacher.delay_s = lambda call: int(call.key[1], 16) / 1000
    unbroken = run(source=source, out=tmp_path / "unbroken")
    needed, concurrency = unbroken["requests"], 4
    assert unbroken["pairs"]["dropped"] and len(unbroken["inputs"]["usable_by_rung"]) == 4
    teacher.calls.clear()
    chance = random.Random(0)
    config = {"source": source, "out": out, "endpoints": [teacher.url], "concurrency": concurrency}
    config["faults"] = {"control_inputs": 0}  # they would count as repeated work
    for kill in range(10):
        process = api_process(**config)
        if kill % 4 == 3:  # while it starts
            time.sleep(chance.uniform(0.2, 1.5))
        else:
            enough = len(teacher.calls) + chance.randint(1, needed // 12)
            wait_for(lambda enough=enough: len(teacher.calls) >= enough)
        children = psutil.Process(process.pid).children()
        process.kill()
        assert process.wait() == -signal.SIGKILL
        wait_for(lambda children=children: gone(children))
    part = distill.build(out)["pairs"]
    assert part["written"] and part["pending"] and part["written"] + part["dropped"] + part["pending"] == 250
    assert api_process(**config).wait() == 0
    assert contents(out / "shards") == contents(tmp_path / "unbroken/shards")
    assert (out / "rejects.jsonl").read_bytes() == (tmp_path / "unbroken/rejects.jsonl").read_bytes()
    assert len(teacher.calls) <= needed + 10 * 2 * concurrency
    assert json.loads((out / "summary.json").read_text())["requests"] == needed


def test_a_build_that_is_killed_leaves_the_last_shards(run, tmp_path, out):
    run(source=snapshot(tmp_path / "many", {"MSCOCO_t2i": caption_rows(1) * 5000}))
    shards = contents(out / "shards")
    with subprocess.Popen([DISTILL, "build", out, "--seed", "1"]) as process:
        wait_for((out / ".building/rejects.jsonl").exists)
        process.kill()
    assert contents(out / "shards") == shards
    distill.build(out)
    assert contents(out / "shards") == shards and not (out / ".building").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_run_keeps_its_replies_and_says_how_to_resume(
    run, teacher, source, out, prefect_url, number
):
    teacher.delay_s = lambda call: 3600 if len(teacher.calls) > 4 else 0
    command = [DISTILL, "run", source, "--out", out, "--endpoint", teacher.url, "--concurrency", "1"]
    environment = os.environ | {"PREFECT_API_URL": prefect_url}
    with subprocess.Popen(
        command, env=environment, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        wait_for(lambda: len(teacher.calls) > 4)
        os.killpg(process.pid, number)
        _, said = process.communicate(timeout=60)
    assert process.returncode == 130, said
    assert "run the same command again to resume" in said and "Traceback" not in said
    assert len(records(out)) == 4
    teacher.delay_s = 0
    assert (run()["pairs"]["written"], len(teacher.calls)) == (6, 13)


def test_a_second_process_on_the_same_work_is_refused_and_a_dead_one_blocks_nobody(run, teacher, source, out, cli):
    teacher.delay_s = 3600
    config = {"source": source, "out": out, "endpoints": [teacher.url]}
    with api_process("ask", **config, partition="0/2") as first:
        try:
            wait_for(lambda: teacher.calls)
            teacher.delay_s = 0
            for overlapping in ([], ["--partition", "1/3"]):
                said = cli("run", source, "--out", out, "--endpoint", teacher.url, *overlapping, status=2).stderr
                assert "Another run is at work" in said
            with pytest.raises(distill.UsageError, match="Other partitions are at work"):
                distill.ask(distill.Config(**config, partition="1/2", schema="k3"))
            assert distill.ask(distill.Config(**config, partition="1/2"), progress=False) > 0
        finally:
            first.kill()
    assert run()["pairs"]["written"] == 6


@pytest.mark.parametrize("filling", ["replies", "pairs"])
def test_a_full_disk_gives_exit_3_and_a_run_that_resumes(run, teacher, tmp_path, out, prefect_url, filling):
    """A limit on file size makes the kernel refuse writes part-way, as a full disk does."""
    rows = caption_rows(100) if filling == "replies" else caption_rows(1) * 1000
    source = snapshot(tmp_path / "many", {"MSCOCO_t2i": rows})
    done = subprocess.run(
        [DISTILL, "run", source, "--out", out, "--endpoint", teacher.url, "--concurrency", "2"],
        env=os.environ | {"PREFECT_API_URL": prefect_url, "PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 3, done.stderr
    assert f"The disk failed or is full: {out / filling}" in done.stderr and "Traceback" not in done.stderr
    assert run(source=source)["pairs"]["pending"] == 0
    assert sum(teacher.answered.values()) - len(teacher.answered) <= 4


def test_with_no_set_up_prefect_runs_on_a_temporary_server_that_dies_with_the_run(teacher, source, out, tmp_path):
    teacher.delay_s = 3600
    (tmp_path / "tmp").mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path / "tmp"), "HOME": str(tmp_path)}
    with subprocess.Popen(
        [DISTILL, "run", source, "--out", out, "--endpoint", teacher.url], env=environment
    ) as process:
        try:
            wait_for(lambda: teacher.calls, 240)
            children = psutil.Process(process.pid).children(recursive=True)
            settings = [each.environ() for each in children if "--lifespan" in each.cmdline()]
            assert settings and all(each["PREFECT_SERVER_ANALYTICS_ENABLED"] == "false" for each in settings)
        finally:
            process.kill()
    wait_for(lambda: gone(children))
    assert not list((tmp_path / "tmp").glob("distill-*")) and not (tmp_path / ".prefect").exists()
