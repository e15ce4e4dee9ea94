"""Runs small real teachers on test photographs, for what the docs say of `run --verify` and of `compare`'s verdict.

    python benchmarks/teachers.py revise PHOTOS      runs with and without --verify, and writes blind.jsonl to label
    python benchmarks/teachers.py count PHOTOS       counts the false units of each run, from the labels
    python benchmarks/teachers.py compare PHOTOS     prints the verdicts on planted objects, a new seed and SmolVLM-256M

PHOTOS is as for judge.py. The runs are kept in --work, so an interrupted command resumes.
"""

import argparse
import json
import random
import shutil
from collections import Counter
from pathlib import Path

from judge import a, lines

import distill
from distill.core.shares import wilson
from distill.shards.arrow import read_rows
from distill.store.opening import open_run

PAIRS = 48


def photographs(photos):
    return [photo for photo in lines(photos / "captions.jsonl") if photo["split"] == "test"][:PAIRS]


def run(photos, work, name, pairs=PAIRS, **settings):
    rows = ({"qry": photo["captions"][0], "pos_image_path": photo["image"]} for photo in photographs(photos)[:pairs])
    (source := work / f"pairs{pairs}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = {"source": str(source), "images": photos, "out": work / name, "teacher": "smolvlm"} | settings
    print(name, distill.run(distill.Config(**settings))["pairs"], flush=True)
    return work / name


def units_of(folder):
    """(row, side, text) of each unit that is written."""
    for resolved in open_run(folder).pairs():
        for side in resolved.inputs if resolved.written else ():
            yield from ((resolved.pair.row, side.role, text) for text in side.units if text)


def copy(work, name, of):
    if not (work / name).exists():
        shutil.copytree(of, work / name)


def revise(photos, work):
    copy(work, "revised", of=(plain := run(photos, work, "plain")))
    revised = run(photos, work, "revised", verify=True)
    units = sorted({*units_of(plain), *units_of(revised)})  # in alphabetical order, so that nothing tells the run
    (work / "blind.jsonl").write_text("".join(json.dumps({"unit": unit, "false": None}) + "\n" for unit in units))
    print(
        f"Set `false` to true or false in each line of {work / 'blind.jsonl'}, and save it as labels.jsonl beside it."
    )


def count(photos, work):
    is_false = {tuple(line["unit"]): line["false"] for line in lines(work / "labels.jsonl")}
    for name in ("plain", "revised"):
        units = list(units_of(work / name))
        for side, what in (("pos", "photographs"), ("qry", "captions"), ("", "both")):
            labels = Counter(is_false[unit] for unit in units if side in unit[1])
            low, high = wilson(labels[True], labels.total())
            print(f"{name}, {what}: {labels[True]} of {labels.total()} units false ({low:.1%} to {high:.1%})")


def planted(photos, work, of):
    """The same evidence, but in every third photograph's the first unit names an absent object too."""
    distill.export(of, work / "records.json", force=True)
    records, draw = json.loads((work / "records.json").read_text()), random.Random(0)
    by_image = {photo["image"]: photo for photo in lines(photos / "captions.jsonl")}
    things = sorted({thing for photo in by_image.values() for thing in photo["objects"]})
    rows = list(read_rows(of / "shards/semantic-boundary", "pos_image_path"))
    for record, (image,) in list(zip(records, rows, strict=True))[::3]:
        absent = a(draw.choice([thing for thing in things if thing not in by_image[image]["objects"]]))
        answer = record["pos"]["conversations"][-1]
        answer["value"] = answer["value"].replace("] ", f"] {absent}, ", 1)
    (work / "planted.json").write_text(json.dumps(records))
    distill.import_records(work / "records.json", work / "imported")
    distill.import_records(work / "planted.json", work / "planted")
    return work / "imported", work / "planted"


def compare(photos, work):
    plain = run(photos, work, "plain")
    # A request's seed is a hash of its recipe, so a limit that no answer reaches gives another seed.
    sampled = [{"preset": "smolvlm", "sampling": {"temperature": 0.5, "max_tokens": most}} for most in (256, 257)]
    seeds = [run(photos, work, f"seed{n}", PAIRS // 3, teacher=teacher) for n, teacher in enumerate(sampled)]
    smaller = run(photos, work, "256m", teacher="HuggingFaceTB/SmolVLM-256M-Instruct")
    for folders in (planted(photos, work, plain), seeds, (plain, smaller), (plain, work / "revised")):
        for folder in folders:
            for scores in set(work.glob("*/scores")) - {folder / "scores"}:  # so that no claim is paid for twice
                shutil.copytree(scores, folder / "scores", dirs_exist_ok=True)
            distill.verify(folder, images=photos)
        print(json.dumps(distill.compare(*folders)["verdicts"][0]), flush=True)


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (revise, count, compare)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--work", type=Path, default=Path("outputs/teachers"))
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    tasks[given.task](given.photos, given.work)
