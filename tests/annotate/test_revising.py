"""`run --verify`: asking again for what the judge doubts."""

import pytest
from samples import records, shard_rows
from standins.judge import says
from standins.server import evidence_for

import distill
from distill import UsageError

DOUBT = "A check doubts"


@pytest.fixture
def run_verified(run, judge):
    return lambda **changes: run(verify=True, judge={"endpoints": [judge.url]}, **changes)


def details(*texts):
    """A teacher whose Detail for caption 2 is each of these in turn."""
    left = list(texts)
    return lambda call: evidence_for(call, detail=left.pop(0)) if "caption 2 " in call.text else None


def test_an_unsupported_unit_is_asked_for_again_with_the_doubt_named(run_verified, teacher, judge, out):
    teacher.script = details("a unicorn", "a plain mug")
    summary = run_verified()
    assert summary["inputs"]["usable_by_rung"] == {"0": 11, "4": 1}
    assert [call.text.count("- Detail: a unicorn") for call in teacher.calls if DOUBT in call.text] == [1]
    assert "a plain mug" in shard_rows(out)[2]["qry_target"]
    assert distill.validate(out)["audit"]["passed"]
    assert run_verified() == summary and (len(teacher.calls), len(judge.calls)) == (13, 65)
    distill.build(out, max_rung=3)
    assert "a unicorn" in shard_rows(out)[2]["qry_target"]


def test_the_best_supported_attempt_counts_and_nothing_is_dropped_unasked(run_verified, teacher, out):
    teacher.script = details("support 0.2", "support 0.4", "support 0.3")
    assert run_verified()["pairs"]["written"] == 6 and len(teacher.calls) == 14
    assert "support 0.4" in shard_rows(out)[2]["qry_target"]
    assert distill.build(out, min_support=0.35)["pairs"]["written"] == 6
    assert distill.build(out, min_support=0.5)["reasons"] == {"unsupported": 1}


def test_an_unusable_revision_leaves_the_first_answer(run_verified, teacher, out):
    first = details("a unicorn")
    teacher.script = lambda call: "I cannot help with that." if DOUBT in call.text else first(call)
    assert run_verified()["pairs"]["written"] == 6
    assert "a unicorn" in shard_rows(out)[2]["qry_target"]


def test_unit_by_unit_only_the_doubted_unit_is_asked_for(run_verified, teacher, out):
    def script(call):
        if "caption 2 " in call.text and "specific detail" in call.text:
            return "a plain mug" if DOUBT in call.text else "a unicorn"

    teacher.script = script
    run_verified(ask="units")
    assert len(teacher.calls) == 61 and "[Detail] a plain mug" in shard_rows(out)[2]["qry_target"]


def test_a_finished_run_is_revised_without_paying_again(run, run_verified, verify, teacher, judge, out):
    teacher.script = details("a unicorn", "a plain mug")
    run()
    verify()
    run_verified()
    assert (len(teacher.calls), len(judge.calls)) == (13, 65)
    rows, stored = shard_rows(out), records(out)
    assert "a plain mug" in rows[2]["qry_target"]
    judge.model, judge.script = "contrary", lambda call: says(0.9 if "unicorn" in call.text else 0.1)
    verify()
    run()
    assert shard_rows(out) == rows and records(out) == stored


def test_revise_under_sets_how_much_doubt_it_takes(run_verified, teacher):
    teacher.script = details("support 0.6", "support 0.8")
    run_verified()
    assert len(teacher.calls) == 12
    run_verified(revise_under=0.7)
    assert len(teacher.calls) == 13


def test_a_curt_answer_replaces_an_unsupported_unit_but_not_a_supported_one(run_verified, teacher, out, tmp_path):
    for support, kept in ((0.6, True), (0.4, False)):
        first = f"a chipped rim on the left side, support {support}"
        teacher.script = details(first, "rim", "rim")
        run_verified(out=(folder := tmp_path / str(support)), revise_under=0.7)
        assert (first in shard_rows(folder)[2]["qry_target"]) == kept


def test_the_flags_reach_the_run_and_need_verify(cli, run, teacher, judge, source, out):
    teacher.script = details(*["a unicorn"] * 3)
    command = "run", source, "--out", out, "--endpoint", teacher.url, "--judge-endpoint", judge.url
    assert "only with --verify" in cli(*command, status=2).stderr
    with pytest.raises(UsageError, match="--min-support needs scores"):
        run(build={"min_support": 0.5})
    assert not teacher.calls
    assert "unsupported" in cli(*command, "--verify", "--min-support", 0.5, "--min-usable", 0.5).stdout
    assert len(shard_rows(out)) == 5


def test_min_support_follows_the_latest_judge_of_the_whole_run_and_turning_it_off_brings_the_revisions_back(
    run_verified, verify, teacher, judge, out
):
    teacher.script = details("a unicorn", "a plain mug")
    run_verified()
    rows = shard_rows(out)
    judge.model = "another"
    judge.script = lambda call: says(0.1)
    verify(limit=1)
    assert distill.build(out, min_support=0.5)["pairs"]["written"] == 6
    verify()
    assert distill.build(out)["pairs"]["written"] == 6 == distill.build(out, min_support=0.5)["pairs"]["dropped"]
    distill.build(out, min_support=0)
    assert shard_rows(out) == rows


def test_a_pair_is_dropped_only_when_no_attempt_reaches_min_support(run_verified, teacher, out):
    teacher.script = details("a chipped rim on the left side, support 0.6", "rim", "rim")
    run_verified(revise_under=0.7)
    assert distill.build(out, min_support=0.7)["pairs"]["written"] == 6
    assert "[Detail] rim" in shard_rows(out)[2]["qry_target"]
