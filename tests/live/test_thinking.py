"""A real vLLM with a reasoning parser."""

import os
import re

import pytest
from samples import records, text_rows, write_lines
from servers import executable, make_thinker

import distill
from distill.evidence.grammar import grammar
from distill.evidence.schema import load_schema

pytestmark = pytest.mark.live
BUDGET = 16


@pytest.fixture(scope="module")
def replies(tmp_path_factory):
    """Of a run in which no evidence is short enough, so that each input takes every rung."""
    folder = tmp_path_factory.mktemp("thinking")
    teacher = {"ask": "all", "thinking": "opened_by_template", "sampling": {"thinking_budget_tokens": BUDGET}}
    teacher["sampling"] |= {"max_tokens": 200, "temperature": 0.7}
    if url := os.environ.get("THINKING_ENDPOINT"):
        where = {"endpoints": [url], "teacher": teacher}
    else:
        where = {"serve": True, "vllm": executable(), "teacher": make_thinker(folder / "thinker") | teacher}
    where["faults"] = {"control_inputs": 0}  # this model talks nonsense on purpose
    source = write_lines(folder / "pairs.jsonl", text_rows(4))
    distill.run(
        distill.Config.load(source=source, out=folder / "run", schema="k1", checks={"max_unit_words": 1}, **where)
    )
    return [record for record in records(folder / "run") if record["type"] == "reply"]


def test_the_thinking_is_stored_apart_from_the_answer(replies):
    both = [each["reply"] for each in replies if each["reply"]["thinking"].strip() and each["reply"]["answer"].strip()]
    assert any(reply["thinking"].strip() not in reply["answer"] for reply in both)
    # The server's parser took the first closing tag, so none was left for the client to split at.
    assert not any("</think>" in reply["thinking"] for reply in both)


def test_the_budget_ends_the_thinking(replies):
    spent = [(each["reply"]["thinking_tokens"], each["sent"]["thinking_token_budget"]) for each in replies]
    assert {budget for _, budget in spent} == {BUDGET, BUDGET // 4}
    assert all(tokens <= budget + 1 for tokens, budget in spent)
    assert any(each["reply"]["completion_tokens"] > BUDGET + 2 and each["reply"]["answer"] for each in replies)


def test_the_grammar_holds_after_the_thinking(replies):
    held = [each["reply"] for each in replies if each["rung"] == 2 and each["reply"]["thinking"].strip()]
    finished = [reply for reply in held if reply["finish_reason"] == "stop" and reply["answer"]]
    assert finished
    assert all(re.fullmatch(grammar(load_schema("k1"), None), reply["answer"]) for reply in finished)
