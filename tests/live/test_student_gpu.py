"""The student on real GPUs, with tiny random models. Skipped where there is none."""

import json

import numpy as np
import pytest
import torch
from samples import DISTILL
from student.conftest import base, built, call, home, pairs, student  # noqa: F401
from student.pairs import inputs_of, launched, rows_of
from student.tiny import FAMILIES

from distill.student import Collator, Embedder
from distill.student.training.loss import teacher_forced

# ruff: noqa: F811 - the fixtures are imported
# The condition is a string, so that CUDA is not started where these tests are only collected.
pytestmark = [pytest.mark.live, pytest.mark.skipif("not torch.cuda.is_available()", reason="there is no GPU")]


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-3), (True, 2e-2)])
@pytest.mark.parametrize("family", FAMILIES)
def test_generation_equals_teacher_forcing_after_training_in_bf16(built, home, student, family, bf16, tolerance):
    embedder, rows = Embedder.from_pretrained(student(family), bf16=bf16), rows_of(built)
    inputs = inputs_of(rows, home)
    targets = [row[f"{role}_target"] for role in ("qry", "pos") for row in rows]
    assert [each.text for each in embedder.generate(inputs)] == targets
    batch = {name: value.cuda() for name, value in Collator(built, student(family))(rows).items()}
    with torch.no_grad():
        forced = teacher_forced(embedder.model, batch)[0].cpu().numpy()
    assert np.abs(embedder.encode(inputs) - forced).max() < tolerance


@pytest.mark.parametrize(
    ("family", "lora"), [("qwen3", ()), ("qwen2", ()), ("smolvlm", ()), ("qwen3", ("--lora-rank", 4))]
)
def test_fsdp_with_gradient_checkpointing_trains_as_one_plain_process_does(
    call, built, base, pairs, tmp_path, family, lora
):
    count = min(2, torch.cuda.device_count())
    command = [
        "train",
        built,
        "--model",
        base(family),
        "--max-steps",
        6,
        "--learning-rate",
        3e-3,
        "--temperature",
        1,
        *lora,
    ]
    call(*command, "--out", tmp_path / "plain", "--no-gradient-checkpointing")
    launched(
        count, DISTILL, *command, "--out", tmp_path / "fsdp", "--fsdp", "--batch-size", 4 // count, "--save-steps", 2
    )
    plain, fsdp = (json.loads((tmp_path / name / "trainer_state.json").read_text()) for name in ("plain", "fsdp"))
    for name in ("loss", "grad_norm"):
        expected = [step[name] for step in plain["log_history"][:6]]
        assert [step[name] for step in fsdp["log_history"][:6]] == pytest.approx(expected, rel=0.05)
    plain, fsdp = (
        Embedder.from_pretrained(tmp_path / name).encode(["a fox"], max_new_tokens=1) for name in ("plain", "fsdp")
    )
    assert (plain @ fsdp.T).item() > 0.99
