"""`train`: start from a plan, or resume from the last checkpoint, and end with a student's folder."""

import os
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from distill.core.errors import UsageError, file_errors, log
from distill.store.lock import locked
from distill.student.cards import MODULES, write_cards
from distill.student.data.shards import Shards
from distill.student.record import StudentRecord, read_record
from distill.student.training.alarms import warn_of_twins
from distill.training import processes
from distill.training.folder import STUDENT_RECORD, TRAINING, last_saved, require_own


def saved_progress(out: Path, plan: StudentRecord) -> Path | None:
    """What `out` holds of this training already."""
    require_own(out, STUDENT_RECORD)
    if saved := last_saved(out, STUDENT_RECORD):
        read_record(saved).require_same_training(plan, out)
    return saved


@file_errors()
def train(shards: Shards, plan: StudentRecord, out: Path) -> StudentRecord:
    if saved_progress(out, plan) == out:
        log.info("%s is trained already.", out)
        if not processes.rank() and not (out / MODULES).exists():
            write_cards(out, read_record(out))
    else:
        with processes.fitting_in_memory("Lower --batch-size or --max-pixels, or use --lora-rank or --fsdp."):
            _train(shards, plan, out)
    processes.wait_for_all()
    return read_record(out)


def _train(shards: Shards, plan: StudentRecord, out: Path) -> None:
    import torch
    from transformers import set_seed

    from distill.student.data.collator import Collator
    from distill.student.data.feed import Feed
    from distill.student.model import load_base, load_trained, trainable
    from distill.student.training.trainer import StudentTrainer

    settings = plan.settings
    bf16 = _check_machine(plan)
    limits = settings.model_dump(include={"max_text_tokens", "max_pixels"})
    collator = Collator(shards.folder, plan.model, images=shards.image_root, instruction=plan.instruction, **limits)
    tokenizer = collator.processor.tokenizer
    with nullcontext() if processes.rank() else locked(out, TRAINING):
        processes.wait_for_all()
        if (checkpoint := saved_progress(out, plan)) == out:  # another job ended meanwhile
            return
        saved = read_record(checkpoint) if checkpoint else plan
        first_step = saved.step
        _announce(shards, plan, first_step)
        set_seed(settings.seed)
        # Weights that train stay in float32, where a small update is not rounded away.
        dtype = torch.bfloat16 if bf16 and settings.lora_rank and not settings.fsdp else torch.float32
        if checkpoint and not settings.lora_rank:
            # The Trainer would skip, without a word, weights that were saved under their older names.
            model = load_trained(checkpoint, plan, tokenizer, dtype)
        else:
            model, base_digest = load_base(saved, tokenizer, dtype)
            plan = plan.model_copy(update={"base_digest": base_digest})
        # The boundary tokens may start as copies of EOS. Were its row frozen, they would outbid it: no text would end.
        token_ids = tokenizer.convert_tokens_to_ids([*plan.tokens, tokenizer.eos_token])
        model = trainable(model, settings.lora_rank, token_ids, settings.dora)
        feed = Feed(shards, collator, plan, first_step)
        StudentTrainer(model, collator.processor, feed, plan, out, bf16).fit(checkpoint)


def _check_machine(plan: StudentRecord) -> bool:
    """Returns whether to train in bf16."""
    import torch

    if os.environ.get("ACCELERATE_USE_DEEPSPEED") == "true":
        raise UsageError("DeepSpeed is not supported. Launch without it, and add --fsdp, which shards as ZeRO-3 does.")
    if os.environ.get("ACCELERATE_USE_FSDP") == "true" and not plan.settings.fsdp:
        raise UsageError("Launch without accelerate's own FSDP settings, and add --fsdp.")
    if plan.settings.fsdp and (
        "LOCAL_RANK" not in os.environ or (plan.processes == 1 and not torch.cuda.is_available())
    ):
        raise UsageError(
            "--fsdp needs several processes and a launcher: torchrun --nproc-per-node gpu --no-python distill ..."
        )
    if plan.settings.bf16 and torch.cuda.is_available() and not processes.has_bf16():
        raise UsageError("This GPU has no bf16. Leave out --bf16.")
    if torch.cuda.device_count() > 1 == plan.processes:
        log.info("Using one GPU. For all, launch with: torchrun --nproc-per-node gpu --no-python distill ...")
    return processes.has_bf16() if plan.settings.bf16 is None else plan.settings.bf16


def _announce(shards: Shards, plan: StudentRecord, first_step: int) -> None:
    pool = plan.contrastive_pool
    resuming = f", resuming after step {first_step:,}" if first_step else ""
    budget = f"{plan.steps:,} steps, with {pool} pairs in each pool{resuming}"
    log.info("Training %s with seed %d: %s.", plan.variant, plan.settings.seed, budget)
    if small := [subset for subset, size in Counter(shards.subsets).items() if size < pool]:
        log.warning("Left out, for having fewer pairs than one batch of %d: %s.", pool, ", ".join(small))
    if not processes.rank():
        warn_of_twins(shards, plan)
