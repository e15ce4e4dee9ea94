"""`status`."""

import json
import shutil
import time

import pytest
from samples import ROOT, api_process, caption_rows, contents, records, snapshot, wait_for
from standins.server import HANG, evidence_for

import distill
from distill import UsageError


def test_a_finished_run_has_its_counts_cost_and_faults(run, cli, teacher, source, out):
    def script(call):
        if "caption 0 " in call.text or ("caption 1 " in call.text and not call.rung):
            return "no"

    (source / "images/MSCOCO_t2i/Train/5.jpg").unlink()
    teacher.script, teacher.delay_s = script, 0.05
    summary, before = run(), contents(out)
    found = json.loads(cli("status", out, "--json").stdout)
    assert (found["state"], found["built"], found["seconds_left"]) == ("done", True, 0)
    assert found["inputs"] == {"total": 10, "done": 10, "left": 0, "usable": 9, "dropped": 1}
    assert (found["tokens"], found["requests"]) == (summary["tokens"], summary["requests"])
    assert found["faults"] == {"malformed": 2, "missing_image": 1} and found["asking_seconds"] >= 0.2
    assert "10 done (9 usable, 1 dropped), 0 left" in cli("status", out).stdout and contents(out) == before
    assert "Time spent asking" in (out / "report.html").read_text()
    assert "The time spent asking it was" in (out / "README.md").read_text()
    (out / "summary.json").unlink()
    assert distill.status(out) == found | {"built": False}


def test_a_killed_run_is_stopped_and_its_pause_is_not_counted(run, teacher, source, out):
    teacher.script = lambda call: HANG if teacher.answered.total() >= 5 else None
    with api_process(source=source, out=out, endpoints=[teacher.url], concurrency=1) as process:
        try:
            wait_for(lambda: len(teacher.calls) > 5 and distill.status(out)["inputs"]["left"] == 7)
            live = distill.status(out)
        finally:
            process.kill()
    assert (live["state"], live["inputs"]["done"], live["tokens"]["completion"]) == ("running", 5, 300)
    assert live["seconds_left"] == pytest.approx(7 / live["inputs_per_second"], abs=0.1)
    stopped = distill.status(out)
    assert (stopped["state"], stopped["inputs"]) == ("stopped", live["inputs"])
    (path,) = out.glob("status/*.heartbeat.json")
    beat = json.loads(path.read_text())
    path.write_text(json.dumps(beat | {"host": "far away", "written_at": time.time()}))
    assert distill.status(out)["state"] == "running"
    path.write_text(json.dumps(beat | {"host": "far away", "written_at": 1000, "started_at": 900, "seconds": 100}))
    assert distill.status(out)["state"] == "stopped"
    teacher.script, started = lambda call: None, time.monotonic()
    run()
    done = distill.status(out)
    assert done["state"] == "done" and 100 <= done["asking_seconds"] <= 100 + time.monotonic() - started


def test_partitions_add_up_and_one_that_has_not_begun_counts_as_left(teacher, tmp_path, out):
    source = snapshot(tmp_path / "many", {"A": caption_rows(20, "A")})

    def ask(**more):
        distill.ask(distill.Config(source=str(source), out=out, endpoints=[teacher.url], **more), progress=False)
        return distill.status(out)

    half = ask(partition="0/2")
    assert (half["state"], half["partitions"]) == ("stopped", {"running": 0, "stopped": 1, "done": 1})
    assert (half["inputs"]["done"], half["inputs"]["left"]) == (len(records(out)), 40 - len(records(out)))
    whole = ask(partition="1/2")
    assert (whole["state"], whole["built"], whole["inputs"]["done"]) == ("done", False, 40)
    assert ask(partition="0/4")["state"] == "done"
    anew = ask(partition="0/2", thinking_budget=64)
    assert (anew["state"], anew["inputs"]) == ("stopped", half["inputs"])


def test_a_retry_moves_an_input_from_dropped_to_usable(run, teacher, out):
    teacher.script = lambda call: "no" if "caption 0 " in call.text else None
    run()
    teacher.script = lambda call: None
    run(retry_failed=True)
    (out / "summary.json").unlink()
    assert distill.status(out)["inputs"] == {"total": 12, "done": 12, "left": 0, "usable": 12, "dropped": 0}


def test_a_released_run_has_a_status_but_no_time(tmp_path):
    old = shutil.copytree(ROOT / "tests/data/run-v1", tmp_path / "old")
    summary = json.loads((old / "summary.json").read_text())
    next(old.glob("replies/*")).touch()
    found = distill.status(old)
    assert (found["state"], found["asking_seconds"], found["tokens"]) == ("done", None, summary["tokens"])
    with pytest.raises(UsageError, match="is not a run folder"):
        distill.status(tmp_path)


def test_it_agrees_with_a_build_after_stricter_checks_and_under_a_new_recipe(run, teacher, source, out):
    def agrees():
        found, summary = distill.status(out), distill.build(out, out=out / "other")
        assert all(found["inputs"][name] == summary["inputs"][name] for name in ("usable", "dropped"))
        assert (found["requests"], found["tokens"], found["inputs"]["total"]) == (
            summary["requests"],
            summary["tokens"],
            12,
        )
        return found["built"]

    teacher.script = lambda call: (
        evidence_for(call, detail="one two three four five six seven eight") if not call.rung else None
    )
    run()
    distill.ask(distill.Config(out=out, checks={"max_unit_words": 7}), progress=False)
    assert not agrees() and distill.build(out)["inputs"]["usable_by_rung"] == {"1": 12} and agrees()
    for partition in ("0/2", "1/2"):
        distill.ask(distill.Config(out=out, thinking_budget=64, partition=partition), progress=False)
        assert not agrees()
