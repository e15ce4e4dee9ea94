"""Training with --fsdp in two processes, on CPUs."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from samples import DISTILL

from distill.student import Embedder
from distill.student.record import read_record
from distill.training.folder import last_saved
from student.pairs import launched


def logged(folder, name):
    return [
        step[name] for step in json.loads((folder / "trainer_state.json").read_text())["log_history"] if name in step
    ]


@pytest.mark.parametrize(
    ("family", "lora"), [("qwen2", ()), ("qwen3", ("--lora-rank", 2, "--token-learning-rate", 0.02))]
)
def test_two_sharded_processes_train_save_resume_and_give_what_one_plain_process_gives(
    call, built, base, home, tmp_path, family, lora
):
    images = tmp_path / "images"
    shutil.copytree(home, images, ignore=lambda _, names: [name for name in names if not name.endswith(".jpg")])
    command = ["train", built, "--model", base(family), "--images", images, "--accumulation", 1, "--seed", 2, *lora]
    command += ["--learning-rate", 0.003, "--temperature", 1, "--max-steps", 4, "--out"]
    call(*command, plain := tmp_path / "plain")
    sharded = [DISTILL, *command, out := tmp_path / "sharded", "--fsdp", "--batch-size", 1, "--pool", 4]
    (images / "7.jpg").rename(images / "moved")
    assert "missing_image: 7.jpg" in launched(2, *sharded, succeeds=False).stderr
    assert (
        read_record(last_saved(out, "student.json")).step == 1
        and (last_saved(out, "student.json") / "pytorch_model_fsdp.bin").is_file()
    )
    Embedder.from_pretrained(last_saved(out, "student.json"))
    (images / "moved").rename(images / "7.jpg")
    assert "resuming after step 1" in launched(2, *sharded).stderr
    for name in ("loss", "grad_norm"):
        assert logged(out, name) == pytest.approx(logged(plain, name), rel=2e-3)
    weights = [Embedder.from_pretrained(folder).model.state_dict() for folder in (out, plain)]
    torch.testing.assert_close(*weights, rtol=0, atol=2e-3)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_no_thread_of_the_last_barrier_is_left_to_abort_a_process_that_shuts_down():
    assert launched(2, sys.executable, Path(__file__).with_name("shutdown.py")).stdout.count("0 left") == 2
