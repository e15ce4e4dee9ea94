"""From photographs to a search, with real models: python benchmarks/photos.py PHOTOS OUT. See docs/results.md.

A teacher writes the evidence for the training photographs and their captions, students train on the shards, and each
caption of the test photographs looks for its own. It takes hours on a CPU, and the same command resumes.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from harness import DISTILL, ENVIRONMENT
from huggingface_hub import snapshot_download

from distill.core.ids import digest_bytes
from distill.core.tables import estimated
from distill.encoders.frozen import load_encoder
from distill.encoders.stored import Picture, StoredVectors
from distill.images.folder import ImageFolder
from distill.metrics.estimates import estimate
from distill.metrics.recall import measures, unit
from distill.sources.opening import open_source
from distill.student.evaluation.evaluation_set import EvaluationSet
from distill.student.evaluation.stage import Evaluation
from distill.student.settings import EncodeSettings
from distill.targets.variants import VARIANTS

TEACHER, STUDENT = "HuggingFaceTB/SmolVLM-500M-Instruct", "HuggingFaceTB/SmolVLM-256M-Instruct"
ENCODER = "google/siglip2-base-patch16-224"
TRAINING = (
    "--lora-rank 16 --learning-rate 2e-3 --token-learning-rate 2e-2 --warmup 0.05 "
    "--batch-size 4 --accumulation 1 --temperature 0.05"
)
CONFIG = "checks.max_unit_words = 20"  # from long lists of objects, a small student learns to write endless ones
BF16 = torch.cuda.is_available() or torch.cpu._is_avx512_bf16_supported()  # other processors only emulate it, slowly
PRECISION = "--bf16" if BF16 else "--no-bf16"
ALWAYS = f"--mask-equal {PRECISION} --save-steps 50"
INSTRUCTION = "Write the evidence."  # the default is a fifth of all tokens here

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photos", type=Path, help="a folder with captions.jsonl")
parser.add_argument("out", type=Path, help="a folder for the run, the students and the logs")
parser.add_argument("--captions", type=int, default=1, help="how many to use of each photograph")
parser.add_argument("--training", default=TRAINING, help="flags of `distill train`")
parser.add_argument("--validate", action="store_true", help="test on 100 of the training photographs, left out")
parser.add_argument("--study", action="store_true", help="train all six variants")
parser.add_argument("--jobs", type=int, default=2, help="teachers, or students, at work at once")
options = parser.parse_args()
out = options.out
RUN, TRAIN, TEST = (out / name for name in ("run", "train.jsonl", "test.jsonl"))
HEADLINE, AT_ONCE = "semantic-boundary", 40
BESIDE = {
    "untrained": ["--max-steps", 0],
    "none-trailing": ["--variant", "none-trailing"],
    "with-negatives": ["--negatives", 1],
}


def write_tables():
    photos = [json.loads(line) for line in (options.photos / "captions.jsonl").read_text().splitlines()]
    train, test = ([photo for photo in photos if photo["split"] == split] for split in ("train", "test"))
    if options.validate:
        train, test = train[:-100], train[-100:]
    for path, some in ((TRAIN, train), (TEST, test)):
        pairs = [(caption, photo["image"]) for photo in some for caption in photo["captions"][: options.captions]]
        rows = (json.dumps({"qry": caption, "pos_image_path": image, "subset": "photos"}) for caption, image in pairs)
        path.write_text("\n".join(rows))


def model_copy(name):
    """Its processor scales an image straight to 512 pixels. By way of 2,048, that takes most of a second."""
    if not (folder := out / f"{Path(name).name}-512").exists():
        draft = folder.with_suffix(".draft")
        shutil.copytree(snapshot_download(name, ignore_patterns=["onnx/*"]), draft, dirs_exist_ok=True)
        config = draft / "preprocessor_config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | {"size": {"longest_edge": 512}}))
        draft.rename(folder)
    return folder


def distill(*arguments, log=None):
    """With a `log`, it is one of the jobs that share the cores."""
    if not log:
        subprocess.run([DISTILL, *map(str, arguments)], env=ENVIRONMENT, check=True)
        return
    print(f"{arguments[0]}: see {(path := out / f'{log}.log')}", flush=True)
    command = [DISTILL, *map(str, arguments)]
    threads = {"OMP_NUM_THREADS": str(max(1, os.cpu_count() // options.jobs))}
    with path.open("a") as file:
        if status := subprocess.run(command, env=ENVIRONMENT | threads, stdout=file, stderr=file).returncode:
            print(f"{log} has failed, with status {status}. The other jobs go on.", file=sys.stderr, flush=True)
            sys.exit(f"Not every job has ended. See {path}.")


def in_jobs(work, items):
    with ThreadPoolExecutor(options.jobs) as jobs:
        list(jobs.map(work, items))


def make_shards():
    if not (out / "shards-made").exists():
        run = ["run", TRAIN, "--images", options.photos, "--out", RUN, "--teacher", model_copy(TEACHER)]
        (config := out / "config.toml").write_text(CONFIG)
        run += ["--config", config, "--tokenizer", STUDENT, "--partition"]
        in_jobs(lambda job: distill(*run, f"{job}/{options.jobs}", log=f"teacher-{job}"), range(options.jobs))
        distill("mine", RUN, "--encoder", ENCODER, "--negatives", 1)
        distill("build", RUN, "--variants", ",".join([*VARIANTS, "none-trailing"]))
        (out / "shards-made").touch()


def training():
    return [RUN, "--model", STUDENT, "--instruction", out / "instruction.j2", *f"{options.training} {ALWAYS}".split()]


def study():
    return ["study", *training(), "--out", out / "study", "--eval", TEST, "--eval-images", options.photos]


def make_student(name):
    if name in VARIANTS:
        distill(*study(), "--eval-batch-size", AT_ONCE, "--cell", name, log=name)
    else:
        distill("train", *training(), *BESIDE[name], "--out", out / name, log=name)
        distill("evaluate", out / name, TEST, "--images", options.photos, "--batch-size", AT_ONCE, PRECISION, log=name)


def student_result(name, test):
    """Its hits, and the share of its generations that are well-formed. Both come from the stored encodings."""
    folder = out / "study" / "seed-0" / name if name in VARIANTS else out / name
    evaluation = Evaluation(folder, test, EncodeSettings(bf16=BF16))
    tokens = evaluation.record.read_tokens
    return evaluation.measured(tokens)["photos"]["recall_at_1"], evaluation.report(tokens)["well_formed_rate"]


def encoder_result(task):
    images = ImageFolder(options.photos)
    queries = [query.text for query in task.queries]
    pictures = [Picture(path, digest_bytes(images.read(path))) for _, path in task.candidates]
    with StoredVectors(out, load_encoder(ENCODER), images) as stored:
        stored.make([*queries, *pictures])
        vectors = unit(stored.read(queries)), unit(stored.read(pictures))
    return measures(*vectors, task.right)["recall_at_1"], None


def shown(values, test, sign=""):
    found = estimate(values, test.queries(test.tasks), is_difference=bool(sign))
    return str(estimated(found, f"{sign}.1f", 100))


def main():
    out.mkdir(parents=True, exist_ok=True)
    write_tables()
    (task,) = (test := EvaluationSet(open_source(str(TEST), None, None, options.photos))).tasks
    make_shards()
    (out / "instruction.j2").write_text(INSTRUCTION)
    cells = [variant for variant in VARIANTS if options.study and variant != HEADLINE]
    in_jobs(make_student, [HEADLINE, *BESIDE, *cells])
    if options.study:
        distill(*study())
    results = {name: student_result(name, test) for name in (HEADLINE, *BESIDE)} | {ENCODER: encoder_result(task)}
    own_hits, own_formed = results[HEADLINE]
    print(f"\n{len(task.queries):,} captions, {len(task.candidates)} photographs")
    print("| Model | Recall@1, % | Less the first row's | Well-formed |\n|---|---|---|---|")
    for name, (found, formed) in results.items():
        figures = shown(found, test), shown(found - own_hits, test, "+")
        print(f"| {name} | {' | '.join(figures)} | {'-' if formed is None else f'{formed:.1%}'} |")
    if own_hits.mean() < 0.25 or own_formed < 0.95:
        sys.exit("The student misses its goal: a Recall@1 of 25%, with 95% well-formed.")


main()
