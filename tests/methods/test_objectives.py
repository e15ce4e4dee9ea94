"""Each loss against a small example, worked out in plain Python."""

from math import acos, cos, exp, log, tanh

import pytest
import torch

from distill.methods.dalr import objective as dalr
from distill.methods.dasd import objective as dasd
from distill.methods.settings import DalrSettings
from distill.methods.training import weighted


def at(*angles):
    """Vectors of unequal lengths, at these angles."""
    return torch.tensor([[(n + 1) * cos(a), (n + 1) * cos(a - torch.pi / 2)] for n, a in enumerate(angles)]).double()


def softmax(row, temperature):
    return [exp(value / temperature) / sum(exp(each / temperature) for each in row) for value in row]


def hardened(first, second, margin):
    gaps = [[abs(a - b) for b in second] for a in first]
    return [
        [cos(gap - margin(i, j) if i != j and gap > margin(i, j) else gap) for j, gap in enumerate(row)]
        for i, row in enumerate(gaps)
    ]


def entropy(scores, temperature):
    return -sum(log(softmax(row, temperature)[i]) for i, row in enumerate(scores)) / len(scores)


def divergence(teacher, student):
    rows = [zip(softmax(q, 0.5), softmax(p, 0.0225), strict=True) for q, p in zip(teacher, student, strict=True)]
    return sum(q * log(q / p) for row in rows for q, p in row) / len(teacher)


Z, OTHER_Z, P, OTHER_P, V = (0, 0.5, 0.7), (0.1, 0.6, 0.9), (0.2, 0.6, 1.0), (0.3, 0.5, 1.2), (0.1, 0.7, 0.9)
IMAGES = [[1, 0.5, 0], [0.5, 1, 0.8], [0, 0.8, 1]]
RANKS, TEXTS = [[1, 0.2, 0.6], [0.2, 1, 0.4], [0.6, 0.4, 1]], [[1, 0.3, 0.1], [0.3, 1, 0.7], [0.1, 0.7, 1]]


def dalr_step(z, **settings):
    teachers = (torch.tensor(each).double() for each in (IMAGES, RANKS, TEXTS))
    projections = (at(*P), at(*OTHER_P)), at(*V), at(0, 1, 2), at(0.5, 1, 0.2)
    return dalr.Step(DalrSettings(**settings), dalr.hardened(z, at(*OTHER_Z), 0.18), *projections, *teachers)


def test_each_term_of_dalr():
    S, C = hardened(Z, OTHER_Z, lambda *_: 0.18), hardened(P, V, lambda *_: 0.18)
    assert S[2][1] == pytest.approx(cos(0.1)) and acos(S[0][1]) == pytest.approx(0.42)  # under and over the margin
    ranked = [[S[i][j] / 0.05 for j in order] for i, order in enumerate([(0, 2, 1), (1, 2, 0), (2, 0, 1)])]
    true, false = [cos(0.5), 1, cos(1.8)], [cos(0.2), cos(0.5), cos(1)]
    expected = {
        "text": entropy(S, 0.05),
        "image_text": 0.1
        * sum(entropy(hardened(p, V, lambda i, j: 0.18 * (1 - IMAGES[i][j])), 0.05) for p in (P, OTHER_P))
        / 2,
        "consistency": 0.1 * 0.01 * (sum(1 - s for s in true) + sum(max(0, s - 0.2) for s in false)) / 6,
        "cross_modal": 0.1 * (divergence(TEXTS, C) + divergence(IMAGES, list(zip(*C, strict=True)))) / 2,
        "ranking": 0.2 * sum(log(sum(map(exp, row[k:]))) - row[k] for row in ranked for k in range(3)) / 3,
        "intra_modal": 0.2 * divergence(TEXTS, S),
    }
    found = weighted(dalr.TERMS, dalr_step(at(*Z)), ())
    assert {name: term.item() for name, term in found.items()} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("sabotage", "has_gradient"), [(None, True), ("eq11_as_printed", False)])
def test_eq_11_as_printed_has_no_gradient_and_the_ranking_keeps_its_own(sabotage, has_gradient):
    def steepest(name):
        z = at(*Z).requires_grad_()
        return torch.autograd.grad(dalr.TERMS[name].loss(dalr_step(z, sabotage=sabotage)), z)[0].abs().max()

    assert (steepest("intra_modal") > 1e-6) == has_gradient and steepest("ranking") > 0.1


def dasd_step():
    F = torch.nn.Sequential(torch.nn.Linear(4, 1), torch.nn.Tanh()).double()
    F.load_state_dict({"0.weight": torch.tensor([[0.5, 0, 0, -1]]), "0.bias": torch.tensor([0.25])})
    values = [[1, 0], [0.6, 0.8], [0, 2]], [[1, 1], [0, 0], [0, 1]], [[2, 9], [-1, 9], [0, 9]], [[1, 1], [0, 2], [0, 3]]
    r_T, f_sr, f_sa, r_S = (torch.tensor(each).double().requires_grad_() for each in values)
    return dasd.Step(r_T, f_sr, f_sa, r_S, torch.tensor([[0.8, 0.6], [0.6, 0.8], [0.6, 0.8]]).double(), F, 0.5)


def test_each_term_of_dasd():
    def believes(style, english):
        return 1 / (1 + exp(-tanh(0.5 * style - english + 0.25)))

    scores = [[0.8, 0.96, 0.6], [0.6, 1, 0.8], [0.6, 1, 0.8]]
    eq7 = (
        -sum(
            log(believes(s, own)) + log(1 - believes(s, other)) for s, own, other in [(2, 1, 3), (-1, 2, 1), (0, 3, 2)]
        )
        / 3
    )
    expected = {
        "cross_lingual": (0 + 1 + 0.36 + 1.44 + 0 + 1) / 6,
        "cross_modal": (entropy(scores, 0.01) + entropy(list(zip(*scores, strict=True)), 0.01)) / 2,
        "semantic": 0.1 * (2 + 2) / 6,
        "adversarial": -0.5 * eq7,
        "discriminator": eq7,
    }
    found = weighted(dasd.TERMS, dasd_step(), ())
    assert {name: term.item() for name, term in found.items()} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("term", "trained"), [("adversarial", [True, False]), ("discriminator", [False, True])])
def test_the_adversaries_each_train_only_their_own_side(term, trained):
    dasd.TERMS[term].loss(step := dasd_step()).backward()
    assert [each.grad is not None for each in (step.f_sa, step.F[0].weight)] == trained
