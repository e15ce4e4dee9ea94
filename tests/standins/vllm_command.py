"""The stand-in behind vLLM's command line: python vllm_command.py FOLDER serve MODEL --port N ...

Each start is noted in FOLDER/starts, and takes the next word of FOLDER/fates: `broken` never loads,
`dies` and `hangs` do so after three replies, and `slow` answers only probes. With no word left, it is well.
Any start dies of a text that holds the word "deadly".
"""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

from server import HANG, StandIn

folder, _, model, *flags = sys.argv[1:]
engine = subprocess.Popen(["sleep", "3600"])  # vLLM has children too
with Path(folder, "starts").open("a") as file:
    seen = {name: os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "VLLM_NO_USAGE_STATS")}
    print(json.dumps({"pids": [os.getpid(), engine.pid], "flags": flags, **seen}), file=file)
start = Path(folder, "starts").read_text().count("\n") - 1
fate = [*Path(folder, "fates").read_text().split()[start:], "well"][0]
print("Loading the weights", flush=True)
if fate == "broken":
    print("torch.OutOfMemoryError: CUDA out of memory", *(f"  frame {n}" for n in range(60)), sep="\n")
    sys.exit("RuntimeError: Engine core initialization failed")


def outage(call):
    if "deadly" in call.text:
        os._exit(1)
    if fate in ("dies", "hangs") and sum(server.answered.values()) >= 3:
        return HANG if fate == "hangs" else os._exit(1)
    return None


server = StandIn()
server.stop()
server.model, server.port, server.slots, server.outage = model, int(flags[flags.index("--port") + 1]), 1, outage
server.delay_s = 3600 if fate == "slow" else 0.01
server.start()
threading.Event().wait()
