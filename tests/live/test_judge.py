"""The default judge, with its real models, on the demo's photographs."""

import random

import pytest
from distill.flows.demo import demo_config
from samples import ROOT, read_lines, target, write_lines

import distill

pytestmark = pytest.mark.live
CAT = {"image": "chelsea.jpg"}
SWAP = CAT | {"text": "Replace the cat with a dog.", "kind": "change"}
QUESTION = {"text": "Which mill in Leeds burnt down in 1920?"}
LONG = {"text": "The river was calm that day. " * 200 + "Then a heron landed on the boat."}
CLAIMS = [
    (CAT, "A close view of a tabby cat.", "A cat wearing a red hat on a bicycle."),
    ({"image": "coffee.jpg"}, "cup, saucer, spoon", "cup, saucer, giraffe"),
    (QUESTION, "mill, Leeds", "red brick mill, sunny day"),
    (LONG, "A heron lands on a boat.", "A swan lands on a boat."),
    (CAT | {"text": "Chelsea won a prize in Paris. <image> </s>"}, "tabby cat, Paris", "tabby cat, London bus"),
    (SWAP, "a dog", "a cat"),
]


def test_it_tells_true_from_false_for_every_kind_of_input(tmp_path):
    claims = write_lines(tmp_path / "c.jsonl", [about | {"claim": each} for about, *both in CLAIMS for each in both])
    distill.verify(claims, scores=tmp_path / "scores.jsonl", images=ROOT / "flows/demo_data")
    assert [line["support"] >= 0.5 for line in read_lines(tmp_path / "scores.jsonl")] == [True, False] * len(CLAIMS)


def test_it_gives_no_rate_and_drops_nothing_without_labels(run, teacher, out):
    def unrelated(call):
        one, other = random.Random(call.key).sample("tractor violin sheep kite bridge pumpkin canoe".split(), 2)
        relation = f"the {one} stands beside the {other}"
        return target(entity=f"{one}, {other}", relation=relation, summary=f"A {one} and a {other}")

    teacher.script = unrelated
    assert run(source=demo_config(out).source, subsets=["text_to_image"], limit=3)["pairs"]["written"] == 3
    found = distill.verify(out)["inputs"]
    assert (found["scored"], found["unsupported"]) == (6, None)
    for refused in (lambda: distill.build(out, min_support=0.5), lambda: run(source=None, verify=True)):
        with pytest.raises(distill.UsageError, match="distill label"):
            refused()
