"""The open teachers' presets, and their thinking switch."""

import json

import pytest
from samples import records
from standins.server import completion, evidence_for

from distill import UsageError
from distill.teacher.choice import TeacherChoice, presets


@pytest.mark.parametrize("name", presets())
def test_a_presets_model_matches_it_and_no_other(name):
    assert TeacherChoice.of(None).resolve(presets()[name]["model"]) == TeacherChoice.of(name).resolve()


def switch(call):
    return call.body.get("chat_template_kwargs", {}).get("enable_thinking")


@pytest.mark.parametrize("model", ["Qwen/Qwen3.5-27B", "zai-org/GLM-4.6V", "google/gemma-4-31B-it"])
def test_the_switch_is_always_sent_and_off_is_a_recipe_of_its_own(run, teacher, model):
    teacher.model = model
    run(limit=2)
    run(limit=2, thinking="off")
    assert [(switch(call), "thinking_token_budget" in call.body) for call in teacher.calls] == [
        *[(True, True)] * 4,
        *[(False, False)] * 4,
    ]
    assert teacher.calls[-1].body["temperature"] == {"Q": 0.7, "z": 0.8, "g": 1.0}[model[0]]
    run(limit=2, thinking="on")
    assert len(teacher.calls) == 8


def test_internvl_is_asked_to_think_by_a_system_message(run, teacher, out):
    teacher.model = "OpenGVLab/InternVL3_5-14B"
    teacher.script = lambda call: (
        f"<think>Hm.</think>\n{evidence_for(call)}" if len(call.body["messages"]) > 1 else None
    )
    run(limit=1)
    run(limit=1, thinking="off")
    assert [each["reply"]["thinking"] for each in records(out)] == ["<think>Hm.</think>"] * 2 + [""] * 2
    assert "<think>" in teacher.calls[0].body["messages"][0]["content"]


@pytest.mark.parametrize(
    ("model", "settings", "said"),
    [
        ("Qwen/Qwen3-VL-8B-Thinking", {"thinking": "off"}, "always thinks"),
        ("HuggingFaceTB/SmolVLM-500M-Instruct", {"thinking": "on"}, "never thinks"),
        ("an/unknown-thinker", {"thinking": "off"}, "goes on thinking"),
        ("Qwen/Qwen3.5-9B", {"thinking": "off", "thinking_budget": 9}, "not both"),
        ("Qwen/Qwen3.5-9B", {"thinking": "off", "build": {"variants": ["cot-trailing"]}}, "is turned off"),
    ],
)
def test_a_switch_that_cannot_work_is_refused_before_any_input(run, teacher, model, settings, said):
    teacher.model = model
    with pytest.raises(UsageError, match=said):
        run(**settings)
    assert not teacher.calls


def test_a_server_that_thinks_only_for_the_probe_is_stopped_early_for_cot(run, teacher, tmp_path):
    source = tmp_path / "t.jsonl"
    source.write_text("".join(json.dumps({"qry": f"q {n}", "pos_text": f"a {n}"}) + "\n" for n in range(200)))
    with pytest.raises(UsageError, match="first replies of teacher have none"):
        run(source=source, concurrency=4, build={"variants": ["cot-trailing"]})
    assert len(teacher.calls) < 60


def test_a_folder_from_before_its_models_preset_asks_nothing_again(run, teacher, out):
    teacher.root = "someone/plain-model"
    run()
    manifest = json.loads((out / "manifest.json").read_text())
    teacher.model = manifest["teacher"]["model"] = "Qwen3.5"  # by this name, it would match a preset today
    (out / "manifest.json").write_text(json.dumps(manifest))
    run()
    run(teacher="Qwen3.5")
    assert len(teacher.calls) == 12


def test_a_preview_of_budgets_has_a_row_without_thinking_that_a_run_reuses(cli, run, teacher, source, out):
    teacher.model = "Qwen/Qwen3.5-9B"
    teacher.script = lambda call: completion(evidence_for(call), reasoning="Let me see." if switch(call) else None)
    said = cli("preview", source, "--out", out, "--endpoint", teacher.url, "--budgets", 256, "--price", "1,2").stdout
    lines = [" ".join(line.split()) for line in said.split("\n")]
    assert "thinking budget off 256" in lines and any(line.startswith("projected cost $0.00384") for line in lines)
    run(thinking="off")
    run(thinking_budget=256)
    assert len(teacher.calls) == 24


@pytest.mark.parametrize("model", ["Qwen/Qwen3.5-9B", "zai-org/GLM-4.6V", "OpenGVLab/InternVL3_5-8B"])
def test_as_a_judge_it_does_not_think(run, verify, judge, model):
    judge.model = model
    run(limit=1)
    assert verify()["inputs"]["scored"] == 2
    assert not any(switch(call) or len(call.body["messages"]) > 1 for call in judge.calls)
