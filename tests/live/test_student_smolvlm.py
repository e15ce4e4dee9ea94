"""The real SmolVLM as a student. It downloads 500 MB."""

import numpy as np
import pytest
import torch
from student.conftest import base, built, call, home, pairs  # noqa: F401
from student.pairs import inputs_of, rows_of

import distill
from distill.student import Collator, Embedder
from distill.student.training.loss import teacher_forced

# ruff: noqa: F811 - the fixtures are imported
pytestmark = pytest.mark.live

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


def test_smolvlm_trains_and_is_read_alike_in_generation_and_teacher_forcing(call, built, home, tmp_path):
    with pytest.raises(distill.UsageError, match="another tokenizer"):
        Collator(built, MODEL)
    distill.build(built, out=tmp_path, tokenizer=MODEL, variants=["semantic-boundary"])
    flags = ["--lora-rank", 4, "--max-steps", 2, "--batch-size", 2, "--accumulation", 1, "--images", home]
    call("train", tmp_path, "--model", MODEL, "--out", tmp_path / "student", *flags)
    embedder, row = Embedder.from_pretrained(tmp_path / "student", device="cpu"), rows_of(tmp_path)[0]
    collator, inputs = Collator(tmp_path, MODEL, images=home), inputs_of([row], home)
    made = list(embedder.generate(inputs, max_new_tokens=4))
    for role, each in zip(("qry", "pos"), made, strict=True):
        assert each.finish_reason == "length" and len(each.missing) == 5  # so it is read at its fourth token
        row |= {f"{role}_target_ids": collator.processor.tokenizer.encode(each.text), f"{role}_readout_positions": [3]}
    with torch.no_grad():
        forced = teacher_forced(embedder.model, collator([row]))[0].numpy()
    assert np.allclose(embedder.encode(inputs, max_new_tokens=4), forced, atol=1e-4)
