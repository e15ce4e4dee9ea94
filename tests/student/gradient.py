"""Saves each process's gradients, under torchrun: gradient.py RUN MODEL FILE."""

import sys
from itertools import islice
from pathlib import Path

import torch

from distill.student import Collator, processes
from distill.student.data.feed import Feed
from distill.student.data.shards import Shards, find_variant
from distill.student.model import load_base, trainable
from distill.student.settings import TrainSettings
from distill.student.training.loss import joint_loss
from distill.student.training.plan import plan_training


def gradients(run, base):
    """For each batch of one epoch, with a pool of four."""
    shards, collator = Shards(find_variant(run, None), None), Collator(run, base)
    settings = TrainSettings(batch_size=4 // processes.count())
    plan = plan_training(shards, str(base), settings, None, processes.count())
    model = trainable(load_base(plan, collator.processor.tokenizer, torch.float32), None, [])
    processes.wait_for_all()
    wrapped = torch.nn.parallel.DistributedDataParallel(model) if processes.count() > 1 else model
    found = []
    for batch in islice(Feed(shards, collator, plan, 0), 3):
        model.zero_grad()
        terms = joint_loss(wrapped, batch, 0.02, mask_equal=True)
        sum(terms.values()).backward()
        found.append(terms | {name: each.grad.clone() for name, each in model.named_parameters() if each.requires_grad})
    return found


if __name__ == "__main__":
    run, base, file = map(Path, sys.argv[1:])
    torch.save(gradients(run, base), f"{file}{processes.rank()}")
