"""The student's part of the training loop: the joint loss, the schedule, sharding, and its record."""

from pathlib import Path
from typing import Any

import torch
from accelerate import DistributedType, FullyShardedDataParallelPlugin, PartialState

from distill.shards.dataset_card import may_write
from distill.student.cards import write_cards
from distill.student.data.feed import Feed
from distill.student.model import token_rows
from distill.student.record import StudentRecord, write_record
from distill.student.training.activations import activation_bytes, room_for_activations, set_checkpointing
from distill.student.training.alarms import ChanceAlarm
from distill.training import processes
from distill.training.folder import STUDENT_RECORD
from distill.training.loop import Loop, rate_share
from distill.training.seen import read_seen, write_seen


class StudentTrainer(Loop):
    is_fsdp_enabled: bool

    def __init__(self, model: Any, processor: Any, feed: Feed, record: StudentRecord, out: Path, bf16: bool) -> None:
        self._record, self._feed, settings = record, feed, record.settings
        # Sharded processes must all do alike, and a model that is sharded is large.
        self._checkpoints = settings.gradient_checkpointing is True or (
            settings.gradient_checkpointing is None and settings.fsdp
        )
        if self._checkpoints:
            set_checkpointing(model, True)
        self._alarm = ChanceAlarm(record)
        self._had_a_card = not may_write(out / "README.md")
        super().__init__(
            model,
            feed,
            record.steps,
            out,
            processor,
            per_device_train_batch_size=settings.batch_size,
            gradient_accumulation_steps=settings.accumulation * record.chunks,
            learning_rate=settings.learning_rate,
            max_grad_norm=1.0,
            weight_decay=0.0,
            seed=settings.seed,
            bf16=bf16,
            fsdp=settings.fsdp or None,
            # Or between the batches of an update, each process would hold the gradient of the whole model.
            accelerator_config={"gradient_accumulation_kwargs": {"sync_each_batch": settings.fsdp}},
            ddp_find_unused_parameters=True,  # a batch of texts leaves the projector out
            save_steps=settings.save_steps,
        )

    def terms(self, model: Any, inputs: dict[str, Any]) -> dict[str, torch.Tensor]:
        settings, pool, number = self._record.settings, inputs["pool"], inputs["number"]
        if settings.gradient_checkpointing is None and not settings.fsdp:
            needs = activation_bytes(self.model.config, pool.tokens(number)) > room_for_activations(self.args.device)
            if needs != self._checkpoints:
                set_checkpointing(self.model, needs)
                self._checkpoints = needs
        terms: dict[str, torch.Tensor] = pool.loss(model, number, settings.temperature, settings.mask_equal)
        self._alarm.note(terms["contrastive"].item(), pool.chance.item())
        return terms

    def log(self, logs: dict[str, float], *more: Any, **named: Any) -> None:
        super().log(logs, *more, **named)
        if "loss" in logs and not processes.rank():
            self._alarm.check(self.state.global_step)

    def write_record(self, folder: Path, step: int) -> None:
        if self._record.settings.lora_rank and not self._had_a_card:  # peft has just written its empty template
            (folder / "README.md").unlink(missing_ok=True)
        write_cards(folder, self._record.model_copy(update={"step": step}))
        start = Path(self._record.model)
        write_seen(folder, self._feed.seen(step), *([read_seen(start)] if (start / STUDENT_RECORD).is_file() else []))
        write_record(folder, self._record, step)

    def fault(self) -> BaseException | None:
        return self._feed.fault()

    def create_accelerator_and_postprocess(self) -> None:
        super().create_accelerator_and_postprocess()
        if self.args.fsdp and not self.is_fsdp_enabled:  # on CPUs, accelerate would quietly leave the model whole
            state = self.accelerator.state
            state.fsdp_plugin = FullyShardedDataParallelPlugin(**self.args.fsdp_plugin_args)
            self.is_fsdp_enabled = True
            # Each new `AcceleratorState` copies the partial one. Were that left, saving would gather no weights.
            state.distributed_type = PartialState().distributed_type = DistributedType.FSDP

    def create_optimizer(self, model: Any = None) -> Any:
        rate, is_new = self._record.settings.token_learning_rate, self.optimizer is None
        optimizer = super().create_optimizer(model)
        if rate and is_new:
            rows = token_rows(self.model)
            for group in optimizer.param_groups:
                group["params"] = [each for each in group["params"] if not any(each is row for row in rows)]
            optimizer.add_param_group({"params": rows, "lr": rate, "weight_decay": 0.0})
        return optimizer

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        warmup = self._record.settings.warmup
        self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer or self.optimizer, lambda step: rate_share(step, num_training_steps, warmup)
        )
        return self.lr_scheduler
