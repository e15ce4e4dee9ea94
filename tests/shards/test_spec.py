"""Shards follow from the stores and one spec, whatever commands came between."""

import json
import os
import shutil

import pytest
from samples import caption_rows, contents, read_lines, shard_rows, snapshot, text_rows, write_lines
from standins.judge import judge_script, says
from standins.server import error, evidence_for

import distill
from distill import DistillError, TeacherError, UsageError
from distill.core.judge_settings import Scale
from distill.judge.calibration import CalibrationFile
from distill.judge.settings import JudgeSettings
from distill.preview.stage import preview
from distill.store.finished import Mining, write_note
from distill.store.negatives import write_negatives
from distill.store.opening import open_run

NEW = "a chipped blue rim"


def doubted_at_first(call):
    if "caption 2 " in call.text and "doubts" not in call.text:
        return evidence_for(call, detail="a unicorn")


def fails_after(server, count, script=judge_script):
    start = len(server.calls)
    return lambda call: script(call) if len(server.calls) <= start + count else error(401)


def unchanged_by_a_build(out, **options):
    before = contents(out / "shards")
    distill.build(out, **options)
    return contents(out / "shards") == before


@pytest.fixture
def filtered(run, verify, teacher, out):
    teacher.script = doubted_at_first
    run()
    verify()
    assert distill.build(out, min_support=0.5)["pairs"]["written"] == 5
    return out


@pytest.mark.parametrize("again", [{}, {"min_support": 0.5}])
@pytest.mark.parametrize("how", ["fails", "samples"])
def test_another_judge_that_fails_or_samples_changes_no_row(filtered, verify, judge, how, again):
    judge.model, judge.script = "another", fails_after(judge, 7, lambda call: says(0.1))
    if how == "fails":
        with pytest.raises(TeacherError):
            verify(concurrency=1)
    else:
        verify(limit=1)
    assert unchanged_by_a_build(filtered, **again)
    assert json.loads((filtered / "summary.json").read_text())["support"]["judge"] == "judge"


@pytest.mark.parametrize("again", [{}, {"min_support": 0.5}])
def test_a_verify_without_the_calibration_keeps_it(filtered, verify, tmp_path, again):
    lenient = open_run(filtered).scoring.judge.model_copy(update={"scales": {"text": Scale(threshold=-9)}})
    (tmp_path / "c.json").write_text(CalibrationFile(judge=lenient).model_dump_json())
    verify(calibration=tmp_path / "c.json")
    assert unchanged_by_a_build(filtered)
    assert distill.build(filtered, min_support=0.5)["pairs"]["written"] == 6
    verify()
    assert unchanged_by_a_build(filtered, **again)


def test_a_preview_changes_no_row_and_a_later_run_reuses_its_replies(filtered, run, teacher, judge, source):
    settings = {"verify": True, "judge": JudgeSettings(endpoints=[judge.url])}
    preview(distill.Config(source=source, out=filtered, endpoints=[teacher.url], **settings), 6, visible=False)
    assert len(teacher.calls) == 13 and unchanged_by_a_build(filtered)
    assert run()["pairs"]["written"] == 5
    asked = len(judge.calls)
    assert (run(**settings)["pairs"]["written"], len(teacher.calls), len(judge.calls)) == (6, 13, asked)


@pytest.mark.parametrize("earlier", ["nothing", "a threshold", "a revision"])
def test_a_run_verify_that_fails_changes_no_row_and_a_finished_one_is_taken_up(
    run, verify, teacher, judge, out, caplog, earlier
):
    teacher.script = doubted_at_first
    settings = {"verify": True, "judge": {"endpoints": [judge.url]}, "concurrency": 1}
    run(**settings, revise_under=0) if earlier == "a revision" else run()
    if earlier == "a threshold":
        verify()
        distill.build(out, min_support=0.5)
    teacher.script = fails_after(teacher, 8, lambda call: evidence_for(call, detail="a rim, support 0.95"))
    with pytest.raises(TeacherError):
        run(**settings, revise_under=0.92, build={"min_support": 0.2, "seed": 5})
    assert unchanged_by_a_build(out) and distill.status(out)["requests"] == 20
    teacher.script = lambda call: None
    with caplog.at_level("INFO", "distill"):
        distill.run(distill.Config(out=out), progress=False)
    assert any(each["qry_rung"] == 4 for each in shard_rows(out)) and "Taking up `run --verify`" in caplog.text
    assert json.loads((out / "build.json").read_text())["options"]["seed"] == 5


@pytest.mark.parametrize(
    "change", [{"schema": "k3"}, {"limit": 2, "thinking_budget": 9}, {"retry_failed": True, "ask": "units"}]
)
def test_a_run_that_fails_before_any_reply_changes_nothing(run, teacher, out, change):
    run()
    teacher.script = lambda call: error(401)
    with pytest.raises(TeacherError):
        run(**change, build={"seed": 3})
    assert unchanged_by_a_build(out) and distill.status(out)["state"] == "done"


def test_a_build_never_replaces_shards_with_pairs_that_are_all_pending(run, verify, out):
    run()
    verify(limit=1)
    with pytest.raises(UsageError, match=r"would have no pair.*lack a score"):
        distill.build(out, min_support=0.5, seeds=[1, 2])
    assert unchanged_by_a_build(out) and not (out / "replicates").exists()


def test_replicates_are_renewed_with_the_build_and_audited_against_it(run, out, tmp_path):
    run(limit=4)
    distill.build(out, seeds=[1])
    stale = shutil.copytree(replicate := out / "replicates/seed1", tmp_path / "stale")
    distill.build(
        out,
        edits=write_lines(tmp_path / "e.jsonl", [{"input": shard_rows(out)[0]["qry_id"], "units": {"Detail": NEW}}]),
    )
    run()
    rows = shard_rows(replicate, "mixed-boundary")
    assert [each["pair_id"] for each in rows] == [each["pair_id"] for each in shard_rows(out)] and NEW in str(rows)
    assert distill.validate(out)["audit"]["passed"] and distill.validate(replicate)["audit"]["against"]
    shutil.rmtree(replicate)
    shutil.copytree(stale, replicate)
    assert not distill.validate(out)["audit"]["passed"] and not distill.validate(replicate)["audit"]["passed"]
    distill.build(out, seeds=[2], out=tmp_path / "other")
    distill.build(out, seeds="none")
    assert not (out / "replicates").exists() and (tmp_path / "other/replicates/seed2").exists()


def test_the_checks_of_a_build_outlive_a_run_and_change_no_prompt(run, teacher, out):
    def script(call):
        if "caption 0" in call.text:
            return evidence_for(call, detail="I cannot help with that.") if call.opening else "I cannot help with that."

    teacher.script = script
    assert run()["pairs"]["written"] == 5
    asked = len(teacher.calls)
    assert distill.build(out, checks={"skip": ["refusal", "language"], "language": "de"})["pairs"]["written"] == 6
    assert (run()["pairs"]["written"], len(teacher.calls)) == (6, asked)
    assert run(checks={"skip": ["language"]})["pairs"]["written"] == 5


@pytest.mark.parametrize("change", ["teacher", "prompt", "max_rung"])
def test_an_edit_stays_with_the_text_that_it_replaced(run, verify, teacher, judge, out, tmp_path, caplog, change):
    teacher.script = doubted_at_first
    run(verify=True, judge={"endpoints": [judge.url]})
    name = shard_rows(out)[2]["qry_id"]
    distill.build(out, edits=(file := write_lines(tmp_path / "e.jsonl", [{"input": name, "units": {"Detail": NEW}}])))
    edited = shard_rows(out)
    (tmp_path / "text.j2").write_text(
        '{% extends "base.j2" %}{% block user %}{{ text }}{% endblock %}{% block question %}{{ text }}{% endblock %}'
    )
    teacher.model = "another" if change == "teacher" else teacher.model
    summary = run(**{"teacher": {}, "prompt": {"prompts": tmp_path}, "max_rung": {"build": {"max_rung": 0}}}[change])
    assert summary["edits_not_applied"] == {name: ["Detail"]} and f"Detail of {name}" in caplog.text
    assert NEW not in str(shard_rows(out)) and unchanged_by_a_build(out, edits=file)
    teacher.model = "teacher"
    assert "edits_not_applied" not in run(prompts="none", build={"max_rung": 5}) and shard_rows(out) == edited


def test_of_another_runs_edits_only_those_for_the_same_text_apply(run, out, tmp_path):
    run()
    first, second = shard_rows(out)[:2]
    summary = first["qry_target"].split("\n")[-1].removeprefix("[Summary] ").removesuffix(" <SUM>")
    lines = [
        {"input": first["qry_id"], "units": {"Summary": NEW}, "was": {"summary": summary}},
        {
            "input": second["qry_id"],
            "units": {"Summary": "a green hill"},
            "was": {"Summary": "another teacher's words"},
        },
    ]
    found = distill.build(out, edits=write_lines(tmp_path / "e.jsonl", lines))
    assert (found["edits"]["units"], found["edits_not_applied"]) == (1, {second["qry_id"]: ["Summary"]})
    assert NEW in shard_rows(out)[0]["qry_target"] and shard_rows(out)[1] == second


@pytest.mark.parametrize("more_rows", [0, 1])
def test_a_renamed_source_keeps_its_exclusions_and_negatives(run, teacher, out, tmp_path, more_rows):
    rows = text_rows(4) + text_rows(1)
    run(source=(source := write_lines(tmp_path / "pairs.jsonl", rows)))
    found = shard_rows(out)
    file = write_negatives(out, [("pairs", each["qry_id"], [found[3]["pos_id"]]) for each in found[:3]])
    write_note(out, Mining(encoder="any", negatives=1, file=file))
    distill.build(
        out, edits=write_lines(tmp_path / "e.jsonl", [{"pair": found[n]["pair_id"], "exclude": True} for n in (1, 4)])
    )
    before = shard_rows(out)
    source.unlink()
    run(source=write_lines(tmp_path / "renamed.jsonl", rows + text_rows(9)[9 - more_rows :]))
    kept = [
        [(each["qry_text"], each["neg_ids"]) for each in side]
        for side in (before, shard_rows(out)[: -more_rows or None])
    ]
    assert kept[0] == kept[1] and len(before) == 3 and before[0]["neg_ids"]
    assert more_rows or shard_rows(out) == before


def test_other_subsets_leave_the_shards_by_name_and_stay_within_reach(run, teacher, out, tmp_path, caplog):
    source = snapshot(tmp_path / "two", {name: caption_rows(3, name) for name in ("CIRR", "VisDial")})
    run(source=source, subsets=["CIRR"])
    first, selection = shard_rows(out), json.loads((out / "manifest.json").read_text())["selection"]
    assert run(source=source, subsets=["VisDial"])["pairs"]["written"] == 3
    assert "leave the shards: 3 of CIRR" in caplog.text and f"--listing {selection}" in caplog.text
    source.rename(tmp_path / "gone")
    distill.build(out, listing=selection, out=tmp_path / "first")
    assert shard_rows(tmp_path / "first") == first
    with pytest.raises(UsageError, match=f"It has: {selection} .3 of CIRR"):
        distill.build(out, listing="other", out=tmp_path / "first")
    assert run(source=tmp_path / "gone")["pairs"]["written"] == 6
    assert len(list((out / "pairs").iterdir())) == 1 and len(teacher.calls) == 12


def test_a_value_in_the_middle_of_a_large_source_is_seen_to_change(run, out, tmp_path):
    source, filler = tmp_path / "pairs.jsonl", (" " * 1_000_000 + "\n") * 68
    for colour in ("red", "tan"):
        times = source.exists() and (source.stat().st_atime_ns, source.stat().st_mtime_ns)
        first, middle, last = (
            json.dumps(each | {"colour": colour if n == 1 else ""}) for n, each in enumerate(text_rows(3))
        )
        source.write_text(f"{first}\n{filler}{middle}\n{filler}{last}\n")
        os.utime(source, **{"ns": times} if times else {})
        run(source=source, keep_columns=["colour"])
        assert shard_rows(out)[1]["colour"] == colour


@pytest.mark.parametrize("harm", ["cut at a line's end", "cut within a line", "a changed digit", "deleted"])
@pytest.mark.parametrize("deciding", ["threshold", "revision"])
def test_damaged_scores_are_named_and_verify_makes_up_for_them(run, verify, teacher, judge, out, deciding, harm):
    teacher.script = doubted_at_first
    run(verify=True, judge={"endpoints": [judge.url]}, build={"min_support": 0.5 * (deciding == "threshold")})
    before, (path,) = contents(out / "shards"), out.glob("scores/*.jsonl")
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(
        {"cut at a line's end": b"".join(lines[:5]), "cut within a line": b"".join(lines)[:-9]}.get(harm)
        or b"".join(lines).replace(b"2.1972", b"3.1972", 1)
    )
    if harm == "deleted":
        shutil.rmtree(out / "scores")
    with pytest.raises(UsageError, match=f"{path.name} is missing, cut short or damaged"):
        distill.build(out)
    with pytest.raises(UsageError, match="without --limit"):
        verify(limit=1)
    verify()
    distill.build(out)
    assert contents(out / "shards") == before


def test_a_flipped_bit_in_a_kept_column_is_named_and_a_run_mends_it(run, out, tmp_path):
    run(
        source=write_lines(tmp_path / "pairs.jsonl", [each | {"sku": "S007"} for each in text_rows(2)]),
        keep_columns=["sku"],
    )
    (path,) = out.glob("columns/*")
    path.write_bytes(path.read_bytes().replace(b"S007", b"S006", 1))
    with pytest.raises(UsageError, match=f"{path.name} is missing or damaged"):
        distill.build(out)
    distill.run(distill.Config(out=out), progress=False)
    assert [each["sku"] for each in shard_rows(out)] == ["S007"] * 2


@pytest.mark.parametrize("store", ["replies", "pairs"])
def test_a_file_that_is_shorter_than_the_last_build_saw_it_is_named(run, out, caplog, store):
    run()
    (path,) = (out / store).iterdir()
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))
    assert distill.build(out)["pairs"]["pending"] == 1 and f"{path} is missing or cut short" in caplog.text


def test_no_result_may_be_written_over_a_runs_files(run, verify, judge, out, tmp_path):
    run(source=(source := write_lines(tmp_path / "pairs.jsonl", text_rows(2))))
    distill.build(out, out=tmp_path / "other", seeds=[1])
    (tmp_path / "link").symlink_to(out / "replies")
    claims = write_lines(tmp_path / "claims.jsonl", [{"claim": "a dog", "text": "a dog"}])
    (replies,), before = out.glob("replies/*"), contents(tmp_path)
    names = ("manifest.json", "build.json", "rejects.jsonl", "scores/new.jsonl", "shards/semantic-boundary/state.json")
    for path in (replies, tmp_path / "link" / replies.name, tmp_path / "other/summary.json", *map(out.joinpath, names)):
        for command in (
            lambda to: distill.export(out, to),
            lambda to: distill.export(out, to, format="parquet"),
            lambda to: verify(claims, scores=to),
            lambda to: distill.calibrate(claims, to, endpoints=[judge.url]),
            lambda to: distill.validate(out, problems=to),
            lambda to: distill.build(out, out=to),
            lambda to: run(out=to),
        ):
            with pytest.raises(DistillError, match=r"part of the run or build|a folder of its own"):
                command(path)
    with pytest.raises(UsageError, match="the run's source"):
        distill.export(out, source)
    with pytest.raises(UsageError, match="part of the run"):
        distill.write_review(out, to=out / "report.html")
    assert contents(tmp_path) == before and distill.export(out, out / "train.json") == 2 and read_lines(replies)


def test_a_lost_spec_is_named_before_its_choices_are_forgotten(filtered):
    (filtered / "build.json").unlink()
    with pytest.raises(UsageError, match=r"build\.json is missing"):
        distill.build(filtered)
    (filtered / "summary.json").unlink()
    assert distill.build(filtered)["pairs"]["written"] == 6
