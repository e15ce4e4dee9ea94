"""Real vLLM servers for the live tests."""

import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from distill.runtime.tether import free_port, tethered, wait_until_healthy
from distill.teacher.choice import TeacherChoice
from distill.teacher.vllm.command import ENVIRONMENT, serve_command

SMOLVLM = {"preset": "smolvlm"}


def executable():
    return os.environ.get("VLLM") or pytest.skip("needs VLLM, a vllm executable")


@contextmanager
def vllm(settings, port, log):
    """Started with the product's own command line. Yields the process that it is tethered to."""
    with tethered(serve_command(TeacherChoice.of(settings).resolve(), executable(), port), ENVIRONMENT, log) as tether:
        wait_until_healthy(tether, f"http://127.0.0.1:{port}/health", 1200)
        yield tether
    tether.wait()


@contextmanager
def serving(folder, flags, log):
    """A model's folder, as a user serves it. Yields the URL."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [executable(), "serve", str(folder), "--host", "127.0.0.1", "--port", str(port), *flags]
    with tethered(command, ENVIRONMENT, log) as tether:
        wait_until_healthy(tether, f"{url}/health", 1200)
        yield url
    tether.wait()


def make_thinker(folder):
    """A small model whose template opens a thinking that it has tokens to close. It talks nonsense, but the
    server's reasoning parser, budget and grammar act on it as on a real thinking teacher."""
    patterns = ["*.json", "*.txt", "model.safetensors"]
    shutil.copytree(snapshot_download("HuggingFaceTB/SmolVLM-256M-Instruct", allow_patterns=patterns), folder)
    tags = ("<think>", "</think>")

    def as_plain_token(entry):
        return entry | {"special": False} if entry.get("content") in tags else entry

    for file in Path(folder).glob("*.json"):
        text = file.read_text().replace("'Assistant:' }}", f"'Assistant: {tags[0]}' }}}}")
        for number, tag in enumerate(tags):
            text = text.replace(f"<|reserved_special_token_{number}|>", tag)
        file.chmod(0o644)
        file.write_text(json.dumps(json.loads(text, object_hook=as_plain_token)))
    return SMOLVLM | {"model": str(folder), "reasoning_parser": "qwen3"}
