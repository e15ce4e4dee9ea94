"""The parts of the benchmark that need a large run."""

import json
import math
import os
import shutil

import data
from harness import DISTILL, TOKENIZER, measure, row, server

from distill.sources.mmeb import IN_DOMAIN

SEVEN = ("--subsets", ",".join(IN_DOMAIN[:-1]))
SIX = ",".join(f"{a}-{b}" for a in ("semantic", "mixed") for b in ("trailing", "distributed", "boundary"))


def ask(source, run, *flags, killed_at=math.inf, engine=()):
    """(seconds to the first request, the server's statistics, peak memory)"""
    with server(*engine) as teacher:
        flags = "--out", run, "--endpoint", teacher.url, "--tokenizer", TOKENIZER, *flags
        cost = measure(DISTILL, "run", source, *flags, until=lambda: teacher.stats()["replies"] >= killed_at)
        stats = teacher.stats()
    return stats["first_request"] - cost.started, stats, cost.peak_mb


def finished_run(keep, pairs):
    """(source, run folder). It is made once, and resumes if it is stopped."""
    source, run, done = (keep / str(pairs) / name for name in ("source", "run", "done"))
    if not source.exists():
        shutil.rmtree(draft := source.with_name("draft"), ignore_errors=True)
        data.snapshot(draft, pairs).rename(source)
    if not done.exists():
        ask(source, run, *SEVEN, "--partition", "0/1")  # a partition builds nothing
        done.touch()
    return source, run


def copy_of(run, to):
    shutil.copytree(run, to)
    os.sync()  # or writing the copy would slow down what is timed next
    return to


def resume(work, options):
    (source, run), stored = finished_run(options.keep, options.pairs), 2 * options.pairs
    row(
        f"First request, source of {options.pairs:,} pairs",
        f"{ask(source, work / 'new', *SEVEN, killed_at=1)[0]:.0f} s",
    )
    folder = copy_of(run, work / "run")
    added, stats, peak = ask(source, folder, killed_at=stored // 32, engine=(512, 1, 0.8))
    row(f"First new request, {stored:,} stored replies, a subset added", f"{added:.0f} s")
    row("The same, after a kill", f"{ask(source, folder, killed_at=1)[0]:.0f} s")
    row("Slots busy, of 512, from then on", f"{stats['running'] / stats['seconds'] / 512:.1%}")
    row("Peak memory of that resumed `run`", f"{peak:,.0f} MB")
    row(f"`status` of {stored:,} replies, stopped and not built", f"{measure(DISTILL, 'status', folder).seconds:.0f} s")


def scale(work, options):
    small, large = (_costs(work / str(pairs), options.keep, pairs) for pairs in (options.pairs // 10, options.pairs))
    for name, cost in large.items():
        result = f"{cost.seconds:,.1f} s and {cost.peak_mb:,.0f} MB; {small[name].peak_mb:,.0f} MB at a tenth"
        row(f"`{name}` at {options.pairs:,} pairs", result)


def _costs(work, keep, pairs):
    folder = copy_of(finished_run(keep, pairs)[1], work / "run")
    flags = {
        "build": ("--variants", SIX),
        "status": (),
        "validate": ("--min-usable", 1),
        "report": (),
        "export": ("--to", work / "export/train.json", "--block-size", 64),
    }
    costs = {name: measure(DISTILL, name, folder, *more) for name, more in flags.items()}
    assert json.loads((folder / "summary.json").read_text())["pairs"]["written"] == pairs
    shutil.rmtree(work)
    return costs
