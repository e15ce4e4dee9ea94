"""The parts of the benchmark that need a large run. Each times today's code beside the first release's."""

import json
import math
import os
import shutil

import data
from harness import DISTILL, TOKENIZER, measure, release, row, server

from distill.sources.mmeb import IN_DOMAIN

SEVEN = ("--subsets", ",".join(IN_DOMAIN[:-1]))
SIX = ",".join(f"{a}-{b}" for a in ("semantic", "mixed") for b in ("trailing", "distributed", "boundary"))


def ask(command, source, run, *flags, killed_at=math.inf, engine=()):
    """(seconds to the first request, the server's statistics, peak memory)"""
    with server(*engine) as teacher:
        flags = "--out", run, "--endpoint", teacher.url, "--tokenizer", TOKENIZER, *flags
        cost = measure(*command, "run", source, *flags, until=lambda: teacher.stats()["replies"] >= killed_at)
        stats = teacher.stats()
    return stats["first_request"] - cost.started, stats, cost.peak_mb


def finished_run(keep, pairs):
    """(source, run folder, the peak memory of asking). It is made once, and resumes if it is stopped."""
    source, run, peak = (keep / str(pairs) / name for name in ("source", "run", "peak"))
    if not source.exists():
        shutil.rmtree(draft := source.with_name("draft"), ignore_errors=True)
        data.snapshot(draft, pairs).rename(source)
    if not peak.exists():
        peak.write_text(str(ask([DISTILL], source, run, *SEVEN, "--partition", "0/1")[2]))  # a partition builds nothing
    return source, run, float(peak.read_text())


def copy_for(command, source, run, to):
    """A folder of this command's own format that holds the run's replies and pairs. Also the time to begin one."""
    seconds = ask(command, source, to, *SEVEN, killed_at=1)[0]
    for name in ("replies", "pairs", "status"):
        shutil.rmtree(to / name, ignore_errors=True)
        shutil.copytree(run / name, to / name)
    os.sync()  # or writing the copy would slow down what is timed next
    return to, seconds


def resume(work, options):
    (source, run, _), stored, results = finished_run(options.keep, options.pairs), 2 * options.pairs, []
    for name, command in (("now", [DISTILL]), ("released", release(work))):
        folder, begun = copy_for(command, source, run, work / name)
        added, stats, peak = ask(command, source, folder, killed_at=stored // 32, engine=(512, 1, 0.8))
        results.append(((begun, added, ask(command, source, folder, killed_at=1)[0]), stats, peak))
    ((begun, *now), stats, peak), ((_, *before), _, _) = results
    row(f"First request, source of {options.pairs:,} pairs", f"{begun:.0f} s", "30 s", begun <= 30)
    for case, ours, theirs in zip(("a subset added", "after a kill"), now, before, strict=True):
        what = f"First new request, {stored:,} stored replies, {case}, against the first release"
        row(what, f"{ours:.0f} s against {theirs:.0f} s: {ours / theirs:.2f} ×", "at most 0.5 ×", ours <= theirs / 2)
    busy = stats["running"] / stats["seconds"] / 512
    row("Slots busy, of 512, while the finished pairs are checked", f"{busy:.1%}", "97%", busy >= 0.97)
    row("Peak memory of that resumed `run`", f"{peak:,.0f} MB", "under 1 GB", peak < 1000)
    seconds = min(measure(DISTILL, "status", run).seconds for _ in range(3))
    row(f"`status` of {stored:,} replies", f"{seconds:.1f} s", "about 1 s", seconds < 1.5)


def scale(work, options):
    small, _ = _costs([DISTILL], work / "small", options.keep, options.pairs // 10, all_commands=True)
    large, ours = _costs([DISTILL], work / "large", options.keep, options.pairs, all_commands=True)
    for name, (_, peak) in large.items():
        result, met = f"{peak:,.0f} MB; {small[name][1]:,.0f} MB at a tenth", peak < min(1000, 2 * small[name][1])
        row(f"Peak memory of `{name}` at {options.pairs:,} pairs", result, "under 1 GB; 2 ×", met)
    before, theirs = _costs(release(work), work / "released", options.keep, options.pairs, all_commands=False)
    for name in ("build", "validate"):
        now, then = large[name][0], before[name][0]
        what = f"`{name}` of six variants at {options.pairs:,} pairs, against the first release"
        row(what, f"{now:,.0f} s against {then:,.0f} s: {then / now:.1f} × as fast", "1.7 ×", then >= 1.7 * now)
    same = len(ours.items() & theirs.items())
    row("Variants whose Arrow files have the release's bytes", f"{same} of 6", "all", same == 6)


def _costs(command, work, keep, pairs, all_commands):
    """(seconds, peak memory) by command, and the hash of each variant's Arrow files."""
    source, run, peak = finished_run(keep, pairs)
    folder, _ = copy_for(command, source, run, work / "run")
    costs = {
        "build": measure(*command, "build", folder, "--variants", SIX),
        "validate": measure(*command, "validate", folder, "--min-usable", 1),
    }
    if all_commands:
        with server() as teacher:  # nothing is left to ask, so it checks the pairs, builds and reports
            flags = "--out", folder, "--endpoint", teacher.url, *SEVEN
            peak = max(peak, measure(*command, "run", source, *flags).peak_mb)
        costs["export"] = measure(*command, "export", folder, "--to", work / "export/train.json", "--block-size", 64)
    assert json.loads((folder / "summary.json").read_text())["pairs"]["written"] == pairs
    hashes = {at.parent.name: json.loads(at.read_text())["_fingerprint"] for at in folder.glob("shards/*/state.json")}
    shutil.rmtree(work)
    return {"run": (None, peak)} | {name: (cost.seconds, cost.peak_mb) for name, cost in costs.items()}, hashes
