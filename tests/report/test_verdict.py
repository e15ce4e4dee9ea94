"""The verdict that `compare` ends in."""

import random

import pytest
from samples import caption_rows, snapshot
from standins.server import evidence_for

import distill


def noisy(seed, planted=0.0):
    """A teacher whose Detail has a support around 0.7, and that plants a false object in a share of its answers."""

    def script(call):
        draw = random.Random(f"{seed} {call.text} {call.image}")
        detail = f"support {draw.uniform(0.55, 0.85):.3f}"
        return evidence_for(call, detail=detail, **({"entity": "a unicorn"} if draw.random() < planted else {}))

    return script


@pytest.fixture
def scored(run, verify, teacher, tmp_path):
    source = snapshot(tmp_path / "many", {"A": caption_rows(15, "A")})

    def make(name, script):
        teacher.script = script
        run(source=source, out=tmp_path / name)
        verify(tmp_path / name)
        return tmp_path / name

    return make


def test_planted_objects_lose_and_another_seed_ties(scored, cli, browser):
    runs = scored("sound", noisy(1)), scored("planted", noisy(1, planted=0.4)), scored("reseeded", noisy(2))
    worse, tied = distill.compare(*runs)["verdicts"]
    assert (worse["better"], worse["inputs"]) == ("sound", 30) and worse["support"]["interval"][1] < 0
    assert worse["tokens"] == {"first": 60, "other": 60, "difference": 0, "interval": [0, 0]}
    assert tied["better"] is None and tied["text"].startswith("no clear difference")
    printed = cli("compare", runs[1], runs[0]).stdout
    assert "sound is better than planted" in printed.strip().split("\n")[-1]
    browser.open(runs[1] / "compare.html")
    assert not browser.errors() and "sound is better than planted" in browser.each("#verdict")[0]


def test_saying_less_does_not_win(scored):
    def vague(call):
        units = {"entity": "objects", "attribute": "a place", "relation": "things happen", "detail": "some marks"}
        return evidence_for(call, **units, summary="A scene of something")

    (found,) = distill.compare(scored("full", noisy(1)), scored("vague", vague))["verdicts"]
    assert found["support"]["interval"][0] > 0 and found["specific_words"]["other"] == 0
    assert found["better"] is None and "it says less" in found["text"]


def test_there_is_no_verdict_without_one_judge_of_both(scored, run, verify, judge, tmp_path):
    first, other = scored("first", noisy(1)), tmp_path / "other"
    run(source=tmp_path / "many", out=other)
    assert "Run `distill verify` on other" in distill.compare(first, other)["verdicts"][0]["text"]
    judge.model = "another"
    verify(other)
    assert "different judges" in distill.compare(first, other)["verdicts"][0]["text"]
