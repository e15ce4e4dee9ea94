"""Embeds a source with transformers and through vLLM, and compares vectors and speed. See docs/results.md."""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from harness import DISTILL, measure

from distill.runtime.tether import free_port, tethered, wait_until_healthy
from distill.student.served import POOLING_FLAGS
from distill.teacher.vllm.command import ENVIRONMENT

LIMITS = '--max-model-len 4096 --dtype bfloat16 --limit-mm-per-prompt {"image":1} --gpu-memory-utilization 0.4'

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("vllm", help="the executable")
parser.add_argument("student", help="a whole model")
parser.add_argument("embed", nargs=argparse.REMAINDER, help="the source, and further flags of `distill embed`")
options = parser.parse_args()


def embed(to, *flags):
    seconds = measure(DISTILL, "embed", options.student, *options.embed, "--to", to, *flags).seconds
    rows = pq.read_table(to).sort_by("id").to_pylist()
    print(f"{to.name}: {len(rows)} inputs in {seconds:.0f} s, start included", flush=True)
    return rows


with tempfile.TemporaryDirectory() as work, ExitStack() as stack:
    local, endpoints = embed(Path(work, "transformers")), []
    for flags in ("", POOLING_FLAGS):
        url = f"http://127.0.0.1:{(port := free_port())}"
        command = [options.vllm, "serve", options.student, "--host", "127.0.0.1", "--port", str(port), *flags.split()]
        log = Path(tempfile.gettempdir(), f"vllm-{port}.log")
        server = stack.enter_context(tethered([*command, *LIMITS.split()], ENVIRONMENT, log))
        wait_until_healthy(server, f"{url}/health", 1200)
        endpoints += ["--endpoint", url]
    served = embed(Path(work, "vllm"), *endpoints)
cosines = [np.dot(one["vector"], other["vector"]) for one, other in zip(local, served, strict=True)]
same = sum(one["evidence"] == other["evidence"] for one, other in zip(local, served, strict=True))
print(
    f"cosine: least {min(cosines):.5f}, median {np.median(cosines):.5f}; the same evidence for {same} of {len(local)}"
)
print(f"well-formed: {sum(bool(row['well_formed']) for row in served)} of {len(served)}")
