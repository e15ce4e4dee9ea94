"""Students with tiny random models, behind a real vLLM."""

from contextlib import ExitStack

import numpy as np
import pyarrow.parquet as pq
import pytest
from servers import executable, serving
from student.conftest import built, call, home, pairs  # noqa: F401
from student.pairs import TEXTS
from student.tiny import FAMILIES, make_tokenizer, save_model

from distill.student.served import POOLING_FLAGS, SERVING_FLAGS

# ruff: noqa: F811 - the fixtures are imported
pytestmark = pytest.mark.live

TRAINING = "--max-steps 150 --accumulation 1 --learning-rate 5e-3 --temperature 10"
SMALL = '--max-model-len 2048 --gpu-memory-utilization 0.1 --limit-mm-per-prompt {"image":1,"video":0}'


@pytest.fixture(scope="session")
def base(home):
    """vLLM has no kernels for the narrow heads of the other tests."""

    def save(family="qwen3"):
        return save_model(home / family, family, make_tokenizer(TEXTS), width=128, head=64, shared=2)

    return save


@pytest.mark.parametrize("family", FAMILIES)
def test_vllm_serves_a_student_with_the_vectors_of_transformers(call, built, base, pairs, tmp_path, caplog, family):
    executable()
    ours, other = (tmp_path / seed / "student" for seed in "01")
    call("train", built, "--model", base(family), "--out", ours, *TRAINING.split())
    call("embed", ours, pairs, "--to", tmp_path / "local", "--no-bf16")
    with ExitStack() as stack:
        endpoints = []
        for name, flags in (("generating", ""), ("pooling", POOLING_FLAGS)):
            flags = f"{SERVING_FLAGS} {SMALL} {flags}".split()
            endpoints += ["--endpoint", stack.enter_context(serving(ours, flags, tmp_path / f"{name}.log"))]
        call("embed", ours, pairs, "--to", tmp_path / "served", *endpoints)
        assert "has loaded" not in caplog.text
        call("train", built, "--model", base(family), "--out", other, "--seed", 1, "--max-steps", 1)
        ours.rename(tmp_path / "moved")
        other.rename(ours)  # so not even the path tells them apart
        call("embed", ours, pairs, "--to", tmp_path / "wrong", *endpoints, status=2)
        assert "has loaded other weights" in caplog.text
    local, served = (pq.read_table(tmp_path / name).sort_by("id").to_pydict() for name in ("local", "served"))
    cosines = (np.array(local["vector"]) * served["vector"]).sum(axis=1)
    print(f"{family}: the least of {len(cosines)} cosines is {cosines.min():.6f}")
    assert local["evidence"] == served["evidence"] and all(served["well_formed"]) and cosines.min() > 0.9999
    # These students' vectors all lie close together, so each must also be nearest to its own.
    vectors, twins = np.array(local["vector"]), np.array(served["vector"])
    assert (np.linalg.norm(vectors[:, None] - twins, axis=2).argmin(axis=1) == np.arange(len(vectors))).all()
