"""The parts of the embedded judge that need no model. Its scores are tested in `live/test_judge.py`."""

import pytest

from distill.core.kinds import RETRIEVAL_KINDS
from distill.judge.calibration import calibrated
from distill.judge.embedded.changes import read_change
from distill.judge.embedded.judge import DEFAULT_MODEL, embedded_record
from distill.judge.embedded.splitting import parts, phrases


def test_the_default_judge_alone_comes_calibrated_for_every_kind():
    assert calibrated(embedded_record(DEFAULT_MODEL), None).scales.keys() == set(RETRIEVAL_KINDS)
    assert not calibrated(embedded_record("HuggingFaceTB/SmolVLM-256M-Instruct"), None).scales


@pytest.mark.parametrize(
    ("claim", "expected"),
    [
        ("Coffee, spoon, and saucer.", ["Coffee", "spoon", "saucer."]),
        ("Mr. Lee runs. He is tall.", ["Mr. Lee runs", "He is tall."]),
        ('text "Eat, Drink", 1,200 seats', ['text "Eat, Drink"', "1,200 seats"]),
        ("...", ["..."]),
    ],
)
def test_a_claim_parts_at_sentences_and_list_items(claim, expected):
    assert parts(claim) == expected


def test_phrases_that_say_nothing_are_left_out():
    assert phrases("A dog on a red sofa with a ball in the background") == ["A dog", "a red sofa", "a ball"]


@pytest.mark.parametrize(
    ("text", "removed", "kept"),
    [
        ("Remove the red car and add a bus.", ["red car"], "bus"),
        ("Replace the dog with a cat", ["dog"], "cat"),
        ("shows a lake instead of the mountains, no people", ["mountains", "people"], "lake"),
        ("Remove one dog", [], "dog"),
        ("Change the colour of the bus to blue", [], "bus"),
        ("Change the dress to blue", [], "dress"),
        ("Change the shirt to a red one", [], "shirt"),
        ("Replace the cat with a black cat", [], "the cat"),
        ("change the tram to a bus", ["tram"], "bus"),
        ("Turn the head slightly", [], "head"),
    ],
)
def test_a_request_does_not_vouch_for_what_it_removes(text, removed, kept):
    change = read_change(text)
    assert change.removed == removed and kept in change.wanted
    assert not any(thing in change.wanted for thing in removed)
