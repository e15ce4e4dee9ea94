import csv
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import DISTILL, ROOT, TOKENS, contents, read_lines, write_lines

import distill
from distill.core.tables import formatted
from distill.student import Embedder
from distill.student.evaluation.text import study_table
from distill.student.record import read_record
from distill.targets.variants import VARIANTS
from student.pairs import ROWS, THINGS, launched, rows_of


@pytest.fixture
def model(student, tmp_path):
    """A copy, with no encodings kept."""
    return shutil.copytree(student(), tmp_path / "student", ignore=shutil.ignore_patterns("encodings"))


def encoded(model):
    """How many inputs were ever encoded, repeats included."""
    return sum(len(read_lines(path)) for path in model.glob("encodings/*/*.jsonl"))


def test_mmeb_eval_is_scored_in_each_querys_own_pool_with_a_mean_for_each_domain(call, model, home, tmp_path):
    """A query that is its own candidate must find it, and so each row's outcome is known."""

    def row(query, *pool):
        texts, paths = zip(
            *[("", each) if each.endswith(".jpg") else (each, "") for each in (query, *pool)], strict=True
        )
        return {"qry_text": texts[0], "qry_img_path": paths[0], "tgt_text": texts[1:], "tgt_img_path": paths[1:]}

    images = tmp_path / "eval"
    tasks = {
        "CIRR": [row("0.jpg", "0.jpg", "1.jpg"), row("1.jpg", "2.jpg", "1.jpg"), row("2.jpg", "2.jpg", "copy.jpg")],
        "WebQA": [row("fox", "fox", "lamp", "0.jpg")],
        "OVEN": [row("fox", "lamp", "fox"), *(row(each, each, "fox") for each in ("lamp", "tram", "0.jpg"))],
    }
    for name, rows in tasks.items():
        (images / name).mkdir(parents=True)
        pq.write_table(pa.Table.from_pylist(rows), images / name / "test-00000-of-00001.parquet")
    for name, original in (("0", "0"), ("1", "1"), ("2", "2"), ("copy", "2")):
        shutil.copy(home / f"{original}.jpg", images / f"{name}.jpg")
    report = call("evaluate", model, images, "--json")
    recalls = {name: task["recall_at_1"] for name, task in report["tasks"].items()}
    assert recalls == pytest.approx({"CIRR": 1 / 3, "WebQA": 1, "OVEN": 3 / 4})
    means = [report[name] for name in ("in_domain", "out_of_domain", "recall_at_1")]
    assert means == pytest.approx([2 / 3, 3 / 4, 25 / 36])
    assert (report["queries"], report["tasks"]["CIRR"]["chance"], encoded(model)) == (8, 0.5, 6)
    assert report["seconds_per_batch"] > 0 and "out-of-domain" in call("evaluate", model, images)


def test_pairs_are_scored_as_the_embedders_vectors_rank_them_under_any_readout(call, model, tmp_path):
    queries, candidates = [f"Find a {thing}." for thing in THINGS], [f"Find the {thing}!" for thing in THINGS]
    source = write_lines(
        tmp_path / "t.jsonl", [{"qry": q, "pos_text": c} for q, c in zip(queries, candidates, strict=True)]
    )
    embedder = Embedder.from_pretrained(model)

    def recall(tokens):
        scores = np.float64(embedder.encode(queries, readouts=tokens)) @ embedder.encode(candidates, readouts=tokens).T
        return np.mean(scores.argmax(axis=1) == np.arange(8))

    report = call("evaluate", model, source, "--ablate", "--json")
    assert report["recall_at_1"] == recall(TOKENS) and report["well_formed_rate"] == 1
    assert report["ablation"]["<ENT>"] == {"alone": recall(TOKENS[:1]), "left_out": recall(TOKENS[1:])}
    (model / "model.safetensors").unlink()  # all that follows needs no model
    some = call("evaluate", model, source, "--readouts", "sum,<REL>", "--json")
    assert (some["readouts"], some["recall_at_1"]) == (["<REL>", "<SUM>"], recall(["REL", "SUM"]))
    assert "left out" in call("evaluate", model, source, "--ablate")


def test_validate_agrees_with_the_format_rate(call, built, model, pairs, tmp_path):
    limit = len(rows_of(built)[0]["qry_target_ids"])  # room for a text's evidence, and not for an image's
    file = tmp_path / "deep/texts.jsonl"
    report = call("evaluate", model, pairs, "--max-new-tokens", limit + 1, "--generations", file, "--json")
    checked = distill.validate(file)
    assert checked["total"] == len(read_lines(file)) == 23 and checked["reasons"] == {"cut_off": 8}
    assert report["well_formed_rate"] == checked["well_formed"] / 23 == pytest.approx(1 - report["fallback_rate"])
    assert report["orders"]["distinct"] == 1


def test_an_evaluation_resumes_and_encodes_again_only_what_changed(call, model, home, tmp_path, caplog):
    source = write_lines(tmp_path / "photos.jsonl", ROWS[:7])
    for number in range(7):
        shutil.copy(home / f"{number}.jpg", tmp_path)
    (tmp_path / "6.jpg").write_bytes(b"half a file")
    call("evaluate", model, source, "--batch-size", 2, status=2)
    assert "image of 6.jpg: not a" in caplog.text and encoded(model) == 6
    shutil.copy(home / "6.jpg", tmp_path)
    report = call("evaluate", model, source, "--json")
    assert encoded(model) == 14
    for part in model.glob("encodings/*/*.jsonl"):
        part.write_bytes(part.read_bytes().replace(b"states", b"stakes", 1))
    assert call("evaluate", model, source, "--json")["tasks"] == report["tasks"] and "damaged record" in caplog.text
    assert call("evaluate", model, source, "--max-new-tokens", 1, "--json")["well_formed_rate"] == 0


def test_what_a_student_of_format_2_generated_is_not_generated_again(call, tmp_path):
    model = shutil.copytree(ROOT / "tests/data/student-v2", tmp_path / "student")
    (model / "model.safetensors").unlink()
    rows = [{"qry": "a red kettle", "pos_text": "a cup"}, {"qry": "a tram", "pos_text": "a rail"}]
    report = call("evaluate", model, write_lines(tmp_path / "e.jsonl", rows), "--max-new-tokens", 4, "--json")
    assert report.items() >= json.loads((model / "encodings/report.json").read_text()).items()


def test_two_students_can_share_a_cache(call, student, pairs, tmp_path):
    for family in ("qwen2", "qwen3"):
        call("evaluate", student(family), pairs, "--limit", 2, "--max-new-tokens", 1, "--cache", tmp_path / "cache")
    first, second = (
        {record["key"]: record["states"] for path in folder.iterdir() for record in read_lines(path)}
        for folder in (tmp_path / "cache").iterdir()
    )
    assert first.keys() == second.keys() and not any(first[key] == second[key] for key in first)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate {run} {pairs}", "is not a student"),
        ("evaluate {student} nowhere.jsonl", "No such source"),
        ("evaluate {student} {pairs} --readouts ENT,CTX", "are ENT, ATT, REL, DET, SUM"),
        ("evaluate {student} {pairs} --generations {pairs}", "a .jsonl file of its own"),
        ("study {run} --model {model} --eval {pairs} --seeds three", "whole numbers"),
        ("study {run} --model {model} --eval {pairs} --cell boundary", "The cells are"),
        ("study {run}/shards/semantic-trailing --model {model} --eval {pairs}", "no shards of semantic-distributed"),
    ],
)
def test_a_wrong_argument_gets_one_line(call, built, base, student, pairs, caplog, arguments, message):
    call(*arguments.format(run=built, model=base(), student=student(), pairs=pairs).split(), status=2)
    (error,) = [each.getMessage() for each in caplog.records if each.levelname == "ERROR"]
    assert message in error


def test_a_study_runs_in_parts_and_under_a_launcher_to_its_table(
    call, cli, built, base, pairs, tmp_path, prefect_url, caplog
):
    out = tmp_path / "study"
    command = ["study", built, "--model", base(), "--eval", pairs, "--out", out, "--seeds", 3, "--max-steps", 2]
    command += ["--max-new-tokens", 3]
    halves = [*command, "--batch-size", 2]
    one = launched(2, DISTILL, *halves, "--cell", "semantic-trailing", PREFECT_API_URL=prefect_url)
    assert not one.stdout and one.stderr.count("The table needs 5 more") == 1
    cell = out / "seed-3/semantic-trailing"
    first = contents(cell)
    assert encoded(cell) == 23 and sum(name.endswith(".jsonl") for name in first) == 2
    call(*halves, status=2)
    assert "trained with contrastive_pool 4, not 2" in caplog.text
    call(
        "train",
        built,
        "--variant",
        cell.name,
        "--model",
        base(),
        "--out",
        tmp_path / "o",
        "--seed",
        3,
        "--max-steps",
        2,
    )
    logs = [json.loads((each / "trainer_state.json").read_text())["log_history"] for each in (cell, tmp_path / "o")]
    assert logs[0][0] == pytest.approx(logs[1][0], rel=1e-4) and "grad_norm" in logs[0][0]

    table = cli(*command, PREFECT_API_URL=prefect_url).stdout
    assert contents(cell) == first and "paired bootstrap over 12 queries" in table
    records = [read_record(out / "seed-3" / variant) for variant in VARIANTS]
    assert tuple(each.variant for each in records) == VARIANTS
    assert {(each.step, each.settings.seed, each.contrastive_pool) for each in records} == {(2, 3, 4)}
    assert "Interaction" in table
    alone = call("evaluate", cell, pairs, "--max-new-tokens", 3, "--json")

    shutil.rmtree(out / "seed-3")  # the results are enough for the table, and so is one process
    assert call(*halves) == table
    report = call(*command, "--json")
    assert report == json.loads((out / "study.json").read_text())
    table = list(csv.DictReader(formatted(study_table(report), "csv").split("\n")))
    assert float(table[1]["Boundary"]) == report["cells"]["semantic-boundary"]["recall_at_1"]
    assert float(table[-1]["Boundary"]) == report["interaction"]["value"]
    assert report["cells"]["semantic-trailing"]["recall_at_1"] == pytest.approx(alone["recall_at_1"])
    call(*command, "--temperature", 0.5, status=2)
    assert "trained with temperature 0.02, not 0.5" in caplog.text
