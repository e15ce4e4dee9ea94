import csv
import json
import shutil

import pytest
from samples import DISTILL, contents, read_lines

import distill
from distill.student.evaluation.text import study_text
from distill.student.record import read_record
from distill.targets.variants import VARIANTS
from distill.training.folder import cache_beside
from student.pairs import launched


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
    parts = [len(read_lines(path)) for path in cache_beside(cell).glob("*/*.jsonl")]
    assert (sum(parts), len(parts)) == (23, 2)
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
    assert contents(cell) == first and "12 queries" in table
    records = [read_record(out / "seed-3" / variant) for variant in VARIANTS]
    assert tuple(each.variant for each in records) == VARIANTS
    assert {(each.step, each.settings.seed, each.contrastive_pool) for each in records} == {(2, 3, 4)}
    assert "Interaction" in table
    alone = call("evaluate", cell, pairs, "--max-new-tokens", 3, "--json")

    shutil.rmtree(out / "seed-3")  # the results are enough for the table, and so is one process
    assert call(*halves) == table
    report = call(*command, "--json")
    assert report == json.loads((out / "study.json").read_text())
    table = list(csv.DictReader(study_text(report, "csv").split("\n")))
    assert float(table[1]["Boundary"]) == report["cells"]["semantic-boundary"]["recall_at_1"]
    assert float(table[8]["Boundary"]) == report["interaction"]["value"]
    assert report["cells"]["semantic-trailing"]["recall_at_1"] == pytest.approx(alone["recall_at_1"])
    call(*command, "--temperature", 0.5, status=2)
    assert "trained with temperature 0.02, not 0.5" in caplog.text


def test_seeds_take_the_replicates_and_every_format_has_their_spread(
    cli, call, built, base, pairs, tmp_path, prefect_url, caplog
):
    run = shutil.copytree(built, tmp_path / "run")
    command = ["study", run, "--model", base(), "--eval", pairs, "--max-steps", 1, "--max-new-tokens", 2, "--seeds"]
    cli(*command, 2, "--cell", "mixed-trailing", PREFECT_API_URL=prefect_url)  # before the run has replicates
    distill.build(run, seeds=[1, 2], progress=False)
    report = json.loads(cli(*command, "1,2", "--json", PREFECT_API_URL=prefect_url).stdout)
    assert report["order_seeds"] == [1, 0] and min(report["trained_on"].values()) > 0
    for seed, mixed in ((1, run / "replicates/seed1"), (2, run)):
        for variant in VARIANTS:
            state = (mixed if "mixed" in variant else run) / "shards" / variant / "state.json"
            trained_on = read_record(run / f"study/seed-{seed}" / variant).shards_fingerprint
            assert trained_on == json.loads(state.read_text())["_fingerprint"]

    assert not report["interaction"]["valid"] and "falls back for 100.0%" in report["interaction"]["why_not_valid"]
    results = list(run.glob("study/results/*/*/*.json"))
    for rate, valid in ((0.4, False), (0.05, True)):
        for path in results:
            stored = json.loads(path.read_text())
            is_the_one = (path.parent.name, path.stem) == ("seed-2", "mixed-distributed")
            stored["report"]["fallback_rate"] = rate if is_the_one else float("trailing" in path.stem)
            stored["hits"] = {task: str(int(is_the_one)) * len(hits) for task, hits in stored["hits"].items()}
            path.write_text(json.dumps(stored))
        for format, spread in (
            ("text", "± 70.71"),
            ("markdown", "± 70.71"),
            ("latex", r"$\pm$ 70.71"),
            ("csv", ",0.7071"),
        ):
            table = call(*command, "1,2", "--format", format)
            (line,) = [line for line in table.splitlines() if "Interaction" in line]
            assert spread in line and table.count(spread) == 2 and "1: +0.00, 2: +100.00" in table
            assert ("not valid" in line) == ("mixed-distributed falls back for 40.0" in table) == (not valid)
