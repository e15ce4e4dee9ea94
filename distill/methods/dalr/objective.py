"""DALR's objective. The weights and temperatures are those of the authors' code; see docs/dalr.md for the errata."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, cross_entropy, kl_div, normalize

from distill.methods.settings import DalrSettings
from distill.methods.training import Term

TEACHER_WEIGHTS = (0.33, 0.67)
_TEMPERATURE, _TEACHER_TEMPERATURE = 0.05, 0.5


class Step(NamedTuple):
    """Of N sentences, each encoded twice with dropout. A step of plain text has only the first two fields."""

    settings: DalrSettings
    S: Tensor
    """N x N: the cosines of the first encoding with the second, with the margin."""
    p: tuple[Tensor, Tensor] = ()  # type: ignore[assignment]
    """Both encodings, projected into the space that they share with `v`, the images."""
    v: Tensor = None
    g: Tensor = None
    """The sentences, projected for the consistency loss, as `h` are the images."""
    h: Tensor = None
    V: Tensor = None
    """The teachers' cosines: `V` of the images, `R` and `T` of the sentences."""
    R: Tensor = None
    T: Tensor = None


TERMS: dict[str, Term[Step]] = {
    "text": Term(1.0, lambda x: against_diagonal(x.S)),
    "image_text": Term(0.1, lambda x: image_text(x.p, x.v, x.settings.margin * (1 - x.V))),
    "consistency": Term(0.001, lambda x: consistency(x.g, x.h)),
    "cross_modal": Term(0.1, lambda x: cross_modal(x.T, x.V, hardened(x.p[0], x.v, x.settings.margin), x.settings)),
    "ranking": Term(
        0.2, lambda x: list_mle(x.S, torch.rand_like(x.R) if x.settings.sabotage == "random_ranking" else x.R)
    ),
    "intra_modal": Term(0.2, lambda x: divergence(x.T, eq11(x.S, x.settings), x.settings)),
}


def cosines(x: Tensor, y: Tensor) -> Tensor:
    return normalize(x, dim=-1) @ normalize(y, dim=-1).T


def hardened(x: Tensor, y: Tensor, margin: float | Tensor) -> Tensor:
    """Cosines, with each negative's angle made smaller by the margin, if it is larger than that."""
    plain = cosines(x, y)
    angles = plain.clamp(-1 + 1e-6, 1 - 1e-6).acos()
    is_negative = ~torch.eye(len(plain), dtype=torch.bool, device=plain.device)
    return torch.where(is_negative & (angles > margin), (angles - margin).cos(), plain)


def against_diagonal(scores: Tensor) -> Tensor:
    return cross_entropy(scores / _TEMPERATURE, torch.arange(len(scores), device=scores.device))


def image_text(encodings: tuple[Tensor, Tensor], images: Tensor, margins: Tensor) -> Tensor:
    return sum(against_diagonal(hardened(each, images, margins)) for each in encodings) / 2


def consistency(texts: Tensor, images: Tensor) -> Tensor:
    """A batch holds each image once, so rolling them by one gives false pairs."""
    true, false = cosine_similarity(texts, images), cosine_similarity(texts, images.roll(1, 0))
    return torch.cat([1 - true, (false - 0.2).clamp(min=0)]).mean()


def divergence(teacher: Tensor, student: Tensor, settings: DalrSettings) -> Tensor:
    """The mean over rows of KL(teacher || student)."""
    wanted = (teacher / _TEACHER_TEMPERATURE).softmax(dim=1)
    return kl_div((student / settings.student_temperature).log_softmax(dim=1), wanted, reduction="batchmean")


def cross_modal(texts: Tensor, images: Tensor, text_to_image: Tensor, settings: DalrSettings) -> Tensor:
    return (divergence(texts, text_to_image, settings) + divergence(images, text_to_image.T, settings)) / 2


def list_mle(scores: Tensor, teacher: Tensor) -> Tensor:
    """The negative log-likelihood of the teacher's order of each row. Ties fall at random."""
    shuffled = torch.randperm(teacher.shape[1], device=teacher.device)
    order = shuffled[teacher[:, shuffled].argsort(dim=1, descending=True, stable=True)]
    ranked = scores.gather(1, order) / _TEMPERATURE
    return (ranked.flip(1).logcumsumexp(dim=1).flip(1) - ranked).sum(dim=1).mean()


def eq11(scores: Tensor, settings: DalrSettings) -> Tensor:
    """The paper prints sim(s_i, s'_i) for every j, which makes a row's entries equal. It must mean sim(s_i, s'_j)."""
    return scores.diagonal()[:, None].expand_as(scores) if settings.sabotage == "eq11_as_printed" else scores
