"""The verdict that `compare` ends in."""

import csv
import io
import random
import shlex
import shutil

import pytest
from samples import caption_rows, shard_rows, snapshot, write_lines
from standins.labeller import label_sample
from standins.server import evidence_for

import distill

UNITS = ("entity", "attribute", "relation", "detail", "summary")


def erring(share):
    def script(call):
        draw = random.Random(call.key)
        false = [unit for unit in UNITS if draw.random() < share]
        return evidence_for(call, **{unit: f"unicorn {draw.getrandbits(24):x} on a hob" for unit in false})

    return script


@pytest.fixture
def made(run, teacher, tmp_path):
    source = snapshot(tmp_path / "many", {"A": caption_rows(20, "A")})

    def make(name, script, **changes):
        teacher.script = script
        run(source=source, out=tmp_path / name, **changes)
        return tmp_path / name

    return make


def verdict(*runs):
    return distill.compare(*runs, progress=False)["verdicts"][0]


def test_only_labels_decide_and_every_form_shows_one_sign(made, verify, cli, browser):
    runs = made("planted", erring(0.4)), made("sound", erring(0))
    for each in runs:
        verify(each)
    undecided = verdict(*runs)
    assert undecided["better"] is None and "safer" not in undecided["text"]
    cli(*shlex.split(undecided["text"].split("To decide: ")[1])[1:])
    label_sample(*runs, sample=100)
    found = verdict(*runs)
    assert (found["better"], found["labels"], found["pairs_written"]) == ("sound", [100, 100], [20, 20])
    assert found["false_share"]["other"] == 0 and found["false_share"]["interval"][1] < -0.15
    assert found["tokens"] == {"first": 60, "other": 60, "difference": 0, "interval": [0, 0]}
    assert verdict(*runs[::-1])["false_share"]["difference"] == -found["false_share"]["difference"]
    printed, difference = cli("compare", *runs).stdout, f"{found['false_share']['difference']:+.1%} ("
    assert "sound is better than planted" in printed.strip().split("\n")[-1] and difference in printed
    browser.open(runs[0] / "compare.html")
    assert not browser.errors() and difference in browser.each("#verdict")[0] and not browser.each(".score")
    table = {row[0]: row for row in csv.reader(io.StringIO(cli("compare", *runs, "--format", "csv").stdout))}
    assert len([name for name in table if not name.startswith("Note: ")]) <= 10 and "better" in table["Verdict"]
    assert str(found["false_share"]["difference"]) in table["Less the first run's, in points"]
    assert "Labelled by a script" in cli("compare", *runs, "--format", "latex").stdout


def test_no_clear_difference_says_how_many_labels_would_decide(made):
    runs = made("some", erring(0.3)), made("none", erring(0))
    label_sample(*runs, sample=10)
    found = verdict(*runs)
    assert found["better"] is None and f"--sample {10 + found['more_labels']} " in found["text"]
    label_sample(*runs, sample=10 + found["more_labels"])
    assert verdict(*runs)["better"] == "none"


def test_saying_less_fewer_units_and_fewer_pairs_do_not_win(made):
    def vague(call):
        units = {"entity": "objects", "attribute": "a place", "relation": "things happen", "detail": "some marks"}
        return evidence_for(call, **units, summary=f"A scene of something {call.key[:4]}")

    def timid(call):
        return "No." if "caption 1" in call.text else None

    full = made("full", erring(0.4))
    rivals = {
        "it says less": made("vague", vague),
        "it has 3 unit(s), against 5": made("three", erring(0), schema="k3"),
        "it wrote 9 pairs, against 20": made("timid", timid, min_usable=0),
    }
    for objection, rival in rivals.items():
        label_sample(full, rival, sample=80)
        found = verdict(full, rival)
        assert found["false_share"]["interval"][1] < 0 and found["better"] is None and objection in found["text"]


def test_edits_and_filters_do_not_win_against_the_runs_own_copy(made, verify, tmp_path):
    plain = made("plain", lambda call: evidence_for(call, detail=f"a unicorn {call.key[:6]}"))
    edited = shutil.copytree(plain, tmp_path / "edited")
    ids = [row[f"{role}_id"] for row in shard_rows(plain)[:15] for role in ("qry", "pos")]
    edits = write_lines(tmp_path / "edits.jsonl", [{"input": name, "units": {"Detail": "a dent"}} for name in ids])
    verify(edited)
    assert distill.build(edited, edits=edits, min_support=0.5, progress=False)["pairs"]["written"] == 15
    assert [each["false_share"] for each in label_sample(plain, edited, sample=200)] == [0.2, 0.2]
    found = verdict(plain, edited)
    assert (found["better"], found["false_share"]["difference"], found["pairs_written"]) == (None, 0, [20, 20])
