"""vLLM's command line, and a server that the run owns."""

import os
import shlex
import subprocess
from collections import Counter

import psutil
import pytest
from samples import DISTILL, api_process, gone, read_lines, records, row, text_rows, wait_for, write_lines

import distill

QWEN = "qwen3-vl-thinking"


def printed(cli, *arguments, gpus=""):
    words = shlex.split(cli("serve", "--teacher", QWEN, "--print", *arguments, CUDA_VISIBLE_DEVICES=gpus).stdout)
    flags = [word for word in words if word.startswith("--")]
    assert len(flags) == len(set(flags)) and "VLLM_NO_USAGE_STATS=1" in words
    return {flag: [*words, ""][words.index(flag) + 1] for flag in flags}


def starts(executable):
    return read_lines(executable.with_name("starts"))


def alive(executable):
    pids = [pid for start in starts(executable) for pid in start["pids"]]
    return [process for process in psutil.process_iter() if process.pid in pids and not gone([process])]


def test_the_command_is_on_loopback_and_spreads_over_the_visible_gpus(cli):
    alone = printed(cli, "--vllm", "not-installed")
    assert (alone["--host"], alone["--reasoning-parser"]) == ("127.0.0.1", "qwen3")
    assert "--data-parallel-size" not in alone
    assert printed(cli, gpus="0,1,2,5")["--data-parallel-size"] == "4"
    assert printed(cli, "-tp", 2, gpus="0,1,2,5")["--data-parallel-size"] == "2"
    assert printed(cli, "--data_parallel_size=3", gpus="0,1,2,5")["--data-parallel-size"] == "3"


@pytest.mark.slow
def test_without_a_list_of_gpus_the_driver_is_asked(tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: H100'; echo '  MIG 1g'; echo 'GPU 1: H100'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    command = [DISTILL, "serve", "--teacher", QWEN, "--print"]
    assert b"--data-parallel-size 2" in subprocess.check_output(command, env={"PATH": str(tmp_path)})


def test_further_arguments_pass_through_and_take_the_place_of_ours(cli):
    flags = printed(cli, "--host", "0.0.0.0", "--max-model-len", 8192, "--", "--seed", "-1", "--enforce-eager")
    assert (flags["--host"], flags["--max-model-len"], flags["--seed"]) == ("0.0.0.0", "8192", "-1")
    assert "--enforce-eager" in flags


def test_the_flags_follow_the_installed_version(cli, vllm):
    assert printed(cli, "--vllm", vllm(version="0.11.2"))["--reasoning-parser"] == "deepseek_r1"
    assert printed(cli, "--vllm", vllm(version="0.32.0+cpu"))["--reasoning-parser"] == "qwen3"
    assert "0.10.2 or later" in cli("serve", "--teacher", QWEN, "--vllm", vllm(version="0.9.1"), status=2).stderr


def test_serve_becomes_vllm(cli, vllm):
    executable = vllm("broken")
    command = [DISTILL, "serve", "--teacher", QWEN, "--vllm", executable, "--enforce-eager"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        assert process.wait() == 1
    (start,) = starts(executable)
    os.kill(start["pids"][1], 9)
    assert (start["pids"][0], start["VLLM_NO_USAGE_STATS"], start["flags"][-1]) == (process.pid, "1", "--enforce-eager")


@pytest.fixture
def serve(run):
    def start(executable, **faults):
        settings = {"endpoints": [], "serve": True, "vllm": executable, "vllm_args": ["--enforce-eager"]}
        return run(faults={"stall_s": 1} | faults, teacher="some/model", concurrency=2, **settings)

    return start


def test_a_server_that_dies_or_hangs_is_restarted_and_costs_no_pair(serve, vllm, out, caplog):
    executable = vllm("dies", "broken", "hangs")
    assert serve(executable)["pairs"]["written"] == 6
    assert len(starts(executable)) == 4 and "--enforce-eager" in starts(executable)[-1]["flags"]
    assert "it ended. Restart 1 of at most 5" in caplog.text and "seems hung. Restart 3" in caplog.text
    assert set(Counter(record["input"] for record in records(out)).values()) == {1}
    wait_for(lambda: not alive(executable))


def test_an_input_that_kills_it_is_dropped_and_uses_up_no_restarts(run, vllm, tmp_path):
    source = write_lines(
        tmp_path / "t.jsonl", [row("a deadly text", "", "b"), *text_rows(3), row("c", "", "deadly too")]
    )
    summary = run(source=source, teacher="some/model", endpoints=[], serve=True, vllm=vllm(), concurrency=1)
    assert (summary["pairs"]["written"], summary["reasons"]) == (3, {"crashes_server": 2})


def test_restarts_are_bounded_and_the_run_then_resumes(serve, vllm, out):
    executable = vllm("dies", "dies")
    with pytest.raises(distill.TeacherError, match=r"after 1 restart\(s\).*vllm-all\.log"):
        serve(executable, restarts=1)
    assert len(starts(executable)) == 2 and records(out)
    assert serve(executable)["requests"] == 12
    assert serve(executable)["requests"] == 12 and len(starts(executable)) == 3  # with nothing to ask, no server


def test_a_server_that_does_not_load_shows_the_cause_and_the_end_of_its_log(serve, vllm, caplog):
    executable = vllm("broken")
    with pytest.raises(distill.TeacherError, match="vLLM did not start"):
        serve(executable)
    assert "CUDA out of memory" in caplog.text and "initialization failed" in caplog.text
    assert len(starts(executable)) == 1
    wait_for(lambda: not alive(executable))


def test_a_run_that_is_killed_leaves_no_server_behind(vllm, source, out):
    executable = vllm("slow")
    with api_process(source=source, out=out, teacher="some/model", serve=True, vllm=executable) as process:
        try:
            wait_for((out / "manifest.json").exists)
            assert len(alive(executable)) == 2
        finally:
            process.kill()
    wait_for(lambda: not alive(executable))


def test_a_flag_may_repeat_and_a_key_may_not_be_stored(cli, run):
    shown = cli("serve", "--teacher", QWEN, "--print", "--middleware", "a.b", "--middleware=c.d").stdout
    assert "--middleware a.b --middleware c.d" in shown
    with pytest.raises(distill.UsageError, match="serve_args: these are stored"):
        run(teacher={"serve_args": ["--api-key", "abc"]})


def test_the_batch_limits_suit_the_gpu_and_fp8_is_marked_untested(cli, vllm, tmp_path):
    gpus = "0, GPU-a1, NVIDIA H100, 81559", "1, GPU-b2, NVIDIA A100-SXM4-80GB, 81920", "2, GPU-c3, NVIDIA L40S, 46068"
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\n" + "".join(f"echo '{gpu}'\n" for gpu in gpus))
    (tmp_path / "nvidia-smi").chmod(0o755)
    command = "serve", "--teacher", QWEN, "--print"
    for visible, limits in {"0": (1024, 8192), "GPU-b": (1024, 2048), "0,2": (512, 4096)}.items():
        said = cli(*command, PATH=str(tmp_path), CUDA_VISIBLE_DEVICES=visible).stdout
        assert "--max-num-seqs {} --max-num-batched-tokens {}".format(*limits) in said and "fp8" not in said
        assert "--gpu-memory-utilization 0.9 " in said
    assert "--max-num-seqs" not in printed(cli)
    done = cli(*command, "--fp8")
    assert "--quantization fp8_per_tensor --kv-cache-dtype fp8" in done.stdout and "untested" in done.stderr
    assert printed(cli, "--fp8", "--vllm", vllm(version="0.11.2"))["--quantization"] == "fp8"
