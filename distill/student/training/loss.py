"""The joint loss: symmetric contrastive, plus the language-model loss of each side, all with weight 1.

Averaged over the processes, as their gradients are, each term is what one process would get from the whole batch.
"""

from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.functional import cross_entropy

from distill.student.model import final_states, readout

IGNORED = -100

_OURS = ("labels", "readout_positions", "input_keys")


def teacher_forced(model: Any, batch: Mapping[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """Each input's embedding, and the summed loss of its target's tokens, from one forward pass."""
    following, positions = batch["labels"][:, 1:], batch["readout_positions"]
    labelled = following != IGNORED
    inputs = {name: value for name, value in batch.items() if name not in _OURS}
    bare = getattr(model, "module", model)  # under DistributedDataParallel
    with final_states(bare, lambda states: states[:, :-1][labelled]) as seen:
        logits = model(**inputs, use_cache=False).logits
    losses = torch.zeros_like(following, dtype=torch.float32)
    losses[labelled] = cross_entropy(logits.float(), following[labelled], reduction="none")
    rows = torch.arange(len(positions), device=positions.device)
    return readout(seen[0][rows[:, None], positions]), losses[rows].sum(dim=1)


def contrastive(
    queries: torch.Tensor, candidates: torch.Tensor, temperature: float, equal: torch.Tensor | None = None
) -> torch.Tensor:
    """The mean of both directions. Where `equal[i, j]`, pairs i and j are not each other's negatives."""
    scores = queries @ candidates.T / temperature
    positives = torch.arange(len(scores), device=scores.device)
    if equal is not None:
        scores = scores.masked_fill(equal & (positives[:, None] != positives), -torch.inf)
    return (cross_entropy(scores, positives) + cross_entropy(scores.T, positives)) / 2


def joint_loss(
    model: Any, batch: Mapping[str, torch.Tensor], temperature: float, mask_equal: bool
) -> dict[str, torch.Tensor]:
    embeddings, losses = teacher_forced(model, batch)
    lengths = (batch["labels"][: len(losses)] != IGNORED).sum(dim=1)
    queries, candidates = _gathered(embeddings)
    keys = _gathered(batch["input_keys"])
    equal = (keys[:, :, None] == keys[:, None, :]).any(dim=0) if mask_equal else None
    qry_lm, pos_lm = _gathered(losses).sum(dim=1) / _gathered(lengths).sum(dim=1).clamp(min=1)
    return {"contrastive": contrastive(queries, candidates, temperature, equal), "qry_lm": qry_lm, "pos_lm": pos_lm}


def _gathered(local: torch.Tensor) -> torch.Tensor:
    """This process's (2B, ...) values into all processes' (2, pool, ...): the queries', and the candidates'."""
    local = local.unflatten(0, (2, -1))
    if not dist.is_initialized():
        return local
    parts = [torch.empty_like(local) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, local.detach().contiguous())
    # Every process works out the whole loss, and sends its gradient back through its own rows. These shares should
    # be summed, but they will be averaged, so each is scaled up; the value stays as it is.
    parts[dist.get_rank()] = local.detach() + len(parts) * (local - local.detach())
    return torch.cat(parts, dim=1)
