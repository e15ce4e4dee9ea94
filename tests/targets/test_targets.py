import math
from collections import Counter
from functools import cache
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import LABELS, TOKENS, UNITS
from tokenizers import Tokenizer

from distill.evidence.schema import Schema, Unit, load_schema
from distill.evidence.text import plain
from distill.targets.organization import mixed, semantic
from distill.targets.readout import span
from distill.targets.tokenizer import StudentTokenizer
from distill.targets.variants import READOUTS, targets
from distill.validation.uniformity import uniformity_p

NAMES = st.lists(st.text("abcdefgßé字", min_size=1, max_size=6), min_size=1, max_size=9, unique_by=str.casefold)
TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\ufffd"), max_size=30).map(plain)


def extended(folder, tokens):
    backend = Tokenizer.from_file(f"{folder}/tokenizer.json")
    backend.add_tokens(list(tokens))
    return backend, StudentTokenizer(backend.to_str(), tokens)


@given(names=NAMES, data=st.data(), seed=st.integers())
def test_every_variant_meets_its_definition(tokenizer, names, data, seed):
    units = [Unit(label=name, token=f"<{name}!>", description="anything") for name in names]
    schema, k = Schema(name="drawn", units=units), len(names)
    backend, student = extended(tokenizer, schema.tokens)
    spans = [span(label, data.draw(TEXT)) for label in schema.labels]
    for order in (semantic(k), mixed(k, seed, "input")):
        ordered = [spans[index] for index in order]
        assert sorted(ordered) == sorted(spans)
        made = {name: column[0] for name, column in targets([ordered], READOUTS, schema, student).items()}
        for readout, (text, ids, positions) in made.items():
            assert [each for each in ids if each in student.token_ids] == student.token_ids
            assert [text.count(token) for token in schema.tokens] == [1] * k
            assert sorted(schema.tokens, key=text.index) == list(schema.tokens)
            assert [ids[at] for at in positions] == student.token_ids[-1 if readout == "trailing" else 0 :]
            assert "\ufffd" not in text
            for token in schema.tokens:
                text = text.replace(token if readout == "distributed" else f" {token}", "")
            assert text.split("\n") == ordered
        assert made["trailing"][:2] == made["boundary"][:2]
        assert made["boundary"].ids == backend.encode(made["boundary"].text).ids

        text, ids, positions = made["distributed"]
        before = backend.encode("\n".join(ordered)).ids
        assert [each for each in ids if each not in student.token_ids] == before
        cuts = [math.floor(number * len(before) / k) for number in range(1, k + 1)]
        assert [at - inserted for inserted, at in enumerate(positions)] == cuts
        for number, (token, cut) in enumerate(zip(schema.tokens, cuts, strict=True)):
            # A character that the cut falls inside decodes to one U+FFFD, and stands whole before the token.
            characters = len(backend.decode(before[:cut], skip_special_tokens=False))
            assert text.index(token) - sum(map(len, schema.tokens[:number])) == characters


def test_the_texts_are_the_authors_format():
    spans = list(map(span, LABELS, (*UNITS[:3], "", UNITS[4])))
    ordered = [spans[index] for index in (3, 4, 0, 1, 2)]
    assert targets([ordered], ["boundary"], load_schema("k5"), None)["boundary"][0].text == (
        "[Detail] [] <ENT>\n"
        "[Summary] A red kettle on a hob <ATT>\n"
        "[Entity] red kettle with a worn handle, iron hob <REL>\n"
        "[Attribute] kitchen, soft daylight <DET>\n"
        "[Relation] kettle stands on the front burner <SUM>"
    )


def test_trailing_can_leave_out_the_tokens_that_it_does_not_read(tokenizer):
    _, student = extended(tokenizer, TOKENS)
    spans = list(map(span, LABELS, UNITS))
    text, ids, positions = targets([spans], ["trailing"], load_schema("k5"), student, False)["trailing"][0]
    assert (text, positions) == ("\n".join(spans) + " <SUM>", [len(ids) - 1])


def test_a_permutation_is_the_documented_sort():
    by_hash = sorted(range(5), key=lambda index: sha256(b"7:abc:%d" % index).hexdigest())
    assert list(mixed(5, 7, "abc")) == by_hash


@cache
def draws(k, allow_identity):
    return Counter(mixed(k, 0, f"{n:032x}", allow_identity) for n in range(24_000))


@pytest.mark.parametrize(("k", "allow_identity", "critical"), [(5, True, 172.4), (3, True, 20.5), (3, False, 18.5)])
def test_permutations_are_uniform(k, allow_identity, critical):
    """Against the tabulated chi-squared value for p = 0.001."""
    counts, possible = draws(k, allow_identity), math.factorial(k) - (not allow_identity)
    assert (len(counts), semantic(k) in counts) == (possible, allow_identity)
    assert sum((count - 24_000 / possible) ** 2 / (24_000 / possible) for count in counts.values()) < critical


def test_the_audits_test_tells_uniform_from_biased():
    fair = draws(5, True)
    assert uniformity_p(fair, 5, True) > 0.001
    assert uniformity_p({order: count for order, count in fair.items() if order != semantic(5)}, 5, True) < 1e-6
    assert uniformity_p({semantic(5): 40}, 5, True) < 1e-6
    assert uniformity_p({semantic(5): 4}, 5, True) is None
    assert uniformity_p({(0, 1): 60, (1, 0): 40}, 2, True) == pytest.approx(0.0455, abs=0.004)
