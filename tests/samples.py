"""Small sources and readers that the tests share."""

import json
import random
import subprocess
import sys
import time
import zipfile
from io import BytesIO
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from distill.shards.arrow import read_batches

ROOT = Path(__file__).parent.parent
DISTILL = str(Path(sys.executable).with_name("distill"))
P = "<|image_1|>\n"
R = P + "Represent the given image.\n"
FIND = "Find me an everyday image that matches the given caption: "
CHANGE = P + "Given an image, find a similar everyday image with the described changes: "
UNITS = (
    "red kettle with a worn handle, iron hob",
    "kitchen, soft daylight",
    "kettle stands on the front burner",
    "dent near the spout",
    "A red kettle on a hob",
)
LABELS = ("Entity", "Attribute", "Relation", "Detail", "Summary")
TOKENS = ("<ENT>", "<ATT>", "<REL>", "<DET>", "<SUM>")


def target(**changes):
    units = [changes.get(label.lower(), text) for label, text in zip(LABELS, UNITS, strict=True)]
    return "\n".join(f"[{label}] {text} {token}" for label, text, token in zip(LABELS, units, TOKENS, strict=True))


def picture(seed, size=(64, 48), format="JPEG", **options):
    pixels = random.Random(seed).randbytes(8 * 8 * 3)
    buffer = BytesIO()
    Image.frombytes("RGB", (8, 8), pixels).resize(size).save(buffer, format, **options)
    return buffer.getvalue()


def row(qry="", qry_image_path="", pos_text="", pos_image_path="", **more):
    return {"qry": qry, "qry_image_path": qry_image_path, "pos_text": pos_text, "pos_image_path": pos_image_path} | more


def caption_rows(count, subset="MSCOCO_t2i"):
    """A caption and an image in each; all inputs differ."""
    return [row(f"{FIND}caption {n} of {subset}.\n", "", R, f"images/{subset}/Train/{n}.jpg") for n in range(count)]


def text_rows(count):
    return [row(f"question {n}.", "", f"answer {n}.") for n in range(count)]


def all_kinds():
    wiki = P + "Represent the given Wikipedia image with related text information: Old mill.\n"
    return {
        "CIRR": [row(CHANGE + "Add a dog.\n", "images/CIRR/Train/a.jpg", R, "images/CIRR/Train/b.jpg")],
        "WebQA": [
            row(
                P + "Find a Wikipedia image that answers this question: Which mill?\n",
                "",
                wiki,
                "images/WebQA/Train/c.jpg",
            )
        ],
    }


def snapshot(root, subsets, zipped=False, split="original"):
    for subset, rows in subsets.items():
        (root / subset).mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.Table.from_pylist(rows), root / subset / f"{split}-00000-of-00001.parquet")
        paths = sorted({path for each in rows for path in (each["qry_image_path"], each["pos_image_path"]) if path})
        if zipped:
            (root / "images_zip").mkdir(exist_ok=True)
            with zipfile.ZipFile(root / "images_zip" / f"{subset}.zip", "w") as archive:
                for path in paths:
                    archive.writestr(path.removeprefix("images/"), picture(path))
        for path in () if zipped else paths:
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(picture(path))
    return root


def evaluation_set(root, instruct=False):
    """MMEB-eval's layout: two tasks of three queries. Query n's positive is candidate n, and one negative repeats."""
    lists = [[n, (n + 1) % 4, 3, 3] for n in range(3)]
    tasks = {
        "MSCOCO_t2i": [
            (FIND, f"caption {n}.", "", R, [""] * 4, [f"MSCOCO_t2i/{c}.jpg" for c in lists[n]]) for n in range(3)
        ],
        "OVEN": [
            (P + "Answer: ", f"who {n}?", f"OVEN/{n}.jpg", "", [f"entity {c}" for c in lists[n]], [""] * 4)
            for n in range(3)
        ],
    }
    for task, rows in tasks.items():
        (root / task).mkdir(parents=True)
        table = [
            {"qry_img_path": image, "tgt_img_path": paths}
            | (
                {"qry_inst": asks.strip(), "qry_text": text, "tgt_inst": says, "tgt_text": texts}
                if instruct
                else {"qry_text": asks + text, "tgt_text": [says + each for each in texts]}
            )
            for asks, text, image, says, texts, paths in rows
        ]
        pq.write_table(pa.Table.from_pylist(table), root / task / "test-00000-of-00001.parquet")
    with zipfile.ZipFile(root / "images.zip", "w") as archive:
        for path in (f"{task}/{n}.jpg" for task in tasks for n in range(4)):
            archive.writestr(path, picture(path))
    return root


def write_lines(path, values):
    path.write_text("".join(json.dumps(value) + "\n" for value in values))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().split("\n") if line]


def shard_rows(run, variant="semantic-boundary"):
    return [each for batch in read_batches(run / "shards" / variant) for each in batch.to_pylist()]


def records(run):
    return [record for path in sorted((run / "replies").glob("*.jsonl")) for record in read_lines(path)]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wait_for(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


def api_process(function="run", /, **config):
    code = f"import distill, json, sys; distill.{function}(distill.Config(**json.loads(sys.argv[1])), progress=False)"
    return subprocess.Popen([sys.executable, "-c", code, json.dumps(config, default=str)])


def gone(processes):
    def ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(ended, processes))


def pictures(folder, *names, size=(64, 48)):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(picture(name, size))
    return folder


def chat(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


def task_rows():
    """One in the form of each of MMEB's other subsets, by name: (instruction, content, candidate)."""
    asks = "Represent the given image with the following question: "
    news = "Represent the given news image with the following caption for domain classification: "
    meme = (
        "Represent the given image for binary classification to determine whether it constitutes hateful speech or not"
    )
    return {
        "ImageNet_1K": ("Represent the given image for classification", "", "kettle, tea kettle"),
        "N24News": (news, "A choir rehearses in a barn.", "Music"),
        "HatefulMemes": (meme, "", "No"),
        "VOC2007": ("Identify the object shown in the image", "", "sofa"),
        "SUN397": ("Identify the scene shown in the image", "", "boathouse"),
        **{name: (asks, f"What does {name} show?", "Yes") for name in ("OK-VQA", "A-OKVQA", "Visual7W")},
        **{name: (asks, f"the total in {name}", "1,204") for name in ("DocVQA", "InfographicsVQA", "ChartQA")},
        "MSCOCO": ("Select the portion of the image that isolates the object labeled as ", '"kite"', None),
    }


def task_row(subset):
    instruction, content, label = task_rows()[subset]
    crop = (P + "Represent the given cropped image of the object", f"images/{subset}/Train/a crop.jpg")
    return row(f"{P}{instruction}{content}\n", f"images/{subset}/Train/0.jpg", *((label, "") if label else crop))
