"""`preview --budgets`."""

from collections import Counter

from standins.server import completion, evidence_for


def thinks_to_its_budget(call):
    """With under 300 tokens of thinking, it invents something."""
    budget = call.body["thinking_token_budget"]
    content = evidence_for(call, **({"detail": "a unicorn"} if budget < 300 else {}))
    return completion(content, reasoning="Let me see.", thinking_tokens=budget)


def test_one_sample_is_asked_under_each_budget_and_a_run_reuses_the_chosen_one(cli, run, teacher, judge, source, out):
    teacher.script, teacher.delay_s = thinks_to_its_budget, 0.01
    command = "preview", source, "--out", out, "--endpoint", teacher.url, "--limit", 4, "--budgets", "4096,256"
    done = cli(*command, "--judge-endpoint", judge.url)
    assert Counter(call.body["thinking_token_budget"] for call in teacher.calls) == {256: 8, 4096: 8}
    assert len({(call.text, call.image) for call in teacher.calls}) == 8 and "no effect" not in done.stderr
    lines = [" ".join(line.split()) for line in done.stdout.split("\n")]
    assert {"thinking budget 256 4,096", "mean support 0.10 0.90", "tokens per usable target 60 60"} <= set(lines)
    assert "–" not in done.stdout and (out / "report-budget256.html").is_file()
    assert cli(*command, "--judge-endpoint", judge.url).stdout == done.stdout and len(teacher.calls) == 16
    assert run(thinking_budget=256)["pairs"]["written"] == 6 and len(teacher.calls) == 20


def test_a_budget_that_has_no_effect_is_named(cli, teacher, source):
    command = source, "--out", "p", "--endpoint", teacher.url
    assert "no effect" in cli("preview", *command, "--limit", 1, "--budgets", 64).stderr
    assert "thinking_budget" in cli("preview", *command, "--budgets", "0,64", status=2).stderr
    assert "--thinking-budget N" in cli("run", *command, "--budgets", 64, status=2).stderr
