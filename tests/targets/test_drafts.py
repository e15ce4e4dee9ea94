"""Drafts of the answer that have no label: in prose, in quotation marks, and in lists."""

import pytest
from samples import LABELS, TOKENS, shard_rows
from standins.server import completion

import distill
from distill.targets.drafts import overlap
from distill.targets.thought import ThoughtCleaner

UNITS = (
    "brown goat with curved horns, wooden fence",
    "farmyard, overcast sky",
    "goat leans over the fence towards the camera",
    "brass bell on a blue collar",
    "A brown goat with a bell leans over a wooden fence in a farmyard",
)
clean = ThoughtCleaner(LABELS, TOKENS).clean
KEPT = [
    "Got it, let's look at the picture first. The animal could be a sheep, but those horns say goat.",
    "The light is flat, so there is no sun. Is the collar worth a mention? It's what sets this one apart.",
    'The user said "keep it short", and the fence matters less than the animal.',
    "A bell is common on farms, e.g. in the Alps.",
]


@pytest.mark.parametrize("thinking", KEPT)
def test_thinking_that_only_shares_words_with_the_answer_stays(thinking):
    assert clean(thinking, UNITS) == thinking


@pytest.mark.parametrize(
    ("thinking", "thought"),
    [
        (f"It is a goat. So: {UNITS[4]}. That is short enough.", "It is a goat. That is short enough."),
        (f'Maybe "{UNITS[4]}." That works.', "That works."),
        ("Try “A brown goat wearing a bell leaning over a fence in a farmyard”. Too long?", "Too long?"),
        (
            f"I could write '{UNITS[3]}', although the strap is hard to see.",
            "I could write … , although the strap is hard to see.",
        ),
        ("Things:\n- brown goat with curved horns\n- wooden fence\nNothing else.", "Things:\nNothing else."),
        ("Count: brass (1) bell (2) on (3) a (4) blue (5) collar (6). Fine.", "Fine."),
        ("The scene is farmyard, overcast sky. Good.", "Good."),
        (
            "The goat leans over the fence towards the camera, which suggests that someone is offering food.",
            "… , which suggests that someone is offering food.",
        ),
    ],
)
def test_a_draft_goes_and_the_thinking_around_it_stays(thinking, thought):
    assert clean(thinking, UNITS) == thought.replace(" ,", ",")


def test_in_a_language_without_spaces_too():
    assert (
        clean("先看图片。可以写“一只棕色山羊靠在木栅栏上”。这样够短。", ["一只棕色山羊靠在木栅栏上"])
        == "先看图片。 这样够短。"
    )


def test_overlap_is_the_share_of_the_evidences_runs():
    assert overlap("so, a b c d e!", ["a b c d e", "v w x y z", "short"]) == 0.5 and overlap("a", ["a b"]) is None


def test_the_shards_are_free_of_drafts_and_validate_says_what_is_left(cli, run, teacher, out):
    answer = "\n".join(f"[{label}] {unit} {token}" for label, unit, token in zip(LABELS, UNITS, TOKENS, strict=True))
    drafts = " ".join(f'Next, "{unit}". Again: {unit}.' for unit in UNITS)
    teacher.script = lambda call: completion(answer, reasoning=f"{KEPT[0]} {drafts} It has a bell on a string.")
    run(limit=1, build={"variants": ["cot-trailing", "semantic-boundary"]})
    assert shard_rows(out, "cot-trailing")[0]["pos_target"] == f"{KEPT[0]} It has a bell on a string. <SUM>"
    assert distill.validate(out)["audit"]["thought_overlap"] == 0
    teacher.script = lambda call: completion(answer, reasoning="Is the goat with a bell old?")  # 1 of the 23 runs
    run(limit=2, faults={"control_inputs": 0})
    assert "the chains of thought hold 2.2% of" in cli("validate", out).stdout
