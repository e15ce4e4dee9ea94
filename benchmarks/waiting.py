"""The parts of the benchmark that time our own waits, each beside a baseline in the same run."""

import json
import random
import shutil
import statistics
import sys
from importlib.resources import files

import data
from harness import DISTILL, HERE, measure, row, server

API = "import distill, sys; distill.run(distill.Config(source=sys.argv[1], out=sys.argv[2], endpoints=sys.argv[3:]))"


def start(work, options):
    pairs, _ = data.photo_requests(work / "photos", 400)
    commands = {
        "command": lambda url: (DISTILL, "run", pairs, "--out", work / "out", "--endpoint", url),
        "API": lambda url: (sys.executable, "-c", API, pairs, work / "out", url),
    }
    seconds = {name: [] for name in commands}
    for _ in range(6):
        for name, command in commands.items():
            with server() as teacher:
                started = measure(*command(teacher.url)).started
                seconds[name].append(teacher.stats()["hundredth_reply"] - started)
            shutil.rmtree(work / "out")
    ours, api = (statistics.median(seconds[name][1:]) for name in commands)  # the first fills the caches
    result = f"{ours:.1f} s against {api:.1f} s: {ours / api:.1f} ×"
    row("From the command to the 100th reply, against the Python API", result)


def embedded(work, options):
    """Sixteen distinct copies of the demo's photographs, and a caption for each."""
    chance = random.Random(0)
    photographs = sorted((files("distill.flows") / "demo_data").glob("*.jpg"))
    rows = []
    for number in range(16):
        jpeg = photographs[number % len(photographs)].read_bytes()
        (work / f"{number}.jpg").write_bytes(data.with_comment(jpeg, str(number)))
        rows.append({"qry": f"A {data.phrase(chance)}.", "pos_image_path": f"{number}.jpg"})
    (work / "pairs.jsonl").write_text("".join(json.dumps(each) + "\n" for each in rows))
    ask = "import distill, sys; distill.run(distill.Config(source=sys.argv[1], out=sys.argv[2], teacher='smolvlm'))"
    ours = measure(sys.executable, "-c", ask, work / "pairs.jsonl", work / "out")
    usable = json.loads((work / "out/summary.json").read_text())["inputs"]["usable_first_try"]
    plain = measure(sys.executable, HERE / "plain_loop.py", work / "pairs.jsonl")
    ratio, plain_usable = plain.seconds / ours.seconds, int(plain.output)
    result = f"{32 / ours.seconds:.2f} against {32 / plain.seconds:.3f}: {ratio:.1f} ×; "
    result += f"{usable} and {plain_usable} of 32 usable"
    row("Inputs/s of the embedded teacher, against a plain loop", result)
