"""The alarm that needs no judge."""

import random

import pytest
from samples import caption_rows, row, snapshot, target, write_lines
from standins.server import WORDS, evidence_for

ALARM = "does not seem to depend on its input"
THINGS = "otter falcon badger walrus heron lizard donkey beaver parrot rabbit spider turtle".split()


@pytest.fixture
def captions(tmp_path):
    rows = [
        row(f"{thing} resting near {word} water", "", f"some {thing}, {word} river")
        for thing, word in zip(THINGS, WORDS, strict=False)
    ]
    return write_lines(tmp_path / "captions.jsonl", rows)


def test_one_answer_for_all_inputs_sets_it_off(run, cli, teacher, source, out, caplog):
    teacher.script = lambda call: target(entity="kettle", relation="on a hob", detail="a dent")  # too short for twins
    run()
    assert ALARM in caplog.text and "6 of 6 sampled targets for inputs of kind image are near-copies" in caplog.text
    assert ALARM in (out / "report.html").read_text()
    assert ALARM in cli("preview", source, "--out", "preview", "--endpoint", teacher.url).stderr


def test_varied_evidence_about_other_things_sets_it_off(run, teacher, captions, caplog):
    def unrelated(call):
        words = random.Random(call.key).sample("anvil banjo candle drum easel flute gong harp igloo jug".split(), 3)
        return target(entity=words[0], attribute="indoors", relation="lies flat", detail=words[1], summary=words[2])

    teacher.script = unrelated
    run(source=captions)
    assert ALARM in caplog.text


def test_a_retrieval_proxy_at_chance_sets_it_off(run, tmp_path, caplog):
    run(source=snapshot(tmp_path / "many", {"A": caption_rows(30, "A")}))
    assert "the retrieval proxy is at chance" in caplog.text


def test_evidence_that_follows_its_input_does_not(run, teacher, captions, caplog):
    def faithful(call):
        thing = next(thing for thing in THINGS if thing in call.text)
        return evidence_for(call, entity=thing, relation=f"the {thing} rests", summary=f"One {thing} by the water")

    teacher.script = faithful
    assert run(source=captions)["pairs"]["written"] == 12
    assert ALARM not in caplog.text
