"""DASD's objective, as the paper describes it. See docs/dasd.md for where its code differs."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import cross_entropy, l1_loss, mse_loss, normalize, softplus

from distill.methods.training import Term

_TEMPERATURE = 0.01


class Step(NamedTuple):
    """Of B captions in the new language."""

    r_T: Tensor
    """Their vectors."""
    f_sr: Tensor
    """The semantics-related feature, which should hold the meaning."""
    f_sa: Tensor
    """The semantics-agnostic feature, which should hold only the manner."""
    r_S: Tensor
    """The frozen model's vectors of the English captions."""
    r_V: Tensor
    """Those of the images, in stage 2."""
    F: nn.Module
    """The discriminator."""
    adversarial_weight: float


TERMS: dict[str, Term[Step]] = {
    "cross_lingual": Term(1.0, lambda x: mse_loss(x.r_T, x.r_S)),
    "cross_modal": Term(1.0, lambda x: cross_modal(x.r_V, x.r_T)),
    "semantic": Term(0.1, lambda x: l1_loss(x.f_sr, x.r_S)),
    "adversarial": Term(-1.0, lambda x: x.adversarial_weight * discrimination(x.F, x.f_sa, x.r_S, trains_F=False)),
    "discriminator": Term(1.0, lambda x: discrimination(x.F, x.f_sa.detach(), x.r_S, trains_F=True)),
}
DISENTANGLING = ("semantic", "adversarial", "discriminator")


def cross_modal(images: Tensor, texts: Tensor) -> Tensor:
    scores = normalize(images, dim=-1) @ normalize(texts, dim=-1).T / _TEMPERATURE
    diagonal = torch.arange(len(scores), device=scores.device)
    return (cross_entropy(scores, diagonal) + cross_entropy(scores.T, diagonal)) / 2


def discrimination(F: nn.Module, f_sa: Tensor, r_S: Tensor, trains_F: bool) -> Tensor:
    """Eq. 7: -log F(f_sa, its own r_S) - log(1 - F(f_sa, another's)). `F` gives the logit."""
    weights = {name: each if trains_F else each.detach() for name, each in F.named_parameters()}
    true, false = (functional_call(F, weights, torch.cat([f_sa, english], dim=1)) for english in (r_S, r_S.roll(1, 0)))
    return (softplus(-true) + softplus(false)).mean()


def discriminator(width: int) -> nn.Module:
    """`width` is that of both its inputs together."""
    return nn.Sequential(nn.Linear(width, 256), nn.Tanh(), nn.Linear(256, 128), nn.Tanh(), nn.Linear(128, 1))
