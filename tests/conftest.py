import os
import subprocess
import sys

import pytest
from browser import CHROMIUM, chromium
from distill.flows.server import NO_TELEMETRY
from hypothesis import HealthCheck, settings
from samples import DISTILL, LABELS, ROOT, UNITS, caption_rows, snapshot
from standins.hosted import APIS
from standins.judge import judge_script
from standins.server import StandIn
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

import distill

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
for name in ("PREFECT_API_URL", *(name for name in os.environ if name.endswith("_API_KEY"))):
    os.environ.pop(name, None)
os.environ.update(NO_TELEMETRY)


SLOW_FIXTURES = {"teacher", "hosted", "judge", "cli", "vllm", "prefect_url", "browser"}


def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")


@pytest.fixture
def teacher():
    server = StandIn()
    yield server
    server.close()


@pytest.fixture
def second_teacher():
    server = StandIn()
    yield server
    server.close()


@pytest.fixture
def hosted():
    """`hosted("Gemini")` starts the stand-in for that API. Its `settings` are what a run needs to ask it."""
    servers = []

    def start(name):
        servers.append(server := APIS[name]())
        server.settings = {"endpoints": [server.base], "teacher": server.model}
        return server

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def judge():
    server = StandIn()
    server.model, server.script = "judge", judge_script
    yield server
    server.close()


@pytest.fixture
def verify(judge, out):
    """`distill.verify` against the stand-in judge, with short pauses."""

    def start(path=out, **changes):
        values = {"endpoints": [judge.url], "faults": {"backoff_s": 0.002, "outage_wait_s": 60}} | changes
        return distill.verify(path, progress=False, **values)

    return start


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs chromium on PATH")
    with chromium() as started:
        yield started


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def source(tmp_path):
    return snapshot(tmp_path / "mmeb", {"MSCOCO_t2i": caption_rows(6)})


@pytest.fixture
def run(teacher, source, out):
    """`distill.run` against the stand-in, with short pauses."""

    def start(faults=(), **changes):
        faults = {"backoff_s": 0.002, "outage_wait_s": 60, **dict(faults)}
        values = {"source": source, "out": out, "endpoints": [teacher.url], "faults": faults} | changes
        return distill.run(distill.Config.load(**values), progress=False)

    return start


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    """A byte-level BPE like the student's, so small that it cuts through most characters outside ASCII."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.post_processor = processors.ByteLevel(trim_offsets=True)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=400, initial_alphabet=alphabet, special_tokens=["[STOP]"], show_progress=False
    )
    backend.train_from_iterator([*UNITS, *LABELS], trainer)
    folder = tmp_path_factory.mktemp("tokenizers") / "student"
    folder.mkdir()
    backend.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    return str(folder)


@pytest.fixture(scope="session")
def prefect_url():
    """A Prefect server as a user would have one. It is started from a process of its own, to leave ours as it is."""
    code = "from distill.flows.server import *\n"
    code += "with temporary_server() as (url, wait): wait(); print(url, flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as owner:
        yield owner.stdout.readline().strip()
        owner.communicate("\n")


@pytest.fixture
def vllm(tmp_path):
    """A `vllm` executable that serves the stand-in. `vllm(*fates)` says how its starts go: see vllm_command.py."""

    def make(*fates, version="0.35.0"):
        folder = tmp_path / "vllm"
        folder.mkdir(exist_ok=True)
        (folder / "fates").write_text(" ".join(fates))
        script = ROOT / "tests/standins/vllm_command.py"
        (folder / "vllm").write_text(
            f'#!/bin/sh\n[ "$1" = --version ] && echo "INFO 12-01 loaded 1.2.3" && echo {version} && exit\n'
            f'exec "{sys.executable}" "{script}" "{folder}" "$@"\n'
        )
        (folder / "vllm").chmod(0o755)
        return folder / "vllm"

    return make


@pytest.fixture
def cli(tmp_path):
    """Runs the installed command in a scratch folder, and checks its exit status."""

    def call(*arguments, status=0, **environment):
        command = [DISTILL, *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return call
