"""Tokenizing word by word gives the very ids and cuts that the tokenizer itself does."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import TOKENS
from tokenizers import Regex, Tokenizer, models, normalizers, trainers
from tokenizers import pre_tokenizers as cut

from distill.targets.tokenizer import StudentTokenizer
from distill.targets.word_cache import cuts_before_spaces

QWEN = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
PIECES = [
    "red",
    "it's",
    "12",
    "[",
    "] ",
    ".",
    ".\n",
    " ",
    " ",
    " ",
    "  ",
    "\n",
    "\t",
    "é",
    "\u0301",
    "字",
    "\xa0",
    *TOKENS[:2],
]
CUTTERS = {
    "gpt2": cut.ByteLevel(add_prefix_space=False),
    "smolvlm": cut.Sequence([cut.Digits(individual_digits=True), cut.ByteLevel(add_prefix_space=False)]),
    "qwen": cut.Sequence([cut.Split(Regex(QWEN), "isolated"), cut.ByteLevel(add_prefix_space=False, use_regex=False)]),
    "prefix space": cut.ByteLevel(add_prefix_space=True),
    "no cuts": cut.ByteLevel(add_prefix_space=False, use_regex=False),
}


@pytest.fixture(scope="module", params=CUTTERS)
def backend(request):
    """It has learnt to merge across everything that its cutter leaves together."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.normalizer = CUTTERS[request.param], normalizers.NFC()
    trainer = trainers.BpeTrainer(vocab_size=900, initial_alphabet=cut.ByteLevel.alphabet(), show_progress=False)
    backend.train_from_iterator((a + b + c for a in PIECES for b in PIECES for c in PIECES), trainer)
    backend.add_tokens(list(TOKENS))
    assert cuts_before_spaces(json.loads(backend.to_str())) == (request.param in ("gpt2", "smolvlm", "qwen"))
    return backend, StudentTokenizer(backend.to_str(), TOKENS)


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), max_size=4))
def test_ids_and_their_ends_are_the_tokenizers_own(backend, texts):
    own, ours = backend
    expected = own.encode_batch(texts, add_special_tokens=False)
    assert ours.ids(texts) == [encoding.ids for encoding in expected]
    for (ids, end_of), encoding in zip(ours.with_ends(texts), expected, strict=True):
        assert ids == encoding.ids and list(map(end_of, range(len(ids)))) == [end for _, end in encoding.offsets]
