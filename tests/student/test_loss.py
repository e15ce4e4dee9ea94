import math
import sys

import pytest
import torch
from transformers import AutoModelForImageTextToText

from distill.student import Collator
from distill.student.training.loss import Pool, contrastive, teacher_forced
from student import gradient
from student.pairs import launched, rows_of
from student.tiny import FAMILIES


def test_the_contrastive_loss_of_an_example_worked_by_hand():
    # At temperature 1/2 the scores are [[2, 1.2], [0, 1.6]]. With two choices, each loss is log(1 + e^(wrong - right)).
    queries, candidates = torch.tensor([[1.0, 0], [0, 1]]), torch.tensor([[1.0, 0], [0.6, 0.8]])
    by_row, by_column = 0.371101 + 0.183901, 0.126928 + 0.513015
    assert contrastive(queries, candidates, 0.5).item() == pytest.approx((by_row + by_column) / 4, abs=1e-6)


@pytest.mark.parametrize(("family", "mask_equal"), list(zip(FAMILIES, (False, True, True), strict=True)))
def test_the_joint_loss_is_what_plain_python_makes_of_each_input_alone(built, base, family, mask_equal):
    collator, model = Collator(built, base(family)), AutoModelForImageTextToText.from_pretrained(base(family))
    collator.add_tokens_to(model)
    rows = rows_of(built)[5:9]
    rows.append(rows[0] | {name: value for name, value in rows[3].items() if name.startswith("pos")} | {"pos_id": "1"})
    vectors, surprises = ([], []), ([], [])
    for row in rows:
        batch = collator([row])
        inputs = {name: batch[name] for name in batch if name not in ("labels", "readout_positions", "input_keys")}
        with torch.no_grad():
            states, logits = model.model(**inputs).last_hidden_state, model(**inputs).logits
        for side, role in enumerate(("qry", "pos")):
            target = [*row[f"{role}_target_ids"], collator.processor.tokenizer.eos_token_id]
            start = int(batch["attention_mask"][side].sum()) - len(target)
            total = sum(states[side, start + at] for at in row[f"{role}_readout_positions"]).tolist()
            vectors[side].append([value / math.hypot(*total) for value in total])
            surprises[side].extend(
                -logits[side, start + n - 1].log_softmax(0)[id].item() for n, id in enumerate(target)
            )

    def odds(i, j):
        equal = i != j and any(rows[i][name] == rows[j][name] for name in ("qry_id", "pos_id"))
        cosine = sum(a * b for a, b in zip(vectors[0][i], vectors[1][j], strict=True))
        return 0 if equal and mask_equal else math.exp(cosine / 0.02)

    every = range(len(rows))
    to_candidates = sum(math.log(sum(odds(i, j) for j in every) / odds(i, i)) for i in every)
    to_queries = sum(math.log(sum(odds(i, j) for i in every) / odds(j, j)) for j in every)
    expected = {
        "contrastive": (to_candidates + to_queries) / 2 / len(rows),
        "qry_lm": sum(surprises[0]) / len(surprises[0]),
        "pos_lm": sum(surprises[1]) / len(surprises[1]),
    }
    terms = Pool([collator(rows)]).loss(model, 0, 0.02, mask_equal)
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(expected, rel=1e-4)


def test_a_mined_negative_is_one_more_wrong_answer_for_every_query_but_the_one_that_it_is_right_for(built, base):
    collator, model = Collator(built, base()), AutoModelForImageTextToText.from_pretrained(base())
    collator.add_tokens_to(model)
    rows = rows_of(built)
    pairs, mined = rows[:3], [rows[4], rows[0], None]
    terms = Pool([collator.batch(pairs, False, mined)], negatives=1).loss(model, 0, 0.5, False)
    plain = Pool([collator(pairs)]).loss(model, 0, 0.5, False)
    queries, candidates = teacher_forced(model, collator(rows[:5]))[0].chunk(2)
    odds = (queries @ candidates.T / 0.5).exp().tolist()
    ranked = [[0, 1, 2, 4], [0, 1, 2, 4, 0], [0, 1, 2, 4, 0]]
    to_candidates = sum(math.log(sum(odds[i][j] for j in ranked[i]) / odds[i][i]) for i in range(3))
    to_queries = sum(math.log(sum(odds[i][j] for i in range(3)) / odds[j][j]) for j in range(3))
    assert terms["contrastive"].item() == pytest.approx((to_candidates + to_queries) / 6, rel=1e-4)
    assert [terms[name].item() for name in ("qry_lm", "pos_lm")] == pytest.approx(
        [plain[name].item() for name in ("qry_lm", "pos_lm")], rel=1e-4
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_a_pool_in_small_batches_gives_the_gradient_of_one_batch(built, base, family):
    whole = gradient.gradients(built, base(family), 4)
    assert len(whole) == 3 and all(each.abs().max() > 0 for each in whole[0].values())
    torch.testing.assert_close(gradient.gradients(built, base(family), 1), whole, rtol=1e-3, atol=2e-4)


def test_both_passes_over_a_batch_drop_out_alike(built, base):
    collator, model = Collator(built, base()), AutoModelForImageTextToText.from_pretrained(base())
    collator.add_tokens_to(model)
    model.get_input_embeddings().register_forward_hook(lambda _, __, out: torch.nn.functional.dropout(out, 0.5))
    batches = [collator(rows_of(built)[start : start + 2]) for start in (0, 2)]
    first, second = (
        [pool.loss(model, number, 0.02, False)["contrastive"].item() for number in (0, 1)]
        for pool in (Pool(batches), Pool(batches))
    )
    assert first[0] == pytest.approx(first[1], rel=1e-5) and first[0] != pytest.approx(second[0], rel=1e-3)


def test_two_processes_give_the_gradient_of_one_with_the_whole_batch(mined, base, tmp_path):
    """In one of the pools, the processes' targets differ in length, and only one of them has an image."""
    launched(2, sys.executable, gradient.__file__, mined, base(), tmp_path / "of")
    alone = gradient.gradients(mined, base(), 4, negatives=2)
    assert alone[0]["contrastive"] > gradient.gradients(mined, base(), 4)[0]["contrastive"]
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(tmp_path / f"of{rank}"), [alone, alone], rtol=1e-3, atol=2e-4)
