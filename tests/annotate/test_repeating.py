"""A run folder repeats its own run, and describes it."""

import json
import shutil
from importlib.metadata import version

import pytest
from samples import ROOT, caption_rows, contents, shard_rows, snapshot, text_rows, write_lines
from standins.server import error, evidence_for

import distill
from distill import TeacherError, UsageError
from distill.core.files import sha256_of


def again(out, **changes):
    return distill.run(distill.Config.load(out=out, **changes), progress=False)


@pytest.fixture
def mine(tmp_path):
    """Settings of a user's own, in files."""
    (folder := tmp_path / "mine").mkdir()
    text = (ROOT / "prompts/text.j2").read_text().replace("Invent nothing", '{% include "rule.txt" %}')
    (folder / "text.j2").write_text(text)
    (folder / "rule.txt").write_text("Make nothing up")
    (folder / "teacher.toml").write_text("[sampling]\ntop_k = 7\n")
    shutil.copy(ROOT / "schemas/k3.toml", folder / "three.toml")
    files = {"prompts": folder, "teacher": folder / "teacher.toml", "schema": folder / "three.toml"}
    return files | {"thinking_budget": 99, "checks": {"language": "de", "skip": ["language"]}}


def test_a_copy_without_its_files_is_finished_and_extended_with_only_the_new_inputs(
    cli, run, teacher, second_teacher, mine, tmp_path, tokenizer
):
    source, out = snapshot(tmp_path / "here/source", {"CIRR": caption_rows(6, "CIRR")}), tmp_path / "here/run"
    mine["build"] = {"tokenizer": str(shutil.copytree(tokenizer, mine["prompts"] / "student"))}
    run(source=source, out=tmp_path / "whole", sample_seed=3, **mine)
    run(source=source, out=out, limit=2, sample_seed=3, **mine)
    first = contents(out / "shards")
    shutil.rmtree(mine["prompts"])
    out = (tmp_path / "here").rename(tmp_path / "there") / "run"
    again(out)
    assert contents(out / "shards") == first and len(teacher.calls) == 16
    cli("run", "--out", out, "--endpoint", second_teacher.url, "--limit", 4)
    assert len(second_teacher.calls) == 4 and "Make nothing up" in str(second_teacher.calls)
    run(source=tmp_path / "there/source", out=out)
    assert len(teacher.calls) == 20 and contents(out / "shards") == contents(tmp_path / "whole/shards")


def test_with_a_source_limit_and_subsets_mean_what_they_say_and_the_rest_is_kept(run, teacher, mine, out, tmp_path):
    lines = [
        {"q": each["qry"], "a": each["pos_text"], "subset": "AB"[n % 2], "n": n} for n, each in enumerate(text_rows(6))
    ]
    source = write_lines(tmp_path / "pairs.jsonl", lines)
    run(source=source, subsets=["A"], limit=2, columns={"qry": "q", "pos_text": "a"}, keep_columns=["n"], **mine)
    assert run(source=source)["pairs"]["written"] == 6 and len(teacher.calls) == 12
    assert [each["n"] for each in shard_rows(out)] == list(range(6))
    run(source=source, schema="k1", keep_columns=[])
    assert len(teacher.calls) == 24 and "n" not in shard_rows(out)[0]
    assert all(call.body["top_k"] == 7 and "Make nothing up" in call.opening for call in teacher.calls)


def test_a_run_that_stopped_is_finished_with_the_flags_that_it_was_given(run, teacher, out):
    teacher.script = lambda call: error(401) if len(teacher.calls) > 3 else None
    with pytest.raises(TeacherError):
        run(limit=4, concurrency=1, build={"seed": 7})
    teacher.script = lambda call: None
    assert again(out)["pairs"]["written"] == 4
    assert json.loads((out / "shards/mixed-boundary/variant.json").read_text())["seed"] == 7
    distill.build(out, seed=8)
    again(out)
    assert json.loads((out / "shards/mixed-boundary/variant.json").read_text())["seed"] == 8


def test_repeating_refuses_another_model_and_an_empty_folder(run, teacher, out, tmp_path):
    run()
    teacher.model = "another"
    with pytest.raises(UsageError, match=r"would not repeat.*from teacher to another"):
        again(out)
    assert len(teacher.calls) == 12 and again(out, teacher="another")["requests"] == 12
    with pytest.raises(UsageError, match="Give a SOURCE"):
        again(tmp_path / "new")


@pytest.mark.parametrize(
    ("name", "old", "ask", "said"),
    [
        ("text.j2", "Sentence:", "all", "text.j2 changes no request but a repair"),
        ("text.j2", "Invent nothing", "units", "asked with the block `question`"),
        ("change.j2", "wanted", "all", "change.j2 changes no request: the run has no input"),
        ("texts.j2", "", "all", "texts.j2 changes no request"),
        ("text.j2", "Invent nothing", "all", None),
    ],
)
def test_a_prompt_edit_that_changes_no_request_is_warned_of(run, tmp_path, caplog, name, old, ask, said):
    folder = shutil.copytree(ROOT / "prompts", tmp_path / "prompts")
    (folder / name).write_text((folder / name).read_text().replace(old, "Other words") if old else "")
    run(prompts=folder, ask=ask)
    assert caplog.text.count("changes no request") == bool(said) and (said or "") in caplog.text


def test_a_template_from_someone_elses_folder_cannot_run_code(run, out, tmp_path):
    run()
    manifest = json.loads((out / "manifest.json").read_text())
    manifest["templates"]["text.j2"] += "{% if cycler.__init__.__globals__.os.getcwd() %}{% endif %}"
    (out / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(UsageError, match=r"cannot be rendered.*unsafe"):
        again(out)


def test_describe_says_what_was_sent_and_written_and_the_card_has_it(
    cli, run, teacher, mine, out, tmp_path, tokenizer, caplog
):
    def script(call):
        if "question 0" in call.text or ("question 1" in call.text and not call.rung):
            return (
                evidence_for(call, summary="I cannot help with that.") if call.opening else "I cannot help with that."
            )

    teacher.script, teacher.context, teacher.version = script, 4096, "0.33.1"
    source = write_lines(tmp_path / "pairs.jsonl", text_rows(5))
    run(source=source, **mine)
    rows = shard_rows(out)
    lines = [{"input": rows[1]["qry_id"], "units": {"Entity": "a jug"}}, {"pair": rows[2]["pair_id"], "exclude": True}]
    distill.build(
        out, edits=write_lines(tmp_path / "e.jsonl", lines), seed=4, seeds=[5, 6], share_order=True, tokenizer=tokenizer
    )
    text = cli("describe", out).stdout
    for statement in (
        f"We read 5 pairs from pairs.jsonl (SHA-256 {sha256_of(source)})",
        "3 units of evidence (Entity, Relation and Summary) about each of 10 distinct inputs, in German",
        "with our own prompts for inputs of kind text.",
        "requested with temperature 0.6, top_k 7 and max_tokens 2048.",
        "We turned off language. 8 (80.0%) of 10 first tries passed, and 10 (100.0%) were well-formed.",
        "That gave the evidence of 1 input. We edited 1 unit of 1 input, and excluded 1 pair.",
        "Of the 5 pairs, 3 were written and 2 dropped (refusal 1, excluded 1).",
        "drawn with seed 4, and with seed 5 and seed 6 for replicates, one for both sides of a pair",
        "Token ids are those of student (hash ",
        f"asked for with evialign-distill {version('evialign-distill')}, pillow {version('pillow')}",
        "(server: vLLM 0.33.1)",
        f"tokenizers {version('tokenizers')}",
    ):
        assert statement in text
    assert str(tmp_path) not in text and text.strip() in " ".join((out / "README.md").read_text().split())
    assert "drawn with seed 5," in distill.describe(out / "replicates/seed5")
    teacher.version = "0.34.0"
    again(out)
    assert distill.describe(out) == text.strip()
    distill.ask(distill.Config(out=out, source=write_lines(source, text_rows(6))), progress=False)
    assert distill.describe(out) == text.strip() and "has gone on since" in caplog.text
    distill.build(out)
    assert "(server: vLLM 0.33.1 and vLLM 0.34.0)" in distill.describe(out)
