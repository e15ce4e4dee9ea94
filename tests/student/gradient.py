"""Saves each process's gradients, under torchrun: gradient.py RUN MODEL FILE."""

import sys
from itertools import islice
from pathlib import Path

import torch

from distill.runtime.workers import batched
from distill.student import Collator
from distill.student.data.feed import Feed
from distill.student.data.shards import Shards, find_variant
from distill.student.model import load_base, trainable
from distill.student.settings import TrainSettings
from distill.student.training.plan import plan_training
from distill.training import processes


def gradients(run, base, batch_size, negatives=0):
    """For each pool of one epoch, with four pairs in each: the loss's terms and the gradient."""
    shards, collator = Shards(find_variant(run, None), None), Collator(run, base)
    settings = TrainSettings(batch_size=batch_size, pool=4, negatives=negatives)
    plan = plan_training(shards, str(base), settings, None, processes.count())
    model = trainable(load_base(plan, collator.processor.tokenizer, torch.float32)[0], None, [])
    processes.wait_for_all()
    wrapped = (
        torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
        if processes.count() > 1
        else model
    )
    found = []
    for batches in islice(batched(Feed(shards, collator, plan, 0), plan.chunks), 3):
        model.zero_grad()
        means = {}
        for batch in batches:
            terms = batch["pool"].loss(wrapped, batch["number"], 0.02, mask_equal=True)
            (sum(terms.values()) / plan.chunks).backward()
            means = {name: means.get(name, 0) + term.detach() / plan.chunks for name, term in terms.items()}
        found.append(means | {name: each.grad.clone() for name, each in model.named_parameters() if each.requires_grad})
    return found


if __name__ == "__main__":
    run, base, file = map(Path, sys.argv[1:])
    torch.save([gradients(run, base, size, 2) for size in (2, 1)], f"{file}{processes.rank()}")
