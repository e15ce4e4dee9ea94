import gc
import json
import os
import shutil
from functools import cache
from importlib import import_module

import pytest
import torch
from distill.flows.cli import app
from samples import picture, write_lines
from standins.server import StandIn
from typer.testing import CliRunner

import distill
from student.pairs import ROWS, TEXTS, evidence
from student.tiny import make_tokenizer, save_encoder, save_model


def pytest_configure(config):
    torch.set_num_threads(1)
    if config.option.markexpr != "live":  # the other tests compare floats as a CPU makes them
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("student")


@pytest.fixture(scope="session")
def base(home):
    """The folder of a family's untrained model. All share one tokenizer, and so one set of shards."""
    return cache(lambda family="qwen3": save_model(home / family, family, make_tokenizer(TEXTS)))


@pytest.fixture(scope="session")
def pairs(home):
    for number, path in enumerate(sorted({row["pos_image_path"] for row in ROWS} - {""})):
        (home / path).write_bytes(picture(path, size=(64 + 32 * (number % 2), 64)))
    return write_lines(home / "pairs.jsonl", ROWS)


@pytest.fixture(scope="session")
def built(home, base, pairs):
    """A run folder, as the pipeline makes it."""
    teacher = StandIn()
    teacher.script = evidence
    try:
        values = {"source": pairs, "out": home / "run", "endpoints": [teacher.url], "build": {"tokenizer": str(base())}}
        distill.ask(distill.Config.load(**values), progress=False)
    finally:
        teacher.close()
    assert distill.build(home / "run")["pairs"]["written"] == len(ROWS)
    return home / "run"


@pytest.fixture(scope="session")
def encoder(home):
    return cache(lambda family="clip": save_encoder(home / family, family, TEXTS))


@pytest.fixture(scope="session")
def mined(home, built, encoder):
    """That run, with two hard negatives for each query that has as many."""
    distill.mine(folder := shutil.copytree(built, home / "mined"), encoder(), negatives=2, progress=False)
    distill.build(folder, variants=["semantic-boundary"], progress=False)
    return folder


@pytest.fixture(scope="session")
def call():
    """Runs a command in this process, which has PyTorch loaded already. With --json, it returns the value."""

    import_module("distill.student.training.trainer")
    gc.freeze()  # each training collects garbage several times, and would walk through all the libraries

    def run(*arguments, status=0):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == status, done.output
        return json.loads(done.stdout) if "--json" in arguments and not status else done.stdout

    return run


@pytest.fixture(scope="session")
def student(home, built, base, call):
    """The folder of a family's student, trained until it writes the format."""

    @cache
    def train(family="qwen3"):
        flags = "--max-steps 150 --accumulation 1 --learning-rate 1e-2 --temperature 10 --no-gradient-checkpointing"
        call("train", built, "--model", base(family), "--out", home / f"{family}-student", *flags.split())
        return home / f"{family}-student"

    return train
