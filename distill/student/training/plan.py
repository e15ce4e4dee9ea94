"""Planning a training run, so that wrong settings are found before a model is loaded."""

import math
from collections import Counter
from importlib.resources import as_file, files
from pathlib import Path

from distill.core.errors import UsageError
from distill.evidence.schema import Schema
from distill.exchange.exporting import render_instruction
from distill.student.data.shards import Shards
from distill.student.record import StudentRecord
from distill.student.settings import TrainSettings
from distill.training.batches import batches_per_epoch

_HEADROOM = 1.25  # a student may write somewhat more than its longest target


def instruction_for(schema: Schema, template: Path | None) -> str:
    with as_file(files("distill.prompts") / "student.j2") as bundled:
        return render_instruction(schema, template or bundled)


def plan_training(
    shards: Shards, model: str, settings: TrainSettings, template: Path | None, processes: int
) -> StudentRecord:
    at_once, schema = settings.batch_size * processes, shards.card.unit_schema
    if (pool := settings.pool or at_once) % at_once:
        raise UsageError(f"--pool must be a multiple of {at_once}, which is --batch-size times the processes.")
    if settings.negatives > shards.most_negatives:
        raise UsageError(
            f"No query of {shards.folder} has {settings.negatives} negative(s). Run `distill mine`, and build again."
        )
    batches = batches_per_epoch(shards.subsets, pool)
    if pool < 2:
        raise UsageError("A batch of one pair has no negatives. Raise --batch-size.")
    if not batches:
        largest = max(Counter(shards.subsets).values())
        flag = "--pool" if settings.pool else "--batch-size"
        raise UsageError(f"A batch takes {pool} pairs of one subset, and the largest has {largest}. Lower {flag}.")
    steps = math.ceil(settings.epochs * batches / settings.accumulation)
    folder = Path(model).expanduser()
    return StudentRecord(
        model=str(folder.resolve()) if folder.is_dir() else model,
        variant=shards.card.variant,
        shards_fingerprint=shards.fingerprint,
        pairs_fingerprint=shards.pairs_fingerprint,
        instruction=instruction_for(schema, template),
        labels=schema.labels,
        tokens=schema.tokens,
        written_tokens=shards.card.written_tokens,
        read_tokens=shards.card.read_tokens,
        fixed_ids=shards.fixed_ids,
        max_new_tokens=math.ceil(_HEADROOM * (shards.longest_target + 1)),
        settings=settings,
        processes=processes,
        contrastive_pool=pool,
        steps=steps if settings.max_steps is None else settings.max_steps,
    )
