"""Says how many threads of our barriers are left when the interpreter starts to shut down. Run it under torchrun."""

import atexit
import time
from pathlib import Path

import torch.distributed as dist

from distill.training import processes


def threads():
    return set(Path("/proc/self/task").iterdir())


@atexit.register  # before ours, so it runs after them
def count():
    ending = time.monotonic() + 5  # a thread that has been joined stays in /proc for a moment
    while threads() & ours and time.monotonic() < ending:
        time.sleep(0.05)
    print(f"{len(threads() & ours)} left", flush=True)


dist.init_process_group("gloo")
others = threads()
processes.wait_for_all()
ours = threads() - others
assert ours
