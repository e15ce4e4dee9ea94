"""Prints the speed and memory in docs/results.md. `make bench` runs it; --help lists the parts."""

import argparse
import json
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import data
from harness import DISTILL, HERE, as_of, measure, row, server
from large import resume, scale
from large_images import large_images
from waiting import embedded, start

from distill.core.records import Reply
from distill.evidence.checker import Checker
from distill.evidence.checks import CheckSettings
from distill.evidence.schema import load_schema

REQUESTS = 10_000


def throughput(work, options):
    pairs, rows = data.photo_requests(work / "photos", REQUESTS)
    out = work / "out"

    def ours(*command):
        return lambda url: (*command, "run", pairs, "--out", out, "--endpoint", url, "--concurrency", 256)

    def peer(checkpoints):
        return lambda url: (options.peer_python, HERE / "peer.py", url, rows, out, checkpoints)

    commands = {"ours": ours(DISTILL), "datatrove with checkpoints": peer("on"), "datatrove without": peer("off")}
    if options.against:
        commands[f"commit {options.against}"] = ours(*as_of(options.against, work))
    rates = {name: [] for name in commands}
    for _ in range(5):
        for name, command in commands.items():
            with server() as teacher:
                measure(*command(teacher.url))
                stats = teacher.stats()
            assert stats["replies"] == REQUESTS, stats
            rates[name].append(REQUESTS / (stats["last_reply"] - stats["first_request"]))
            shutil.rmtree(out)
    rate = statistics.median(rates.pop("ours"))
    for name, theirs in ((name, statistics.median(found)) for name, found in rates.items()):
        row(f"Requests/s, against {name}", f"{rate:,.0f} against {theirs:,.0f}: {rate / theirs:.2f} ×")


def slots(work, options):
    for count in (32, 512):
        pairs, _ = data.photo_requests(work / str(count), 30 * count)
        with server(count, 1, 0.8) as teacher:  # one request in a hundred takes over six times the median
            measure(DISTILL, "run", pairs, "--out", work / f"out{count}", "--endpoint", teacher.url)
            stats = teacher.stats()
        busy, queue = stats["running"] / stats["seconds"] / count, stats["waiting"] / stats["running"]
        result = (
            f"{busy:.1%}; {queue:.2f} waiting per running; full after {stats['full'] - stats['first_request']:.1f} s"
        )
        row(f"Slots busy, of {count}", result)


def endpoints(work, options):
    def over(count, kill_one=False):
        """(requests a second, summary). The work grows with the servers, so that each run is as long."""
        folder = work / f"{count}-{kill_one}"
        pairs, _ = data.photo_requests(folder, 1600 * count)
        with ExitStack() as stack:
            servers = [stack.enter_context(server(32, 0.5, 0.2)) for _ in range(count)]

            def kill_midway():
                if servers[0].process.poll() is None and servers[0].stats()["replies"] > 500:
                    servers[0].process.kill()
                    servers[0].process.wait()

            flags = [word for each in servers for word in ("--endpoint", each.url)]
            measure(DISTILL, "run", pairs, "--out", folder / "out", *flags, until=kill_midway if kill_one else None)
            stats = [each.stats() for each in servers if each.process.poll() is None]
        assert len(stats) == count - kill_one
        seconds = max(each["last_reply"] for each in stats) - min(each["first_request"] for each in stats)
        return 1600 * count / seconds, json.loads((folder / "out/summary.json").read_text())

    one, _ = over(1)
    for count in (2, 4, 8):
        rate, _ = over(count)
        result = f"{rate:,.0f} against {one:,.1f} on one: {rate / one / count:.1%} of linear"
        row(f"Requests/s over {count} servers", result)
    pairs = over(4, kill_one=True)[1]["pairs"]
    result = f"{pairs['written']:,} of {pairs['read']:,}"
    row("Pairs written when one of 4 servers is killed", result)


def parsing(work, options):
    chance, count = random.Random(0), 50_000
    pool = [json.dumps({"text": data.evidence(chance)}) + "\n" for _ in range(1000)]
    (work / "targets.jsonl").write_text("".join(pool) * (count // len(pool)))
    cost = measure(DISTILL, "validate", work / "targets.jsonl", "--json")
    assert json.loads(cost.output)["usable"] == count
    row("`validate`, targets/s, one process, start included", f"{count / cost.seconds:,.0f}")

    checker, slowest = Checker(load_schema("k5"), CheckSettings()), 0
    for piece in [
        "[",
        '"',
        "“",
        "<ENT>",
        "[Entity] ",
        "Entity:",
        "\n",
        " ",
        "a ",
        "*",
        "<think>",
        " 'a",
        "{",
        "`",
        "1. ",
        "字",
    ]:
        filler = piece * (1_000_000 // len(piece.encode()))
        for text in (filler, data.evidence(chance).replace(" <SUM>", f" {filler} <SUM>")):
            started = time.perf_counter()
            checker.whole(Reply(text))
            slowest = max(slowest, time.perf_counter() - started)
    row("Slowest of 32 hostile replies of 1 MB", f"{slowest:.2f} s")


def main():
    in_order = throughput, large_images, slots, endpoints, parsing, start, embedded, resume, scale
    parts = {part.__name__: part for part in in_order}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default all")
    parser.add_argument("--pairs", type=int, default=500_000, help="for `resume` and `scale`")
    parser.add_argument("--keep", type=Path, help="a folder that keeps their large run, for the next time")
    parser.add_argument("--against", metavar="COMMIT", help="for `throughput`: also time that commit of this clone")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has datatrove")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no part {', '.join(unknown)}")
    print(f"{os.cpu_count()} cores\n\n| Measure | Result |\n|---|---|", flush=True)
    with tempfile.TemporaryDirectory(prefix="distill-bench-") as kept:
        options.keep = (options.keep or Path(kept)).absolute()
        for name in options.parts or parts:
            with tempfile.TemporaryDirectory(prefix="distill-bench-") as work:
                parts[name](Path(work), options)


if __name__ == "__main__":
    main()
