"""The joint loss: symmetric contrastive, plus the language-model loss of each side, all with weight 1.

A pool is split over the processes, and with `--pool` into several batches on each. For each batch, the whole pool's
loss is worked out, with a gradient through that batch alone. The mean of those gradients is the whole pool's.
The other batches' embeddings come from a first pass without a graph, as in GradCache (arXiv 2101.06983).
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.functional import cross_entropy

from distill.student.model import final_states, readout
from distill.student.packing import each_alone, packed, with_attention

IGNORED = -100
NO_NEGATIVE = -1  # the key of a sequence that only fills the place of a negative

Batch = Mapping[str, torch.Tensor]

_OURS = ("labels", "readout_positions", "input_keys")


def teacher_forced(model: Any, batch: Batch, with_losses: bool = True) -> tuple[torch.Tensor, torch.Tensor]:
    """Each input's embedding, and the summed loss of its target's tokens, from one forward pass."""
    real, positions = batch["attention_mask"].bool(), batch["readout_positions"]
    labelled = (batch["labels"] != IGNORED) & with_losses
    places = real.flatten().cumsum(dim=0).view_as(real) - 1  # where each token stands once the padding is gone
    bare = getattr(model, "module", model)  # under DistributedDataParallel
    inputs, lengths = packed(bare, {name: value for name, value in batch.items() if name not in _OURS})
    with final_states(bare, lambda states: states[0, places[labelled] - 1]) as seen:
        logits = model(**inputs, **with_attention(bare, each_alone(lengths))).logits
    losses = torch.zeros_like(labelled, dtype=torch.float32)
    losses[labelled] = cross_entropy(logits.float(), batch["labels"][labelled], reduction="none")
    return readout(seen[0][0, places.gather(1, positions)]), losses[: len(positions)].sum(dim=1)


def contrastive(
    queries: torch.Tensor, candidates: torch.Tensor, temperature: float, equal: torch.Tensor | None = None
) -> torch.Tensor:
    """The mean of both directions. Where `equal[i, j]`, candidate j is no negative of query i.

    Candidates past the number of queries are mined negatives, and have no query of their own to find.
    """
    scores = queries @ candidates.T / temperature
    positives = torch.arange(len(scores), device=scores.device)
    if equal is not None:
        scores = scores.masked_fill(
            equal & ~torch.eye(*scores.shape, dtype=torch.bool, device=scores.device), -torch.inf
        )
    return (cross_entropy(scores, positives) + cross_entropy(scores.T[: len(scores)], positives)) / 2


class Pool:
    """This process's batches of one pool. Each holds B queries, their B candidates, and B for each mined negative."""

    def __init__(
        self, batches: Sequence[Batch], negatives: int = 0, positives: Mapping[int, Collection[int]] = {}
    ) -> None:
        """`positives` has, by a query's key, those of its candidates in all the shards."""
        self._batches, self._sides, self._positives = batches, 2 + negatives, positives
        self.chance = torch.zeros(())
        """After `loss`: the contrastive loss of a student that tells no candidate from another."""
        self._seeds: list[int] = []
        self._embeddings: list[torch.Tensor] = []

    def loss(self, model: Any, number: int, temperature: float, mask_equal: bool) -> dict[str, torch.Tensor]:
        """The terms for one batch. Every process must ask for its batches in the same order."""
        count, device = len(self._batches), next(model.parameters()).device
        if count > 1 and not self._embeddings:
            self._seeds = torch.randint(2**31, [count]).tolist()
            with torch.no_grad():
                self._embeddings = [self._forward(model, each, device, False)[0] for each in range(count)]
        embeddings, losses = self._forward(model, number, device, True)
        own = [*self._embeddings[:number], _weighted(embeddings, count), *self._embeddings[number + 1 :]]
        vectors = self._gathered(own)
        keys = self._gathered([batch["input_keys"].to(device) for batch in self._batches])
        lengths = self._gathered([_target_lengths(batch).to(device) for batch in self._batches])
        qry_lm, pos_lm = (count * self._gathered([losses]).sum(dim=1) / lengths.sum(dim=1).clamp(min=1))[:2]
        queries, candidates, masked = (
            vectors[0],
            vectors[1:].flatten(0, 1),
            _not_negatives(keys, mask_equal, self._positives),
        )
        self.chance = contrastive(torch.zeros_like(queries), candidates.detach(), 1, masked)
        ranking = contrastive(queries, candidates, temperature, masked)
        return {"contrastive": ranking, "qry_lm": qry_lm, "pos_lm": pos_lm}

    def tokens(self, number: int) -> int:
        return int(self._batches[number]["attention_mask"].sum())

    def _forward(self, model: Any, number: int, device: Any, with_losses: bool) -> tuple[torch.Tensor, torch.Tensor]:
        batch = {name: value.to(device) for name, value in self._batches[number].items()}
        with _seeded(self._seeds[number] if self._seeds else None, device):  # so that both passes drop out alike
            return teacher_forced(model, batch, with_losses)

    def _gathered(self, by_batch: Sequence[torch.Tensor]) -> torch.Tensor:
        """This process's values, (sides * B, ...) for each batch, into all processes' (sides, pairs, ...)."""
        local = torch.cat([values.unflatten(0, (self._sides, -1)) for values in by_batch], dim=1)
        if not dist.is_initialized():
            return local
        parts = [torch.empty_like(local) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, local.detach().contiguous())
        parts[dist.get_rank()] = _weighted(local, len(parts))
        return torch.cat(parts, dim=1)


def _target_lengths(batch: Batch) -> torch.Tensor:
    return (batch["labels"][: len(batch["input_keys"])] != IGNORED).sum(dim=1)


def _weighted(values: torch.Tensor, times: int) -> torch.Tensor:
    """The same values, with their gradient scaled up. Shares of a gradient should be summed, but will be averaged."""
    return values.detach() + times * (values - values.detach())


def _not_negatives(keys: torch.Tensor, mask_equal: bool, known: Mapping[int, Collection[int]]) -> torch.Tensor:
    """(queries, candidates). One query's mined negative may be right for another, in this pool or in any pair."""
    queries, positives, mined = keys[0], keys[1], keys[2:].flatten()
    equal = (queries[:, None] == queries) | (positives[:, None] == positives)
    right = (queries[:, None] == queries).float() @ (positives[:, None] == mined).float() > 0
    if known:
        negatives, owns = mined.tolist(), (known.get(query, ()) for query in queries.tolist())
        right |= torch.tensor(
            [[each in own for each in negatives] for own in owns], dtype=torch.bool, device=keys.device
        )
    return torch.cat([equal & mask_equal, right | (mined == NO_NEGATIVE)], dim=1)


@contextmanager
def _seeded(seed: int | None, device: torch.device) -> Iterator[None]:
    with torch.random.fork_rng([device] if device.type == "cuda" else [], enabled=seed is not None):
        if seed is not None:
            torch.manual_seed(seed)
        yield
