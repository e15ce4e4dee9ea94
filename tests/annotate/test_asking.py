"""What the teacher is sent, and how its replies are repaired."""

import asyncio
import base64
import json
import re

import pytest
from samples import (
    LABELS,
    ROOT,
    TOKENS,
    all_kinds,
    read_lines,
    records,
    row,
    shard_rows,
    snapshot,
    target,
    text_rows,
    write_lines,
)
from standins.server import StandIn, completion, error, evidence_for

import distill
from distill import TeacherError, UsageError
from distill.evidence.checks import CHECKS

GLM, QWEN = "zai-org/GLM-4.1V-9B-Thinking", "Qwen/Qwen3-VL-8B-Thinking"
REFUSAL = "I'm sorry, but I cannot help with that."


@pytest.fixture
def one_pair(tmp_path):
    return write_lines(tmp_path / "one.jsonl", text_rows(1))


def about(teacher, text):
    return [call for call in teacher.calls if text in call.text]


@pytest.mark.parametrize("ask", ["all", "units"])
def test_no_request_holds_the_other_side_or_a_file_name(run, teacher, tmp_path, ask):
    names = [("alpha", "beta"), ("gamma", "delta")]
    rows = [
        row(f"<|image_1|>\n{a} words", f"images/S/file-{a}.jpg", f"{b} words", f"images/S/file-{b}.jpg")
        for a, b in names
    ]
    root = snapshot(tmp_path / "secret-folder", {"S": rows})
    teacher.script = lambda call: REFUSAL  # so that every rung is seen
    run(source=root, ask=ask)
    assert len(teacher.calls) == 4 * (8 if ask == "all" else 20)
    for call in teacher.calls:
        sent = json.dumps([call.body, call.headers]).replace(call.image, "")
        (name,) = set(re.findall("alpha|beta|gamma|delta", sent))
        assert not re.search(r"file-|\.jpg|secret-folder|images/", sent)
        assert base64.b64decode(call.image.partition(",")[2]) == (root / f"images/S/file-{name}.jpg").read_bytes()


def test_each_kind_has_its_prompt_and_a_text_hears_of_no_image(run, teacher, tmp_path):
    run(source=snapshot(tmp_path / "kinds", all_kinds()))
    assert len({call.opening for call in teacher.calls}) == 4
    (question,), (change,) = about(teacher, "Which mill?"), about(teacher, "Add a dog.")
    assert question.image is None
    assert not re.search("image|picture|photo", question.opening + question.text, re.IGNORECASE)
    assert "wanted result" in change.opening


def test_tokens_in_a_caption_reach_the_teacher_as_words_and_the_shard_as_they_are(run, teacher, tmp_path, out):
    text = "a <|image_pad|> b <image> c <ENT> {{ d }}"
    run(source=write_lines(tmp_path / "t.jsonl", [row(text, "", "plain")]))
    assert about(teacher, "a ‹|image_pad|› b ‹image› c ‹ENT› {{ d }}")
    assert shard_rows(out)[0]["qry_text"] == text


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (GLM, lambda answer: completion(f"<think>PONDER</think><answer>{answer}")),
        (GLM, lambda answer: completion(f"<answer>{answer}", reasoning_content="PONDER")),
        (QWEN, lambda answer: completion(f"PONDER\n</think>\n\n{answer}")),
        (QWEN, lambda answer: completion(f"\n\n{answer}", reasoning="PONDER")),
    ],
)
def test_thinking_is_stored_apart_with_or_without_a_reasoning_parser(run, teacher, one_pair, out, model, shape):
    teacher.model, teacher.script = model, lambda call: shape(target())
    assert run(source=one_pair)["inputs"]["well_formed_first_try"] == 2
    assert all(
        "PONDER" in each["reply"]["thinking"] and "PONDER" not in each["reply"]["answer"] for each in records(out)
    )
    assert shard_rows(out)[0]["qry_target"] == target()


@pytest.mark.parametrize(
    ("root", "sampling"), [(GLM, (0.8, 0.6, 2)), ("/weights/Qwen3-VL-8B-Thinking", (0.6, 0.95, 20))]
)
def test_the_preset_follows_from_the_served_model(run, teacher, one_pair, root, sampling):
    teacher.root = root
    run(source=one_pair, endpoints=[teacher.url + "/v1/"])
    body = teacher.calls[0].body
    assert (body["model"], body["temperature"], body["top_p"], body["top_k"]) == ("teacher", *sampling)
    assert (body["thinking_token_budget"], body["repetition_detection"]["min_count"]) == (2048, 8)


def test_a_short_context_leaves_room_for_the_prompt_and_the_answer(run, teacher, one_pair):
    teacher.context = 4096
    run(source=one_pair)
    assert (teacher.calls[0].body["max_tokens"], teacher.calls[0].body["thinking_token_budget"]) == (2048, 1536)


@pytest.mark.parametrize("rung", [0, 1, 2, 3])
def test_each_rung_is_tried_in_turn_and_every_attempt_is_stored(run, teacher, one_pair, out, rung):
    teacher.script = lambda call: target(summary=REFUSAL) if call.rung < rung else None
    inputs = run(source=one_pair)["inputs"]
    calls = about(teacher, "question 0")
    assert [call.rung for call in calls] == [0, 1, 2, 3, 3, 3, 3, 3][: 8 if rung == 3 else rung + 1]
    assert len(records(out)) == len(teacher.calls)
    assert (inputs["usable"], inputs["usable_first_try"], inputs["well_formed_first_try"]) == (2, 2 * (rung == 0), 2)
    assert shard_rows(out)[0]["qry_rung"] == rung
    if rung >= 2:
        first, second, third = (call.body for call in calls[:3])
        assert "refusal" in calls[1].text
        assert first["temperature"] != second["temperature"] and first["seed"] != second["seed"]
        assert third["thinking_token_budget"] < first["thinking_token_budget"]


@pytest.mark.parametrize(
    ("field", "budget"),
    [("guided_regex", "ignored"), ("structured_outputs", "refused"), (None, "ignored"), (None, "refused")],
)
def test_repair_goes_on_without_what_a_server_lacks(run, teacher, one_pair, field, budget):
    teacher.grammar_field, teacher.budget = field, budget
    teacher.script = lambda call: "no" if call.opening else None
    assert run(source=one_pair)["inputs"]["usable_by_rung"] == {"3": 2}
    whole = [call for call in about(teacher, "question 0") if call.opening]
    assert [field in call.body for call in whole] == [False, False, True][: 3 if field else 2]


def test_a_grammar_that_is_refused_costs_its_rung_and_not_the_input(run, teacher, one_pair):
    teacher.script = lambda call: error(400) if call.grammar else "no" if call.opening else None
    assert run(source=one_pair)["inputs"]["usable_by_rung"] == {"3": 2}


def test_a_dropped_pair_has_its_reason_and_retry_failed_gives_it_another_round(run, teacher, out):
    teacher.script = lambda call: REFUSAL if "caption 2" in call.text else None
    assert run()["pairs"] == {"read": 6, "written": 5, "dropped": 1, "pending": 0}
    (reject,) = read_lines(out / "rejects.jsonl")
    assert (reject["dataset_name"], reject["row"], reject["side"], reject["reason"]) == (
        "MSCOCO_t2i",
        2,
        "qry",
        "refusal",
    )
    asked = len(teacher.calls)
    assert run()["pairs"]["dropped"] == 1 and len(teacher.calls) == asked
    assert run(retry_failed=True)["pairs"]["dropped"] == 1 and len(teacher.calls) == asked + 7 + 1
    teacher.script = lambda call: None
    summary = run(retry_failed=True)
    assert (summary["pairs"]["written"], summary["inputs"]["usable_first_try"], len(teacher.calls)) == (
        6,
        11,
        asked + 9,
    )
    assert sum(teacher.answered.values()) - len(teacher.answered) == 2  # a control input before each giving up
    assert shard_rows(out)[2]["qry_rung"] == 1


def test_retry_failed_resumes_its_round_until_that_is_built(run, teacher, source, out):
    teacher.script = lambda call: REFUSAL if "caption 2" in call.text else None
    run()
    config = distill.Config(source=source, out=out, endpoints=[teacher.url], retry_failed=True)
    assert [distill.ask(config, progress=False) for _ in range(2)] == [7, 0]


def test_max_rung_0_keeps_first_tries_only(run, teacher, out):
    teacher.script = lambda call: target(summary="[]") if "caption 1" in call.text and call.rung == 0 else None
    run()
    assert distill.build(out, max_rung=0)["pairs"] == {"read": 6, "written": 5, "dropped": 1, "pending": 0}
    assert read_lines(out / "rejects.jsonl")[0]["reason"] == "empty"
    assert distill.build(out, max_rung=3)["pairs"]["written"] == 6


def test_the_share_whose_thinking_hit_the_cap_is_counted(run, teacher):
    def script(call):
        if call.rung == 0 and "caption 0" in call.text:
            return completion(f"A draft:\n{target()}\nWait", "length")
        spent = 2048 if "caption 1" in call.text else 100
        return completion(evidence_for(call), thinking_tokens=spent, reasoning="Hm.")

    teacher.model, teacher.script = QWEN, script
    inputs = run()["inputs"]
    assert (inputs["thinking_capped_first_try"], inputs["well_formed_first_try"], inputs["usable"]) == (2, 11, 12)


def test_a_reply_is_stored_and_the_run_goes_on_when_checking_it_fails(run, teacher, out, monkeypatch):
    monkeypatch.setitem(CHECKS, "language", lambda reading, _: 1 / 0 if "trap" in reading.units else None)
    teacher.script = lambda call: target(detail="trap") if "caption 1" in call.text and not call.rung else None
    assert run()["inputs"]["usable_by_rung"] == {"0": 11, "1": 1}
    assert sum("trap" in each["reply"]["answer"] for each in records(out)) == 1


def test_another_language_is_warned_of_and_its_refusals_are_repaired(run, teacher, caplog):
    teacher.script = lambda call: None if call.rung else target(summary="Das kann ich leider nicht beschreiben.")
    assert run(checks={"language": "de", "skip": ["language"]})["inputs"]["usable_by_rung"] == {"1": 12}
    assert "In German, the checks" in caplog.text


def test_a_small_teacher_is_asked_unit_by_unit(run, teacher, one_pair):
    teacher.model = "HuggingFaceTB/SmolVLM-256M-Instruct"
    inputs = run(source=one_pair, teacher="smolvlm")["inputs"]
    assert (len(teacher.calls), inputs["usable_first_try"], inputs["well_formed_first_try"]) == (10, 2, None)


@pytest.mark.parametrize("ask", ["all", "units"])
def test_everything_derives_from_a_users_schema(run, teacher, one_pair, tmp_path, out, ask):
    unit = '[[units]]\nlabel = "{}"\ntoken = "<|{}|>"\ndescription = "the {} of it"\n'
    (tmp_path / "mine.toml").write_text(unit.format("Colour", "c", "hue") + unit.format("Main idea", "m", "gist"))
    run(source=one_pair, schema=tmp_path / "mine.toml", ask=ask)
    assert re.fullmatch(r"\[Colour\] .+ <\|c\|>\n\[Main idea\] .+ <\|m\|>", shard_rows(out)[0]["qry_target"])
    assert not any(name in json.dumps(call.body) for call in teacher.calls for name in LABELS + TOKENS)


def test_no_code_or_template_knows_the_five_names():
    root = ROOT
    files = [*root.glob("distill/**/*.py"), *root.glob("flows/**/*.py"), *root.glob("prompts/*.j2")]
    names = re.compile("|".join([*TOKENS, *(rf"[\"'\[]{label}\b" for label in LABELS)]))
    assert len(files) > 50
    assert [path.name for path in files if names.search(path.read_text())] == []


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{% block user %}", "cannot be rendered"),
        ("Say it.", "no block `system`"),
        ('{% extends "image.j2" %}', "must hold"),
    ],
)
def test_a_broken_prompt_is_refused(run, tmp_path, template, message):
    (tmp_path / "text.j2").write_text(template)
    with pytest.raises(UsageError, match=message):
        run(prompts=tmp_path)


def test_several_servers_share_the_work_and_must_serve_one_model(run, teacher, tmp_path):
    other = StandIn()
    try:
        teacher.delay_s = other.delay_s = 0.02
        source = write_lines(tmp_path / "t.jsonl", text_rows(40))
        run(source=source, endpoints=[teacher.url, other.url], concurrency=2)
        assert teacher.calls and other.calls and len(teacher.calls + other.calls) == 80
        other.stop()  # away at the start, it comes back with another model
        other.model = "another"
        teacher.script = lambda call: None if other._runner else other.start()
        teacher.delay_s = 0.2
        with pytest.raises(TeacherError, match="serves another, but this run's teacher is teacher"):
            run(source=source, out=tmp_path / "second", endpoints=[teacher.url, other.url], concurrency=2)
    finally:
        other.close()


def test_the_api_works_inside_a_running_event_loop_as_in_a_notebook(run):
    async def cell():
        return run()

    assert asyncio.run(cell())["pairs"]["written"] == 6
