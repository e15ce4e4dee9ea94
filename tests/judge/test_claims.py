"""Scoring a file of claims, and calibrating a judge on one."""

import json
import random

import pytest
from samples import picture, read_lines, write_lines

import distill
from distill import UsageError
from distill.judge.calibration import auc


@pytest.fixture
def claims(tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/a.jpg").write_bytes(picture(1))
    return lambda *lines: write_lines(tmp_path / "set/claims.jsonl", lines)


def labelled(true_mean, false_mean, count=100):
    draw = random.Random(0).gauss
    return [
        {"text": "a text", "claim": f"support {draw(mean, 0.02):.5f}", "label": label}
        for mean, label in ((true_mean, True), (false_mean, False))
        for _ in range(count)
    ]


def test_each_claim_gets_a_line_and_is_paid_for_once(cli, judge, claims, tmp_path):
    path = claims(
        {"claim": "a unicorn", "image": "a.jpg"},
        {"Claim": "a dog", "TEXT": "A dog barks.", "image": None},
        {"claim": "a cat", "image": "a.jpg", "text": "Add a cat.", "kind": "change"},
        {"claim": "a unicorn", "image": "a.jpg", "kind": "add_obj"},
    )
    for _ in range(2):
        assert (
            "4, of which 2 unsupported" in cli("verify", path, "--scores", "out.jsonl", "--endpoint", judge.url).stdout
        )
    expected = [{"index": n, "support": pytest.approx(each, abs=1e-4)} for n, each in enumerate((0.1, 0.9, 0.9, 0.1))]
    assert read_lines(tmp_path / "out.jsonl") == expected
    assert len(judge.calls) == 3 and sum("wanted result" in call.text for call in judge.calls) == 1


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (["a dog"], "expected an object"),
        ({"claim": "a dog"}, 'an "image" or a "text"'),
        ({"claim": 3, "text": "x"}, '"claim" must be a text'),
        ({"claim": "x" * 2001, "text": "x"}, "the limit is 2,000"),
        ({"claim": "a dog", "image": "b.jpg"}, "missing image"),
        ({"claim": "a dog", "text": "x", "kind": "change"}, "can be text or label, and not change"),
    ],
)
def test_a_bad_line_is_named_before_the_judge_is_asked(verify, judge, claims, tmp_path, line, said):
    with pytest.raises(UsageError, match=f"line 2: .*{said}"):
        verify(claims({"claim": "a dog", "text": "A dog."}, line), scores=tmp_path / "out.jsonl")
    assert not judge.calls


def test_the_claims_are_never_overwritten(verify, claims):
    path = claims({"claim": "a dog", "text": "A dog."})
    with pytest.raises(UsageError, match="a file of its own"):
        verify(path, scores=path)


def test_a_calibration_flags_one_true_claim_in_twenty(verify, judge, claims, tmp_path):
    path, to, scores = claims(*labelled(0.9, 0.8)), tmp_path / "calibration.json", tmp_path / "out.jsonl"
    assert verify(path, scores=scores)["unsupported"] == 0
    found = distill.calibrate(path, to, endpoints=[judge.url])["kinds"]["text"]
    assert 0.04 <= found["true_flagged"] <= 0.05 and found["false_flagged"] > 0.95 and found["auc"] > 0.99
    again = verify(path, scores=scores, calibration=to)
    assert again["kinds"]["text"] == found and again["new_scores"] == 0
    judge.model = "other"
    with pytest.raises(UsageError, match="calibrates another judge"):
        verify(path, scores=scores, calibration=to)
    to.write_text(json.dumps(json.loads(to.read_text()) | {"format_version": 99}))
    with pytest.raises(UsageError, match="format version 99"):
        verify(path, scores=scores, calibration=to)


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        (labelled(0.9, 0.8, count=5), "at least 20 of each"),
        (labelled(0.8, 0.9, count=20), "labels swapped"),
        ([{"claim": "a dog", "text": "A dog.", "label": "maybe"}], 'line 1: "label" must be true, false, or null'),
    ],
)
def test_claims_that_cannot_calibrate_are_refused(judge, claims, tmp_path, lines, said):
    with pytest.raises(UsageError, match=said):
        distill.calibrate(claims(*lines), tmp_path / "calibration.json", endpoints=[judge.url])
    assert not (tmp_path / "calibration.json").exists()


def test_auc_counts_a_tie_as_half():
    assert auc([3, 2], [2, 1]) == 3.5 / 4
