import json

import numpy as np
import pytest
import torch
from PIL import Image
from samples import ROOT, TOKENS, picture
from transformers import AutoModelForImageTextToText

import distill
from distill.student import Collator, Embedder
from distill.student.training.loss import teacher_forced
from student.pairs import TEXTS, inputs_of, rows_of
from student.tiny import END, FAMILIES, make_tokenizer, save_model


def close(a, b):
    return np.allclose(a, b, atol=2e-5)


def load(folder):
    return Embedder.from_pretrained(folder, device="cpu")


@torch.no_grad()
def forced(embedder, collator, rows):
    return teacher_forced(embedder.model, collator(rows))[0].numpy()


@pytest.mark.parametrize("family", FAMILIES)
def test_generation_gives_the_teacher_forced_embedding_of_the_same_text(built, home, student, family):
    embedder, rows = load(student(family)), rows_of(built)
    inputs = inputs_of(rows, home)
    made = list(embedder.generate(inputs))
    assert [each.text for each in made] == [row[f"{role}_target"] for role in ("qry", "pos") for row in rows]
    assert all(each.well_formed and not each.missing and each.finish_reason == "stop" for each in made)
    vectors = embedder.encode(inputs)
    assert vectors.shape == (24, 32) and vectors.dtype == np.float32 and close(np.linalg.norm(vectors, axis=1), 1)
    assert close(vectors, forced(embedder, Collator(built, student(family)), rows))
    assert not any(close(vectors[a], vectors[b]) for a, b in ((0, 1), (12, 14)))  # the text is the same, the input not


@pytest.mark.parametrize("family", FAMILIES)
def test_padding_and_batch_company_change_no_embedding(built, home, student, family):
    embedder, rows = load(student(family)), [rows_of(built)[number] for number in (0, 3, 8, 11)]
    inputs = inputs_of(rows, home)
    alone = embedder.encode(inputs, batch_size=1)
    assert close(embedder.encode(inputs, batch_size=8), alone)
    assert close(embedder.encode(inputs[::-1], batch_size=3)[::-1], alone)
    for side in ("left", "right"):
        collator = Collator(built, student(family), padding_side=side)
        assert close(forced(embedder, collator, rows), alone)
        assert close(forced(embedder, collator, rows[2:3]), alone[[2, 6]])


def test_a_token_written_last_has_its_own_state_and_stands_in_for_missing_ones(built, student):
    embedder, row = load(student()), rows_of(built)[0]
    (whole,) = embedder.generate([row["qry_text"]])
    for last in (2, 4):
        (cut,) = embedder.generate([row["qry_text"]], max_new_tokens=row["qry_readout_positions"][last] + 1)
        assert cut.text.endswith(TOKENS[last]) and cut.finish_reason == "length"
        assert (cut.missing, cut.well_formed) == (TOKENS[last + 1 :], last == 4)
        assert all(close(cut.states[token], whole.states[TOKENS[min(n, last)]]) for n, token in enumerate(TOKENS))


def test_where_the_student_ends_too_soon_the_fallback_is_the_state_of_its_eos(built, home, student):
    embedder, collator, row = load(student()), Collator(built, student()), rows_of(built)[0]
    tokenizer, head = collator.processor.tokenizer, embedder.model.get_output_embeddings().weight.data
    swapped = [tokenizer.convert_tokens_to_ids("<SUM>"), tokenizer.eos_token_id]
    head[swapped] = head[swapped[::-1]]  # so it ends where it would write its last token
    inputs = inputs_of([row], home)
    assert [(each.missing, each.finish_reason) for each in embedder.generate(inputs)] == [(("<SUM>",), "stop")] * 2
    row |= {f"{role}_target_ids": row[f"{role}_target_ids"][:-1] for role in ("qry", "pos")}
    assert close(embedder.encode(inputs), forced(embedder, collator, [row]))


def test_any_tokens_can_be_read(built, home, student):
    embedder, rows = load(student()), rows_of(built, "semantic-trailing")[:2]
    trailing = forced(embedder, Collator(built / "shards/semantic-trailing", student()), rows)
    assert close(embedder.encode(inputs_of(rows, home), readouts=["sum"]), trailing)


def test_an_input_comes_in_many_forms_and_a_wrong_one_is_named(home, student):
    embedder, path = load(student()), home / "0.jpg"
    forms = [Image.open(path), {"image": str(path)}, {"image": path.read_bytes(), "text": "<|image_1|>\n"}]
    first, *others = embedder.encode(iter(forms))
    assert all(close(first, other) for other in others) and embedder.encode([]).shape == (0, 32)
    for wrong, message in [
        ("one text", "a list of inputs"),
        (["fine", ""], "Input 1 is empty"),
        ([{"picture": path}], "Input 0 is not a text"),
        ([{"image": np.zeros((9, 9))}], "Input 0 needs"),
        ([{"image": b"words"}], "image of input 0: not a"),
        ([{"image": home / "gone.jpg"}], "gone.jpg: No such file"),
    ]:
        with pytest.raises(distill.UsageError, match=message):
            embedder.encode(wrong)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_student_of_each_format_opens_and_gives_the_vectors_that_it_gave(version):
    folder = ROOT / f"tests/data/student-v{version}"
    inputs = ["a red kettle", {"image": picture("a"), "text": "a cup"}]
    vectors = Embedder.from_pretrained(folder, device="cpu").encode(inputs, max_new_tokens=6)
    assert np.allclose(vectors, json.loads((folder / "vectors.json").read_text()), atol=1e-3)


def test_a_sequence_that_ends_gives_its_place_to_the_next_and_no_token_is_padding(built, home, student):
    embedder, rows, passes = load(student()), rows_of(built), []
    embedder.model.get_decoder().layers[0].register_forward_pre_hook(
        lambda _, given: passes.append(given[0].shape[:2].numel())
    )
    batch = Collator(built, student())(rows)
    forced(embedder, lambda _: batch, rows)
    assert passes == [batch["attention_mask"].sum()] != [batch["attention_mask"].numel()]
    passes.clear()
    queries, candidates = np.array_split(inputs_of(rows, home), 2)
    embedder.encode([each for pair in zip(queries, candidates, strict=True) for each in pair], batch_size=4)
    steps = (batch["labels"] != -100).sum(dim=1) + 1
    assert sum(passes) == batch["attention_mask"].sum() and len(passes) <= steps.sum() / 4 + steps.max()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_student_writes_what_transformers_own_generation_writes(call, built, base, home, tmp_path, family):
    """With heads that share their keys, as real ones do, and random weights, which also write images' placeholders."""
    model = save_model(tmp_path / "base", family, make_tokenizer(TEXTS), width=64, shared=2)
    call("train", built, "--model", model, "--out", tmp_path / "student", "--max-steps", 0)
    embedder, collator = load(tmp_path / "student"), Collator(built, tmp_path / "student")
    head = embedder.model.get_output_embeddings()
    head.weight = torch.nn.Parameter(torch.randn_like(head.weight))
    head.weight.data[[collator.processor.image_token_id, embedder.tokenizer.eos_token_id]] *= 3
    stock = AutoModelForImageTextToText.from_pretrained(tmp_path / "student")
    stock.set_output_embeddings(head)
    for layer in (layer for each in (stock, embedder.model) for layer in each.get_decoder().layers):
        layer.self_attn.o_proj.weight.data *= 30  # or the last token alone would choose the next
        layer.self_attn.q_proj.weight.data *= 30
    rows, expected = rows_of(built)[5:], []
    for side, row in ((side, row) for side in (0, 1) for row in rows):
        batch = collator([row])
        size = int((batch.pop("labels")[side] != -100).int().argmax())
        given = {name: batch.pop(name)[[side], :size] for name in ("input_ids", "mm_token_type_ids") if name in batch}
        given |= {name: each for name, each in batch.items() if ("pixel" in name or "grid" in name) and side}
        ids = stock.generate(**given, do_sample=False, repetition_penalty=1.0, max_new_tokens=70)[0, size:]
        expected.append(embedder.tokenizer.decode(ids).removesuffix(END))
    assert [each.text for each in embedder.generate(inputs_of(rows, home), batch_size=3, max_new_tokens=70)] == expected
    assert len(set(expected)) > 2
