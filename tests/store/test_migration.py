"""Folders of earlier formats open whole, ask nothing again, and give the rows that they gave."""

import json
import shutil

import pytest
from samples import ROOT, contents, read_lines, row, shard_rows, write_lines

import distill
from distill import UsageError
from distill.preview.stage import preview

RELEASED = ["run-v1", "run-v2", "run-v2-full", "run-v2-tasks", "run-v3", "run-v3-kinds"]


def all_rows(folder):
    return {str(at.relative_to(folder)): shard_rows(at.parent.parent, at.name) for at in folder.glob("**/shards/*")}


@pytest.fixture
def old(request, tmp_path):
    return shutil.copytree(ROOT / "tests/data" / request.param, tmp_path / request.param)


@pytest.mark.parametrize("old", RELEASED, indirect=True)
def test_reading_one_writes_nothing_into_it(old, tmp_path):
    before, summary = contents(old), json.loads((old / "summary.json").read_text())
    assert distill.build(old, out=tmp_path / "again")["pairs"] == summary["pairs"]
    assert all_rows(tmp_path / "again").items() <= all_rows(old).items()
    assert distill.validate(old)["audit"]["passed"] and distill.status(old)["built"]
    assert f"{summary['pairs']['written']} were written" in distill.describe(old) and contents(old) == before


@pytest.mark.parametrize("first", ["build", "verify", "run"])
@pytest.mark.parametrize("old", RELEASED, indirect=True)
def test_whichever_command_upgrades_it_the_rows_stay_and_nothing_is_asked(old, verify, teacher, judge, first):
    rows, summary = all_rows(old), json.loads((old / "summary.json").read_text())
    settings = {"verify": True, "judge": {"endpoints": [judge.url]}} if (old / "scores").exists() else {}
    {"build": distill.build, "verify": verify, "run": str}[first](old)
    asked = len(judge.calls)
    found = distill.run(distill.Config(out=old, endpoints=[teacher.url], **settings), progress=False)
    assert all_rows(old) == rows and all(
        found[name] == summary[name] for name in ("pairs", "inputs", "reasons", "tokens")
    )
    assert (teacher.calls, len(judge.calls)) == ([], asked) and not (settings and asked)
    assert json.loads((old / "manifest.json").read_text())["format_version"] == 3


@pytest.mark.parametrize("old", ["run-v2-full"], indirect=True)
def test_its_lost_prompts_edits_and_exclusion_outlive_new_rows_and_a_new_name(old, run, verify, teacher):
    rows = shard_rows(old)
    lines = [*read_lines(old / "source/pairs.jsonl"), row("A new one.", "", "Its answer.")]
    (old / "source/pairs.jsonl").unlink()
    run(source=write_lines(old / "source/renamed.jsonl", lines), out=old)
    assert len(teacher.calls) == 2 and all("Make nothing up" in call.opening for call in teacher.calls)
    verify(old)
    distill.build(old)
    names = "qry_target", "pos_target", "neg_ids", "sku", "price"
    assert [list(map(each.get, names)) for each in shard_rows(old)[:-1]] == [
        list(map(each.get, names)) for each in rows
    ]
    teacher.model = "another"
    assert run(source=old / "source/renamed.jsonl", out=old, build={"min_support": 0})["edits_not_applied"]


@pytest.mark.parametrize("old", ["run-v1"], indirect=True)
def test_one_of_format_1_whose_prompts_are_lost_asks_for_them(old, run, teacher):
    manifest = json.loads((old / "manifest.json").read_text())
    manifest["config"]["prompts"], manifest["recipes"]["text"]["parts"]["prompt"] = "/example/lost", "0" * 32
    (old / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(UsageError, match="Give --prompts once more"):
        run(source=old / "source/pairs.jsonl", out=old)


@pytest.mark.parametrize("old", ["run-v2"], indirect=True)
def test_a_preview_that_was_linked_to_its_runs_replies_gets_its_own(old, teacher):
    (old / "preview").mkdir()
    shutil.copy(old / "manifest.json", old / "preview")
    (old / "preview/replies").symlink_to("../replies")
    before = contents(old / "replies")
    preview(distill.Config(out=old, endpoints=[teacher.url], thinking_budget=9), 2, visible=False)
    assert teacher.calls and contents(old / "replies") == before


@pytest.mark.parametrize("old", ["run-v2-full"], indirect=True)
def test_it_keeps_the_rows_of_every_split_where_a_new_run_takes_the_training_rows(old, run, out):
    lines, rows = read_lines(table := old / "source/pairs.jsonl"), all_rows(old)
    write_lines(table, [line | {"split": "test" if number % 2 else "train"} for number, line in enumerate(lines)])
    columns = json.loads((old / "manifest.json").read_text())["config"]["columns"]
    for _ in range(2):
        assert run(source=table, out=old)["pairs"]["read"] == len(lines) and all_rows(old) == rows
    training = len(lines[::2])
    assert run(source=table, columns=columns)["pairs"]["read"] == training < len(lines)
    assert distill.check(table, columns=columns, progress=False)["pairs"]["read"] == training
    assert run(source=table, split="all")["pairs"]["read"] == run(source=table)["pairs"]["read"] == len(lines)


@pytest.mark.parametrize("old", ["run-v2-tasks"], indirect=True)
def test_its_task_subsets_keep_their_kinds_and_one_that_is_added_gets_its_own(old, run, teacher):
    rows, lines = shard_rows(old), read_lines(table := old / "source/pairs.jsonl")
    asked = next(line for line in lines if line["subset"] == "OK-VQA")
    write_lines(table, [*lines, asked | {"subset": "ChartQA"}])
    run(source=table, out=old, build={"min_support": 0})
    *same, added = shard_rows(old)
    assert same == rows and sorted(call.text.split(":")[0] for call in teacher.calls) == ["Label", "Question"]
    earlier = next(each for each in rows if each["dataset_name"] == "OK-VQA")
    assert all(
        added[f"{role}_{name}"] != earlier[f"{role}_{name}"] for role in ("qry", "pos") for name in ("id", "target")
    )
    run(source=table, out=old.parent / "new")
    assert ["classify" in kinds for kinds in distill.compare(old, old.parent / "new")["differences"]["kinds"]] == [
        False,
        True,
    ]
