"""`verify DIR` with a served judge: what it asks, what it stores, and what a build makes of the scores."""

import json
import shutil
import subprocess
from collections import Counter

import pytest
from aiohttp import web
from samples import DISTILL, LABELS, ROOT, all_kinds, caption_rows, contents, read_lines, shard_rows, snapshot, wait_for
from standins.judge import claim_of, judge_script, logprobs, says
from standins.server import HANG, completion, error, evidence_for

import distill
from distill import TeacherError, UsageError
from distill.targets.variants import VARIANTS


def invents(*captions):
    """A teacher that writes a false Detail for these captions."""

    def script(call):
        return evidence_for(call, detail="a unicorn") if any(f"caption {n} " in call.text for n in captions) else None

    return script


def test_every_unit_is_scored_once_and_no_row_changes(run, verify, teacher, judge, out):
    teacher.script = invents(1, 4)
    run()
    before = contents(out / "shards")
    report = verify()
    assert report["new_scores"] == len(judge.calls) == 60
    assert [report["inputs"][name] for name in ("scored", "unsupported")] == [12, 2]
    assert {label: rate["unsupported"] for label, rate in report["units"].items()} == dict.fromkeys(LABELS, 0) | {
        "Detail": 2
    }
    assert {kind: rate["mean_support"] for kind, rate in report["kinds"].items()} == {"text": 0.6333, "image": 0.9}
    assert report["subsets"]["MSCOCO_t2i"] == report["inputs"]
    assert verify() == report | {"new_scores": 0} and len(judge.calls) == 60
    summary = distill.build(out)
    assert summary["pairs"]["written"] == 6 and summary["support"]["unsupported_inputs"] == 2
    arrow = {name: data for name, data in contents(out / "shards").items() if name.endswith(".arrow")}
    assert arrow and arrow.items() <= before.items()


def test_the_judge_sees_one_input_with_its_image_first_and_the_claim_last(run, verify, judge, tmp_path):
    run(source=snapshot(tmp_path / "kinds", all_kinds()))
    assert verify()["kinds"].keys() == {"text", "image", "image_text", "change"}
    prefixes = Counter((call.image, call.text.partition(claim_of(call))[0]) for call in judge.calls)
    assert list(prefixes.values()) == [5] * 4
    for call in judge.calls:
        assert not call.image or call.parts[0]["type"] == "image_url"
        assert sum(text in call.text for text in ("Add a dog", "Which mill", "Old mill")) <= 1
        assert ".jpg" not in call.text and "Represent" not in call.text
        assert ("wanted result" in call.text) == ("Add a dog" in call.text)
        assert (call.body["max_tokens"], call.body["logprobs"], call.body["top_logprobs"]) == (1, True, 20)


def test_min_support_drops_a_pair_from_every_variant_with_its_own_reason(run, verify, teacher, out, tokenizer):
    teacher.script = invents(1, 4)
    run(build={"tokenizer": tokenizer})
    before = {variant: shard_rows(out, variant) for variant in VARIANTS}
    with pytest.raises(UsageError, match="Run `distill verify` on it first"):
        distill.build(out, min_support=0.5)
    verify()
    summary = distill.build(out, min_support=0.5)
    assert summary["pairs"] == {"read": 6, "written": 4, "dropped": 2, "pending": 0}
    assert summary["reasons"] == {"unsupported": 2}
    assert all("[Detail] has support 0.1" in reject["detail"] for reject in read_lines(out / "rejects.jsonl"))
    for variant, rows in before.items():
        assert shard_rows(out, variant) == [rows[n] for n in (0, 2, 3, 5)]
    assert distill.validate(out)["audit"]["passed"]
    assert distill.build(out)["pairs"]["written"] == 4
    assert distill.build(out, min_support=0)["pairs"]["written"] == 6


def test_an_input_with_no_score_is_not_taken_for_a_supported_one(run, verify, judge, out, caplog):
    run()
    assert verify(limit=3)["inputs"]["scored"] == 3 and len(judge.calls) == 15
    pairs = distill.build(out, min_support=0.5)["pairs"]
    assert pairs["written"] <= 1 and pairs["pending"] == 6 - pairs["written"] and "lack a score" in caplog.text
    assert verify()["new_scores"] == 45
    assert distill.build(out)["pairs"]["written"] == 6


def test_a_sample_is_seeded_and_a_larger_one_holds_the_smaller(run, verify, judge, tmp_path):
    run(source=snapshot(tmp_path / "many", {"A": caption_rows(20, "A")}))
    assert [verify(limit=limit)["new_scores"] for limit in (4, 4, 6)] == [20, 0, 10]
    other = verify(limit=6, sample_seed=1)
    assert other["new_scores"] > 0 and other["inputs"]["interval"] == pytest.approx((0, 0.39), abs=0.01)


def test_partitions_share_the_work_without_overlap(run, verify, judge):
    run()
    shares = [verify(partition=f"{n}/3")["new_scores"] for n in range(3)]
    assert sum(shares) == len(judge.calls) == 60 and max(shares) < 60
    assert verify()["new_scores"] == 0


def test_after_kill_9_only_the_unanswered_claims_are_asked(run, verify, judge, out):
    run()
    judge.script = lambda call: HANG if judge.answered.total() >= 23 else judge_script(call)
    with subprocess.Popen([DISTILL, "verify", out, "--endpoint", judge.url, "--concurrency", "1"]) as process:
        wait_for(lambda: len(judge.calls) > 23)
        process.kill()
    judge.script = judge_script
    assert verify()["inputs"]["scored"] == 12
    assert list(judge.answered.values()) == [1] * 60


def test_scores_belong_to_their_judge_and_outlive_a_new_run(run, verify, judge):
    run()
    verify()
    judge.model, judge.script = "sterner", lambda call: says(0.2)
    report = verify()
    assert (report["judge"], report["new_scores"], report["inputs"]["unsupported"]) == ("sterner", 60, 12)
    judge.model = "judge"
    run()
    report = verify()
    assert (report["new_scores"], report["inputs"]["unsupported"]) == (0, 0)


def test_a_failing_server_is_passed_over_for_a_sound_one(run, verify, judge, second_teacher):
    run()
    second_teacher.model, second_teacher.script = "judge", lambda call: error(500)
    assert verify(endpoints=[second_teacher.url, judge.url])["inputs"]["scored"] == 12
    assert second_teacher.calls and judge.answered.total() == 60


def test_a_claim_that_gets_neither_yes_nor_no_leaves_its_input_unscored(run, verify, teacher, judge, caplog):
    teacher.script = invents(2)
    run()
    judge.script = lambda call: logprobs({"Hm": 1.0}) if "unicorn" in call.text else judge_script(call)
    report = verify()
    assert (report["inputs"]["scored"], report["unscored_inputs"]) == (11, 1) and "neither yes nor no" in caplog.text
    assert verify() == report | {"new_scores": 0}


def test_a_server_without_log_probabilities_is_refused(run, verify, judge):
    run()
    judge.script = lambda call: completion("Yes")
    with pytest.raises(TeacherError, match="gives no log-probabilities"):
        verify()


@pytest.mark.parametrize(
    ("model", "budget", "prefill"),
    [
        ("Qwen/Qwen3-VL-8B-Thinking", "honoured", "<think>\n\n</think>\n\n"),
        ("zai-org/GLM-4.1V-9B-Thinking", "honoured", None),
    ],
)
def test_a_thinking_judge_is_kept_from_thinking(run, verify, judge, model, budget, prefill):
    run(limit=1)
    tags = [] if prefill else ["<think>", "</think>", "<answer>", "<|begin_of_box|>"]
    answer = {"Yes": 0.3, "yes": 0.3, " No": 0.2, "Maybe": 0.2}
    judge.model, judge.budget = model, budget
    judge.script = lambda call: logprobs(*({tag: 0.99, "No": 0.01} for tag in tags), answer)
    assert verify()["inputs"]["mean_support"] == 0.75
    body = judge.calls[0].body
    if prefill:
        assert body["messages"][1] == {"role": "assistant", "content": prefill}
        assert body["continue_final_message"] and not body["add_generation_prompt"]
    else:
        assert len(body["messages"]) == 1 and body["thinking_token_budget"] == 0


@pytest.mark.parametrize("budget", ["honoured", "refused"])
def test_a_boxed_verdict_is_read_in_its_box(run, verify, judge, budget):
    run(limit=1)
    judge.model, judge.budget = "zai-org/GLM-4.1V-9B-Thinking", budget
    thought = ["Is", " it", " <|begin_of_box|>", "yes", "?"] if budget == "refused" else []
    before = ["<think>", *thought, "</think>", "<answer>", "The", " answer", " is", " <|begin_of_box|>"]
    places = [
        *({token: 0.7, "Yes": 0.27, "No": 0.03} for token in before),
        {"no": 0.8, "yes": 0.2},
        {"<|end_of_box|>": 1},
    ]
    judge.script = lambda call: logprobs(*places[: call.body["max_tokens"]])
    assert verify()["inputs"]["mean_support"] == 0.2 and len(judge.calls[0].body["messages"]) == 1


def test_an_input_that_the_judge_refuses_is_not_held_against_it(run, verify, judge):
    run(limit=2)
    judge.script = lambda call: error(400, "too long") if 'Text: "caption' in call.text else judge_script(call)
    for _ in range(2):
        found = verify()
        assert (found["inputs"]["scored"], found["unscored_inputs"]) == (2, 2)


def test_a_verdict_that_arrives_as_reasoning_passes_as_a_control(run, verify, judge):
    def script(call):
        response = says(0.9) if "caption 1 " not in call.text else logprobs({"Hm": 1})
        body = json.loads(response.body)
        message = body["choices"][0]["message"]
        message["reasoning"], message["content"] = message["content"], None
        return web.json_response(body)

    run()
    judge.model, judge.script = "Qwen/Qwen3-VL-8B-Thinking", script
    assert [verify()["unscored_inputs"] for _ in range(2)] == [1, 1]


def test_it_says_so_when_judge_and_teacher_are_one_model(run, verify, judge, out, caplog):
    run()
    assert not verify()["judge_is_teacher"] and "same model" not in caplog.text
    judge.model = "teacher"
    assert verify()["judge_is_teacher"] and "same model" in caplog.text
    assert "same model" in (out / "report.html").read_text()


def test_moved_images_are_named_and_can_be_given(run, verify, source, tmp_path, caplog):
    run()
    source.rename(tmp_path / "moved")
    assert verify()["unscored_inputs"] == 6 and "give their folder with --images" in caplog.text
    assert verify(images=tmp_path / "moved")["unscored_inputs"] == 0


def test_a_released_run_can_be_verified(verify, tmp_path):
    old = shutil.copytree(ROOT / "tests/data/run-v1", tmp_path / "old")
    written = json.loads((old / "summary.json").read_text())["pairs"]["written"]
    assert verify(old)["kinds"]["text"]["scored"] > 0
    assert distill.build(old)["pairs"]["written"] == written


def test_the_command_prints_the_rates_and_the_report_shows_the_weakest(run, cli, browser, teacher, judge, out):
    teacher.script = lambda call: evidence_for(call, detail="a <b>unicorn</b>") if len(teacher.calls) == 2 else None
    run(concurrency=1)
    printed = cli("verify", out, "--endpoint", judge.url).stdout
    assert "unit Detail 12 8.3% (1.5% to 35.4%) 0.83" in " ".join(printed.split())
    browser.open(out / "report.html")
    assert not browser.errors() and "a <b>unicorn</b>" in browser.each(".weakest > div")[0]
    assert browser.each(".weakest > div:first-child img", "e.naturalWidth") == [64]
    assert browser.each("#support table:first-child .rate", "e.title")[:5] == ["0 of 12"] * 3 + ["1 of 12", "0 of 12"]
    assert "a file of claims" in cli("verify", out, "--scores", "x.jsonl", status=2).stderr
    assert "does not exist" in cli("verify", out, "--partition", "2/2", status=2).stderr
