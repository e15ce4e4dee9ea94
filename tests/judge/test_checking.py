"""Labels check a judge."""

import json
import logging

import pytest
from samples import caption_rows, read_lines, shard_rows, snapshot, write_lines
from standins.labeller import label_sample
from standins.server import evidence_for

import distill
from distill import UsageError
from distill.store.finished import read_notes, store_note


@pytest.fixture
def made(run, teacher, out, tmp_path):
    """Each Detail is false. The judge sees that, but gives each true Relation only 0.3."""
    teacher.script = lambda call: evidence_for(call, detail=f"a unicorn {call.key[:6]}", relation="support 0.3")
    run(source=snapshot(tmp_path / "many", {"A": caption_rows(10, "A")}))
    return out


@pytest.fixture
def calibrate(judge, tmp_path):
    def start(labelled):
        return distill.calibrate(labelled, to := tmp_path / "judge.json", endpoints=[judge.url], progress=False), to

    return start


def as_if_embedded(run):
    """The stand-in's scores, under the rules for the embedded judge. `live/test_judge.py` has the real one."""
    for name, note in read_notes(run).items():
        store_note(run, name, note.model_copy(update={"judge": note.judge.model_copy(update={"embedded": True})}))


def test_verify_measures_the_judge_and_a_build_says_what_its_threshold_costs(made, verify, cli, judge, caplog):
    caplog.set_level(logging.INFO, "distill")
    assert verify(limit=1)["on_labels"] == {}
    label_sample(made, sample=100)
    found = verify(limit=1)["on_labels"]
    assert found["all"] == {"true_claims": 80, "false_claims": 20, "auc": 1, "true_flagged": 0.25, "false_flagged": 1}
    assert found["text"]["true_claims"] == 40
    assert "AUC 1.000; 0.5 flags 25.0% of 80 true" in cli("verify", made, "--endpoint", judge.url).stdout
    distill.build(made, min_support=0.5, out=made.parent / "kept", progress=False)
    assert "flags 20 of 80 units that are labelled true" in caplog.text and "cost 94% of true pairs" in caplog.text


def test_a_run_and_its_labels_file_calibrate_alike_and_change_no_row(made, calibrate, verify, judge, tmp_path):
    with pytest.raises(UsageError, match="no labels that count"):
        calibrate(made)
    label_sample(made, sample=30)
    with pytest.raises(UsageError, match="needs 20 true ones of a kind"):
        calibrate(made)
    label_sample(made, sample=100)
    rows, lines = shard_rows(made), read_lines(labels := tmp_path / "labels.jsonl")
    report, file = calibrate(made)
    assert report["kinds"]["image"]["true_flagged"] == 0 and report["kinds"]["image"]["false_flagged"] == 1
    of_run = json.loads(file.read_text())["judge"]
    write_lines(labels, [*lines, lines[0] | {"label": None}])
    assert json.loads(calibrate(labels)[1].read_text())["judge"] == of_run
    assert verify(calibration=file)["new_scores"] == 0
    assert distill.build(made, progress=False) and shard_rows(made) == rows


def test_the_embedded_judge_gives_no_rate_and_drops_nothing_until_this_runs_labels_calibrate_it(
    made, verify, calibrate, run, teacher, tmp_path
):
    verify()
    as_if_embedded(made)
    with pytest.raises(UsageError, match=r"--min-support cannot go by .*distill label .*distill calibrate"):
        distill.build(made, min_support=0.5)
    assert distill.build(made, progress=False)["support"]["unsupported_inputs"] is None
    assert "unsupported unit" not in (made / "README.md").read_text()
    assert "give no rate" in (page := distill.write_report(made).read_text()) and "score unsupported" not in page

    teacher.script = lambda call: None
    run(source=tmp_path / "many", out=(other := tmp_path / "other"))
    label_sample(other, sample=100)
    verify(calibration=calibrate(other)[1])
    as_if_embedded(made)
    with pytest.raises(UsageError, match="for inputs of kind image or text"):
        distill.build(made, min_support=0.5)

    label_sample(made, sample=100)
    verify(calibration=calibrate(made)[1])
    as_if_embedded(made)
    assert distill.build(made, min_support=0.5, out=tmp_path / "kept")["support"]["unsupported_inputs"] == 20


def test_the_scores_that_a_judge_has_selected_for_are_not_reported(made, run, verify, judge, tmp_path):
    summary = run(source=tmp_path / "many", verify=True, judge={"endpoints": [judge.url]})
    assert summary["support"]["unsupported_inputs"] is None and verify()["inputs"]["unsupported_rate"] is None
    assert "unsupported unit" not in (made / "README.md").read_text()
    judge.model = "another"
    assert verify()["inputs"]["unsupported_rate"] == 1
