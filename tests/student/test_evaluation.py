import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.torch import load_file, save_file
from samples import ROOT, TOKENS, contents, read_lines, write_lines

import distill
from distill.student import Embedder
from distill.training.folder import cache_beside
from student.pairs import ROWS, THINGS, rows_of


@pytest.fixture
def model(student, tmp_path):
    """A copy, with no encodings kept."""
    return shutil.copytree(student(), tmp_path / "student")


def encoded(model):
    """How many inputs were ever encoded, repeats included."""
    return sum(len(read_lines(path)) for path in cache_beside(model).glob("*/*.jsonl"))


def test_mmeb_eval_is_scored_in_each_querys_own_pool_with_a_mean_for_each_domain(call, model, home, tmp_path):
    """A query that is its own candidate must find it, and so each row's outcome is known."""

    def row(query, *pool):
        texts, paths = zip(
            *[("", each) if each.endswith(".jpg") else (each, "") for each in (query, *pool)], strict=True
        )
        return {"qry_text": texts[0], "qry_img_path": paths[0], "tgt_text": texts[1:], "tgt_img_path": paths[1:]}

    images = tmp_path / "eval"
    tasks = {
        "CIRR": [
            row("0.jpg", "0.jpg", "1.jpg"),
            row("1.jpg", "2.jpg", "1.jpg"),
            row("2.jpg", "2.jpg", "copy.jpg", "0.jpg"),
            row("0.jpg", "2.jpg", "copy.jpg"),
        ],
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
    assert recalls == pytest.approx({"CIRR": 2 / 3, "WebQA": 1, "OVEN": 3 / 4})
    means = [report[name] for name in ("in_domain", "out_of_domain", "recall_at_1")]
    assert means == pytest.approx([5 / 6, 3 / 4, 29 / 36])
    assert (report["queries"], report["tasks"]["CIRR"]["chance"], encoded(model), report["without_rival"]) == (
        8,
        0.5,
        6,
        1,
    )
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
    for part in cache_beside(model).glob("*/*.jsonl"):
        part.write_bytes(part.read_bytes().replace(b"states", b"stakes", 1))
    assert call("evaluate", model, source, "--json")["tasks"] == report["tasks"] and "damaged record" in caplog.text
    assert call("evaluate", model, source, "--max-new-tokens", 1, "--json")["well_formed_rate"] == 0


def test_what_a_student_of_format_2_generated_is_not_generated_again(call, tmp_path):
    model = shutil.copytree(ROOT / "tests/data/student-v2", tmp_path / "student")
    (model / "model.safetensors").unlink()
    rows = [{"qry": "a red kettle", "pos_text": "a cup"}, {"qry": "a tram", "pos_text": "a rail"}]
    report = call("evaluate", model, write_lines(tmp_path / "e.jsonl", rows), "--max-new-tokens", 4, "--json")
    earlier = json.loads((cache_beside(model) / "report.json").read_text())
    for now, then in ((report["tasks"]["e"], earlier.pop("tasks")["e"]), (report, earlier)):
        assert {name: now[name] for name in then} == then
    assert not (model / "encodings").exists()


def test_two_students_can_share_a_cache(call, student, pairs, tmp_path):
    for family in ("qwen2", "qwen3"):
        call("evaluate", student(family), pairs, "--limit", 4, "--max-new-tokens", 1, "--cache", tmp_path / "cache")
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


def test_the_test_split_is_taken_and_named_and_what_was_trained_on_is_counted(
    call, model, built, base, home, tmp_path, caplog
):
    folder, before = tmp_path / "data", contents(model)
    folder.mkdir()
    shutil.copy(home / "0.jpg", folder / "renamed.jpg")
    write_lines(folder / "train.jsonl", ROWS[8:11])
    turned = {"qry_image_path": "renamed.jpg", "pos_text": ROWS[1]["qry"]}
    write_lines(
        folder / "test.jsonl",
        [turned, {"qry": "a new query", "pos_text": "a new text"}, {"pos_text": ROWS[8]["pos_text"]}],
    )
    command = [folder, "--max-new-tokens", 1]
    report = call("evaluate", model, *command, "--json")
    assert (report["split"], report["queries"], report["candidates"]) == ("test", 2, 3)
    assert report["trained_on"] == {"queries": 1, "candidates": 2} and "trained on 3 of these 5" in caplog.text
    assert (
        "1 of the queries, and 2 of the candidates" in call("evaluate", model, *command) and contents(model) == before
    )
    Embedder.from_pretrained(model).save_pretrained(tmp_path / "saved")
    for name, start in (("untrained", base()), ("further", tmp_path / "saved")):
        call("train", built, "--model", start, "--out", tmp_path / name, "--max-steps", 0)
        counts = call("evaluate", tmp_path / name, *command, "--split", "train", "--json")["trained_on"]
        assert set(counts.values()) == {3 * (name == "further")}


def test_captions_of_one_image_are_one_query_or_one_group(call, model, home, tmp_path):
    for name, original in (("0", "0"), ("1", "1"), ("2", "2"), ("copy", "2")):
        shutil.copy(home / f"{original}.jpg", tmp_path / f"{name}.jpg")
    rows = [{"image": f"{name}.jpg", "captions": [f"{name} {n}" for n in range(3)]} for name in ("0", "1", "2", "copy")]
    command = ["evaluate", model, write_lines(tmp_path / "t.jsonl", rows), "--max-new-tokens", 1, "--json", "--columns"]
    for columns, counts in (
        ("qry_image_path=image,pos_text=captions", (3, 3, 12)),
        ("qry=captions,pos_image_path=image", (12, 3, 3)),
    ):
        report = call(*command, columns)
        assert (report["queries"], report["independent"], report["candidates"]) == counts
        assert (
            np.ptp(report["interval"]) > 0.45
            and report["recall_at_1"] <= report["recall_at_5"] <= report["recall_at_10"]
        )


def test_a_row_that_cannot_be_read_is_a_miss(call, model, tmp_path):
    source = write_lines(tmp_path / "t.jsonl", [{"qry": each, "pos_text": each} for each in THINGS[:3]])
    source.write_text(source.read_text() + "{half a line\n")
    report = call("evaluate", model, source, "--json")
    assert (report["recall_at_1"], report["ndcg_at_5"], report["queries"], report["unreadable"]) == (0.75, 0.75, 4, 1)


def test_states_that_are_not_finite_are_an_error_and_are_stored_nowhere(call, model, pairs, tmp_path, caplog):
    weights = load_file(model / "model.safetensors")
    weights[next(name for name in weights if name.endswith("language_model.norm.weight"))][0] = np.nan
    save_file(weights, model / "model.safetensors", {"format": "pt"})
    call("evaluate", model, pairs, "--max-new-tokens", 2, status=2)
    call("embed", model, pairs, "--max-new-tokens", 2, "--to", tmp_path / "to", status=2)
    assert caplog.text.count("are not finite") == 2 and not encoded(model) and not list(tmp_path.glob("to/*.parquet"))
    with pytest.raises(distill.UsageError, match="input 0 are not finite"):
        Embedder.from_pretrained(model).encode(["a fox"], max_new_tokens=2)
