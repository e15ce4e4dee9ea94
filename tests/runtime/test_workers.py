import os
import subprocess
import sys
from functools import partial
from operator import methodcaller
from pathlib import Path

import psutil
import pytest
from samples import gone, wait_for

from distill import DiskError, UsageError
from distill.runtime.workers import in_order, worker_count

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_results_come_in_order_whatever_their_size(workers):
    items = [b"a" * size for size in (5_000_000, 0, 1, 300_000, 2, 3, 4, 5)]
    assert list(in_order(partial(methodcaller, "upper"), items, workers)) == [item.upper() for item in items]


def test_a_workers_file_error_reaches_the_caller_as_ours(tmp_path):
    (tmp_path / "there").write_text("text")
    results = in_order(partial(partial, Path.read_text), [tmp_path / "there", tmp_path / "absent"], 2)
    assert next(results) == "text"
    with pytest.raises(UsageError, match="absent: No such file"):
        next(results)


def test_a_dead_worker_is_an_error_and_never_a_missing_result():
    with pytest.raises(DiskError, match="worker process died"):
        list(in_order(partial(partial, os._exit), range(1, 9), 2))


def test_workers_end_when_their_caller_stops_reading_or_is_killed():
    code = "import functools, itertools; from distill.runtime.workers import in_order\n"
    code += "results = in_order(functools.partial(functools.partial, abs), itertools.count(), 2)\n"
    code += "next(results); print(flush=True); input(); results.close(); print(flush=True); input()"
    for end in ("close", "kill"):
        with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
            owner.stdout.readline()
            workers = psutil.Process(owner.pid).children()
            assert len(workers) == 2
            if end == "close":
                owner.stdin.write(b"\n")
                owner.stdin.flush()
                owner.stdout.readline()
                assert gone(workers)
            owner.kill()
        wait_for(partial(gone, workers))


def test_small_work_starts_no_worker():
    assert worker_count(is_large=False, most=4) == 0
