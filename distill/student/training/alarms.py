"""Warnings that a training is not working."""

from collections import deque
from itertools import islice
from statistics import fmean

from distill.core.errors import log
from distill.student.data.shards import Shards
from distill.student.record import StudentRecord
from distill.training.batches import batch_order

_SAMPLED_POOLS, _OFTEN = 1000, 0.05
_NEAR_CHANCE = 0.9
_LAST_POOLS = 20, 200  # at least and at most; between those, a tenth of the training
_CHECK_STEPS = 200


def warn_of_twins(shards: Shards, plan: StudentRecord) -> None:
    if plan.settings.mask_equal or not plan.steps:
        return
    pools = islice(batch_order(shards.subsets, plan.contrastive_pool, plan.settings.seed), _SAMPLED_POOLS)
    share = fmean(any(len(set(side)) < len(side) for side in shards.keys[:, pool].tolist()) for pool in pools)
    if share >= _OFTEN:
        log.warning(
            "%.0f%% of the pools hold the same query or candidate twice, so a right answer is trained as a wrong one. "
            "Add --mask-equal.",
            100 * share,
        )


class ChanceAlarm:
    """Compares the latest pools' contrastive loss with that of guessing. The other losses fall either way."""

    def __init__(self, plan: StudentRecord) -> None:
        least, most = _LAST_POOLS
        pools, self._steps, self._next = plan.steps * plan.settings.accumulation, plan.steps, _CHECK_STEPS
        size = min(most, max(pools // 10, min(least, pools // 2), 1))
        self._latest = deque[tuple[float, float]](maxlen=size * plan.chunks)

    def note(self, loss: float, chance: float) -> None:
        self._latest.append((loss, chance))

    def check(self, step: int) -> None:
        """At the last step, and ever more rarely before it."""
        if not self._latest or (step < self._steps and (step < self._next or len(self._latest) != self._latest.maxlen)):
            return
        self._next = 2 * step
        loss, chance = map(fmean, zip(*self._latest, strict=True))
        if loss >= _NEAR_CHANCE * chance:
            log.warning(
                "After %d steps the contrastive loss has not left chance: it is %.2f, and guessing gives %.2f. "
                "This student cannot search yet. Train longer, change --learning-rate, or raise --temperature.",
                *(step, loss, chance),
            )
