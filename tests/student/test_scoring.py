import numpy as np
import pytest
import pytrec_eval
from samples import LABELS, TOKENS, target

from distill import UsageError
from distill.core.shares import wilson
from distill.metrics.estimates import Queries, estimate, linked
from distill.metrics.recall import measures, unit
from distill.student.evaluation.scoring import interaction, order_variety
from distill.student.study import compare
from distill.targets.variants import VARIANTS

PAPER = dict(zip(VARIANTS, (73.74, 74.85, 76.94, 73.60, 74.20, 74.55), strict=True))


def hits(queries, candidates, positives, pools):
    return measures(queries, candidates, [[each] for each in positives], pools)["recall_at_1"] == 1


def test_the_papers_six_figures_give_its_interaction():
    assert interaction(PAPER) == pytest.approx(1.74)
    cells = {name: np.array([1.0 * (np.arange(10_000) < round(100 * value))]) for name, value in PAPER.items()}
    found = compare(cells, Queries(range(10_000)))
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


@pytest.mark.parametrize(("most_right", "is_graded"), [(1, False), (8, False), (8, True)])
def test_recall_and_ndcg_are_those_of_trec_eval(most_right, is_graded):
    """With several right answers, trec_eval's name for our recall is `success`."""
    random = np.random.default_rng(most_right)
    queries, candidates = (unit(random.normal(size=(count, 8))) for count in (300, 40))
    pools = [random.permutation(40)[: random.integers(9, 41)] for _ in queries]
    right = [pool[: random.integers(1, most_right + 1)].tolist() for pool in pools]
    run = {str(n): {str(c): float(queries[n] @ candidates[c]) for c in pool} for n, pool in enumerate(pools)}
    gains = [random.integers(1, 4 if is_graded else 2, len(own)).tolist() for own in right]
    answers = {str(n): dict(zip(map(str, own), gains[n], strict=True)) for n, own in enumerate(right)}
    recall = "recall" if most_right == 1 else "success"
    theirs = pytrec_eval.RelevanceEvaluator(answers, {f"{recall}.1,5,10", "ndcg_cut.5"}).evaluate(run)
    names = {f"recall_at_{k}": f"{recall}_{k}" for k in (1, 5, 10)} | {"ndcg_at_5": "ndcg_cut_5"}
    for name, ours in measures(queries, candidates, right, pools, gains=gains if is_graded else None).items():
        assert 0 < ours.mean() < 1 and ours == pytest.approx([theirs[str(n)][names[name]] for n in range(300)])


def test_five_captions_of_an_image_that_fare_alike_are_worth_one_query():
    found = np.arange(100) < 40
    alone = estimate(found, Queries(range(100)))
    assert alone["interval"] == wilson(40, 100)
    assert estimate(found.repeat(5), Queries(np.arange(100).repeat(5))) == alone | {"queries": 500}
    assert len(set(groups := linked(["ab", "c", "", "", "de", "be"]))) == 4 and groups[0] == groups[4]


@pytest.mark.parametrize(
    ("images", "captions", "recall", "likeness"),
    [
        (100, 5, 0.5, 0.99),
        (100, 5, 0.9, 0.5),
        (30, 5, 0.3, 0.5),
        (200, 1, 0.6, 0.5),
        (100, None, 0.7, 0.6),
        (60, None, 0.97, 0.9),
    ],
)
def test_each_interval_covers_at_least_93_percent(images, captions, recall, likeness):
    """Images differ in how hard they are, and `likeness` is the correlation of two captions of one."""
    random, covered, widths = np.random.default_rng(0), [], []
    for _ in range(1000):
        groups = np.arange(images).repeat(captions or random.geometric(0.25, images))
        chances = random.beta(*np.array([recall, 1 - recall]) * (1 / likeness - 1), images)[groups]
        found = 1.0 * (random.random((3, len(groups))) < chances)  # by seed
        worse, worst = (found * (random.random(images) < kept)[groups] for kept in (0.9, 0.7))
        one, two_tasks = Queries(groups), Queries(groups, 1 * (groups < images // 4))
        cases = [
            (estimate(found[0], one), recall),
            (estimate(found[0] * random.uniform(0.4, 1, images)[groups], one), 0.7 * recall),  # like nDCG
            (estimate(found, two_tasks), recall),
            (estimate(found - worse, one, is_difference=True), 0.1 * recall),
            (estimate((found - worst) - (found - worse), two_tasks, is_difference=True), 0.2 * recall),
        ]
        covered.append([each["interval"][0] <= truth <= each["interval"][1] for each, truth in cases])
        widths.append([cases[0][0]["value"], np.ptp(cases[0][0]["interval"])])
    assert np.mean(covered, axis=0).min() >= 0.93
    values, widths = np.transpose(widths)
    assert widths.mean() < 1.5 * 2 * 1.96 * values.std()  # and not by being wide


def test_the_interval_is_paired_and_the_seeds_have_their_own_spread():
    """All cells agree on 480 hard queries. Semantic-Boundary wins the other 20 under one seed, and 10 under another."""
    shared = np.r_[np.zeros(20), np.arange(480) % 2]
    cells = {name: np.array([shared, shared]) for name in VARIANTS}
    cells["semantic-boundary"] += [np.arange(500) < won for won in (20, 10)]
    found = compare(cells, Queries(range(500)))
    effect, (low, high) = found["interaction"], found["cells"]["mixed-boundary"]["interval"]
    assert [effect["value"], *effect["by_seed"], effect["seed_sd"]] == pytest.approx([0.03, 0.04, 0.02, 0.02 / 2**0.5])
    assert 0.015 < effect["interval"][0] < 0.03 < effect["interval"][1] < 0.047 and high - low > 0.08


def test_orders_are_counted_where_each_label_stands_once():
    turned = "\n".join(reversed(target().split("\n")))
    split = target().replace("[Detail]", "[De<REL>tail]")
    texts = [target(), split, turned, target().replace("[Entity]", "[Detail]"), "", turned]
    assert order_variety(texts, LABELS, TOKENS) == {"texts": 4, "distinct": 2, "entropy_bits": 1.0}
    assert order_variety([""], LABELS, TOKENS)["entropy_bits"] is None
