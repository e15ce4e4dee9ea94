import math

import numpy as np
import pytest
from samples import LABELS, TOKENS, target

from distill import UsageError
from distill.metrics.estimates import bootstrap
from distill.metrics.recall import ranks
from distill.sources.retrieval_tasks import Item, Task
from distill.student.evaluation.scoring import interaction, order_variety
from distill.student.study import compare
from distill.targets.variants import VARIANTS

PAPER = dict(zip(VARIANTS, (73.74, 74.85, 76.94, 73.60, 74.20, 74.55), strict=True))


def hits(queries, candidates, positives, pools):
    return ranks(queries, candidates, [[each] for each in positives], pools) == 1


def test_the_papers_six_figures_give_its_interaction():
    assert interaction(PAPER) == pytest.approx(1.74)
    cells = {name: np.array([1.0 * (np.arange(10_000) < round(100 * value))]) for name, value in PAPER.items()}
    found = compare([cells])
    assert {name: 100 * cell["recall_at_1"] for name, cell in found["cells"].items()} == pytest.approx(PAPER)
    assert found["interaction"]["value"] == pytest.approx(0.0174) and found["interaction"]["seed_sd"] is None


def test_a_query_is_ranked_within_its_own_pool_and_a_tie_is_a_miss():
    candidates = np.array([[1, 0], [0.8, 0.6], [0, 1], [0, 1]], np.float32)
    queries = np.array([[1, 0], [1, 0], [0, 1]], np.float32)
    assert hits(queries, candidates, [0, 1, 2], None).tolist() == [True, False, False]
    pools = list(map(np.array, ([0, 1], [3, 1, 2], [2, 0], [0, 1])))
    assert hits(queries, candidates, [0, 1, 2], pools).tolist() == [True, True, True]
    with pytest.raises(UsageError, match="not finite"):
        hits(queries * np.nan, candidates, [0, 1, 2], None)


def test_constant_embeddings_score_nothing_and_perfect_ones_all():
    vectors = np.random.default_rng(0).normal(size=(601, 333)).astype(np.float32)
    assert not hits(vectors, vectors[[0] * 601], range(601), None).any()
    assert hits(vectors, vectors[::-1], range(600, -1, -1), None).all()


def test_the_bootstrap_weighs_tasks_alike_and_is_as_wide_as_theory_says():
    low, high = bootstrap([1.0 * (np.arange(400) < 200), 1.0 * (np.arange(1600) < 320)])
    assert bootstrap([np.zeros(9), np.ones(9)]) is None
    assert (low + high) / 2 == pytest.approx((0.5 + 0.2) / 2, abs=0.002)
    assert (high - low) / 2 == pytest.approx(1.96 * math.sqrt(0.25 / 400 + 0.16 / 1600) / 2, rel=0.05)


def test_the_interval_is_paired_and_the_seeds_have_their_own_spread():
    """All cells agree on 480 hard queries. Semantic-Boundary wins the other 20 under one seed, and 10 under another."""
    shared = np.r_[np.zeros(20), np.arange(480) % 2]
    cells = {name: np.array([shared, shared]) for name in VARIANTS}
    cells["semantic-boundary"] += [np.arange(500) < won for won in (20, 10)]
    found = compare([cells])
    effect, (low, high) = found["interaction"], found["cells"]["mixed-boundary"]["interval"]
    assert [effect["value"], *effect["by_seed"], effect["seed_sd"]] == pytest.approx([0.03, 0.04, 0.02, 0.02 / 2**0.5])
    assert 0.015 < effect["interval"][0] < 0.03 < effect["interval"][1] < 0.046 and high - low > 0.08


def test_orders_are_counted_where_each_label_stands_once():
    turned = "\n".join(reversed(target().split("\n")))
    split = target().replace("[Detail]", "[De<REL>tail]")
    texts = [target(), split, turned, target().replace("[Entity]", "[Detail]"), "", turned]
    assert order_variety(texts, LABELS, TOKENS) == {"texts": 4, "distinct": 2, "entropy_bits": 1.0}
    assert order_variety([""], LABELS, TOKENS)["entropy_bits"] is None


def test_any_positive_of_a_query_is_a_right_answer():
    photo, other = Item("", "a.jpg"), Item("", "b.jpg")
    task = Task("captions", [photo, photo, other], [Item(text, None) for text in "xyz"], None, [0, 1, 2])
    assert task.also_right() == [[1], [0], []] and task.chance() == pytest.approx(5 / 9)
    queries, candidates = np.array([[1.0, 0], [1, 0], [1, 0]]), np.array([[0, 1.0], [1, 0], [0.6, 0.8]])
    assert ranks(queries, candidates, task.right()).tolist() == [1, 1, 2]
