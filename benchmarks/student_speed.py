"""The student's speed beside an earlier commit's: python benchmarks/student_speed.py PHOTOS OUT. See docs/results.md.

Both train on the same shards and embed with the same student, in turns. The teacher is a stand-in.
"""

import argparse
import base64
import json
import resource
import shutil
import sys
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow.parquet as pq
import torch
from datasets import load_from_disk
from harness import DISTILL, HERE, TOKENIZER, as_of, measure, row
from transformers import AutoModelForImageTextToText

sys.path.append(str(HERE.parent / "tests"))
from samples import LABELS, TOKENS, read_lines, write_lines
from standins.server import StandIn

from distill.student import Collator
from distill.student.training.loss import teacher_forced

TRAINING = "--lora-rank 16 --learning-rate 2e-3 --token-learning-rate 2e-2 --accumulation 1"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photos", type=Path, help="a folder with captions.jsonl")
parser.add_argument("out", type=Path, help="a folder for the shards and the students")
parser.add_argument("--against", default="1a24218", help="a commit of this clone")
parser.add_argument("--model", default=TOKENIZER)
parser.add_argument("--training", default=TRAINING, help="flags of `distill train`")
parser.add_argument("--steps", type=int, default=4, help="that are timed")
parser.add_argument("--student", type=Path, help="that embeds; by default the earlier commit trains one, for 16 steps")
parser.add_argument("--pairs", type=int, default=24, help="that are embedded")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--parts", default="training,encoding")
options = parser.parse_args()
out = options.out
PHOTOS, SOURCE = read_lines(options.photos / "captions.jsonl"), ("--images", options.photos)


def table(name, photos):
    return write_lines(out / name, [{"qry": each["captions"][0], "pos_image_path": each["image"]} for each in photos])


def evidence(photo):
    phrases = [
        " ".join(caption.lower().strip(". ").split()[-count:])
        for count, caption in enumerate(photo["captions"][1:4], 4)
    ]
    units = [", ".join(photo["objects"][:6]) or "a scene", *phrases, " ".join(photo["captions"][4].split())]
    return "\n".join(f"[{label}] {unit} {token}" for label, unit, token in zip(LABELS, units, TOKENS, strict=True))


def make_shards(command):
    photos, teacher = PHOTOS[:200], StandIn()
    known = {
        key: evidence(each)
        for each in photos
        for key in (each["captions"][0].strip(), (options.photos / each["image"]).read_bytes())
    }
    teacher.script = lambda call: known.get(
        base64.b64decode(call.image.partition(",")[2]) if call.image else call.text.removeprefix("Text: "), ""
    )
    try:
        flags = ["--out", out / "run", "--endpoint", teacher.url, "--tokenizer", options.model, "--min-usable", 0.5]
        measure(*command, "run", table("train.jsonl", photos), *SOURCE, *flags)
    finally:
        teacher.close()


def train(command, to, steps):
    return (
        *command,
        "train",
        out / "run",
        "--model",
        options.model,
        "--out",
        to,
        "--max-steps",
        steps,
        *options.training.split(),
    )


def embed(command, to, pairs):
    return (
        *command,
        "embed",
        options.student or out / "student",
        table("test.jsonl", PHOTOS[-pairs:]),
        *SOURCE,
        "--to",
        to,
    )


def cost(to, command):
    """Seconds on the clock, and of the processors."""
    shutil.rmtree(to, ignore_errors=True)
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    return np.array([measure(*command).seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before])


def compare(part, commands, make, size, least):
    """The work is a command's cost, less that of the same command with the `least` to do."""
    work = {name: [] for name in commands}
    for _ in range(options.rounds):
        for name, command in commands.items():
            to = out / f"{part}-{name}"
            start = cost(to, make(command, to, least))
            work[name].append(cost(to, make(command, to, size)) - start)
            print(
                f"{part}, {name}: {work[name][-1].round(1)} s, and {start.round(1)} to start",
                file=sys.stderr,
                flush=True,
            )
    clock, processors = (median(ratios) for ratios in (np.array(work["old"]) / work["new"]).T)
    row(f"Speed of {part}", f"{clock:.2f} × on the clock, {processors:.2f} × by processor time")
    return out / f"{part}-old", out / f"{part}-new"


def padding():
    """Of the tokens that the language model is given, the share that belongs to no sequence."""
    collator, rows = (
        Collator(out / "run", options.model),
        list(load_from_disk(str(out / "run/shards/semantic-boundary"))),
    )
    model, given = AutoModelForImageTextToText.from_pretrained(options.model, dtype=torch.float32), []
    collator.add_tokens_to(model)
    model.get_decoder().layers[0].register_forward_pre_hook(lambda _, states: given.append(states[0].shape[:2].numel()))
    batch = collator(rows[:4])
    with torch.no_grad():
        teacher_forced(model, batch, with_losses=False)
    real = batch["attention_mask"]
    row(
        "Padding in a training batch",
        f"{1 - real.sum() / sum(given):.1%}; as a rectangle, {1 - real.float().mean():.1%}",
    )


def main():
    out.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(out / "release", ignore_errors=True)
    commands = {"old": as_of(options.against, out), "new": (DISTILL,)}
    if not (out / "run/shards").exists():
        make_shards(commands["old"])
    print("| Measure | Result |\n|---|---|")
    if "training" in options.parts:
        padding()
        folders = compare("training", commands, train, options.steps, 0)
        old, new = (json.loads((each / "trainer_state.json").read_text())["log_history"][0]["loss"] for each in folders)
        row("Loss of the first step", f"{new:.4f}, and before {old:.4f}")
    if "encoding" in options.parts:
        if not options.student:
            measure(*train(commands["old"], out / "student", 16))  # so that both can read it
        old, new = (
            pq.read_table(each).sort_by("id").to_pylist()
            for each in compare("encoding", commands, embed, options.pairs, 1)
        )
        same = [
            np.dot(a["vector"], b["vector"]) for a, b in zip(old, new, strict=True) if a["evidence"] == b["evidence"]
        ]
        row("Vectors", f"the same evidence for {len(same)} of {len(new)} inputs, whose least cosine is {min(same):.5f}")
        row("Well-formed", f"{sum(each['well_formed'] for each in new)} of {len(new)}")


main()
