"""Shows that the shards train: python benchmarks/shapes.py OUT [--study SEEDS]. It needs no download and no GPU.

It draws scenes of coloured shapes, has `distill run` make their shards, trains a small Qwen3-VL from random weights,
and evaluates it on scenes that it has never seen. The teacher is a stand-in that knows each scene.
"""

import argparse
import base64
import json
import random
import subprocess
import sys
import time
from io import BytesIO
from pathlib import Path

from harness import DISTILL, ENVIRONMENT, HERE, row
from PIL import Image, ImageDraw

sys.path.append(str(HERE.parent / "tests"))
from samples import LABELS, TOKENS, write_lines
from standins.server import StandIn
from student import tiny

from distill.evidence.schema import load_schema
from distill.student.training.plan import instruction_for

COLOURS = ("red", "green", "blue", "yellow", "purple", "white")
SHAPES = ("circle", "square", "triangle", "cross")
GROUNDS = {"black": (0, 0, 0), "grey": (90, 90, 90)}
CORNERS = ("top left", "top right", "bottom left", "bottom right")
TRAIN, HELD_OUT = 6000, 400  # of 6,912 scenes
TRAINING = "--batch-size 16 --accumulation 1 --learning-rate 2e-3 --no-gradient-checkpointing".split()


def scenes():
    """Every way to put two shapes into two corners of a ground, shuffled."""
    things = [(colour, shape) for colour in COLOURS for shape in SHAPES]
    places = [(first, second) for first in range(4) for second in range(first + 1, 4)]
    every = [
        (ground, ((*one, first), (*other, second)))
        for ground in GROUNDS
        for first, second in places
        for one in things
        for other in things
    ]
    random.Random(0).shuffle(every)
    return every


def draw(scene, chance):
    ground, things = scene
    image = Image.new("RGB", (64, 64), GROUNDS[ground])
    pen = ImageDraw.Draw(image)
    for colour, shape, corner in things:
        x, y = (16 + 32 * side + chance.randint(-2, 2) for side in (corner % 2, corner // 2))
        r = chance.randint(10, 13)
        if shape == "cross":
            pen.line((x - r, y, x + r, y), colour, 5)
            pen.line((x, y - r, x, y + r), colour, 5)
        elif shape == "triangle":
            pen.polygon((x, y - r, x + r, y + r, x - r, y + r), colour)
        else:
            (pen.ellipse if shape == "circle" else pen.rectangle)((x - r, y - r, x + r, y + r), colour)
    data = BytesIO()
    image.save(data, "JPEG", quality=95)
    return data.getvalue()


def caption(scene):
    ground, things = scene
    return f"On {ground}: " + ", ".join(f"{colour} {shape} {CORNERS[at]}" for colour, shape, at in things) + "."


def evidence(scene):
    ground, ((colour, shape, at), (other_colour, other_shape, other_at)) = scene
    units = (
        f"{colour} {shape}, {other_colour} {other_shape}",
        f"{ground} ground",
        f"{CORNERS[at]} and {CORNERS[other_at]}",
        f"the first is {colour}",
        f"A {shape} with a {other_shape} on {ground}",
    )
    return "\n".join(f"[{label}] {unit} {token}" for label, unit, token in zip(LABELS, units, TOKENS, strict=True))


def make_data(out):
    """Writes the two tables, and returns each training input's evidence by its caption or its image's bytes."""
    (out / "images").mkdir(parents=True, exist_ok=True)
    chance, known, rows = random.Random(1), {}, []
    for number, scene in enumerate(scenes()[: TRAIN + HELD_OUT]):
        image, path = draw(scene, chance), f"images/{number}.jpg"
        (out / path).write_bytes(image)
        rows.append({"qry": caption(scene), "pos_image_path": path, "subset": "shapes"})
        if number < TRAIN:
            known[caption(scene)] = known[image] = evidence(scene)
    if not (out / "held-out.jsonl").exists():
        write_lines(out / "train.jsonl", rows[:TRAIN])
        write_lines(out / "held-out.jsonl", rows[TRAIN:])
    return known


def distill(*arguments):
    command = [DISTILL, *map(str, arguments)]
    return subprocess.run(command, env=ENVIRONMENT, check=True, stdout=subprocess.PIPE, text=True).stdout


def make_shards(out):
    known = make_data(out)
    if not (out / "model").exists():
        texts = [text for text in (*known, *known.values()) if isinstance(text, str)]
        texts += [instruction_for(load_schema("k5"), None), "user assistant\nassistant"] * 100
        tiny.save_model(out / "model", "qwen3", tiny.make_tokenizer(texts, size=600), width=128, layers=3)
    teacher = StandIn()
    teacher.script = lambda call: known[
        base64.b64decode(call.image.partition(",")[2]) if call.image else call.text.removeprefix("Text: ")
    ]
    try:
        flags = ["--out", out / "run", "--endpoint", teacher.url, "--tokenizer", out / "model", "--min-usable", 1]
        print(distill("run", out / "train.jsonl", *flags), file=sys.stderr)
    finally:
        teacher.close()


def student(out, name, steps):
    distill("train", out / "run", "--model", out / "model", "--out", out / name, "--max-steps", steps, *TRAINING)
    return json.loads(distill("evaluate", out / name, out / "held-out.jsonl", "--batch-size", 100, "--json"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for the data, the shards and the students")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--study", metavar="SEEDS", help="run the six variants with these seeds instead, such as 0,1")
    options = parser.parse_args()
    out, started = options.out, time.monotonic()
    make_shards(out)
    if options.study:
        flags = ["--seeds", options.study, "--max-steps", options.steps, "--eval-batch-size", 100, *TRAINING]
        print(distill("study", out / "run", "--model", out / "model", "--eval", out / "held-out.jsonl", *flags))
        return
    before, after = student(out, "untrained", 0), student(out, "trained", options.steps)
    untrained, trained = before["tasks"]["shapes"], after["tasks"]["shapes"]
    recall, chance, formed = trained["recall_at_1"], trained["chance"], after["well_formed_rate"]
    print("| Measure | Result |\n|---|---|")
    row("Held-out Recall@1", f"{shown(trained)}; untrained {shown(untrained)}; chance {chance:.2%}")
    row("Well-formed generations", f"{formed:.1%}; untrained {before['well_formed_rate']:.1%}")
    print(f"\n{(time.monotonic() - started) / 60:.1f} minutes")
    sys.exit(recall < 5 * chance or recall <= untrained["recall_at_1"] or formed < 0.9)


def shown(task):
    return "{:.2%} ({:.2%} to {:.2%})".format(task["recall_at_1"], *task["interval"])


if __name__ == "__main__":
    main()
