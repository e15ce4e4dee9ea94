"""transformers' Trainer, with the joint loss, a progress bar, and checkpoints that are whole or ignored."""

import math
import os
import shutil
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from accelerate import DistributedType, FullyShardedDataParallelPlugin, PartialState
from tqdm import tqdm
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

from distill.core.errors import DiskError, UsageError, first_line, log
from distill.student import processes
from distill.student.cards import write_cards
from distill.student.data.feed import Feed
from distill.student.record import CHECKPOINTS, StudentRecord, checkpoints, write_record

_LOG_LINES = 200


def _arguments(record: StudentRecord, out: Path, bf16: bool) -> TrainingArguments:
    settings = record.settings
    arguments = TrainingArguments(
        output_dir=str(out / CHECKPOINTS),
        max_steps=max(1, record.steps),  # an untrained student is only saved
        per_device_train_batch_size=settings.batch_size,
        gradient_accumulation_steps=settings.accumulation * record.chunks,
        learning_rate=settings.learning_rate,
        max_grad_norm=1.0,
        weight_decay=0.0,
        seed=settings.seed,
        bf16=bf16,
        use_cpu=not torch.cuda.is_available(),
        fsdp=settings.fsdp or None,
        # Or between the batches of an update, each process would hold the gradient of the whole model.
        accelerator_config={"gradient_accumulation_kwargs": {"sync_each_batch": settings.fsdp}},
        ddp_find_unused_parameters=True,  # a batch of texts leaves the projector out
        ignore_data_skip=True,  # the feed starts at the right step by itself
        save_steps=settings.save_steps,
        logging_steps=max(1, record.steps // _LOG_LINES),
        disable_tqdm=True,
        report_to="none",
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # or one process would split each batch's sequences over all GPUs
    return arguments


def rate_share(step: int, steps: int, warmup: float) -> float:
    """A linear warm-up, then a cosine. Unlike transformers' own, it starts above 0, so that every step trains."""
    rising = math.ceil(warmup * steps)
    if step < rising:
        return (step + 1) / rising
    return (1 + math.cos(math.pi * (step - rising) / max(1, steps - rising))) / 2


class StudentTrainer(Trainer):  # type: ignore[misc]
    def __init__(self, model: Any, processor: Any, feed: Feed, record: StudentRecord, out: Path, bf16: bool) -> None:
        super().__init__(model, _arguments(record, out, bf16), train_dataset=feed, processing_class=processor)
        self.model_accepts_loss_kwargs = False  # so the Trainer averages the loss over accumulated batches
        self._record, self._out = record, out
        self._terms: list[dict[str, torch.Tensor]] = []
        self._checkpointer = _Checkpointer(feed, record, out)
        self.remove_callback(PrinterCallback)
        self.add_callback(self._checkpointer)

    def fit(self, checkpoint: Path | None) -> None:
        """Train to the last step, and save the student. A signal or a bad row ends it early, after a checkpoint."""
        checkpointer, ended = self._checkpointer, False
        with checkpointer.catching_signals(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "FSDP2-wrapped module .* returned a view")  # we change none in place
            try:
                if self._record.steps:
                    self.train(resume_from_checkpoint=checkpoint and str(checkpoint))
                if ended := not checkpointer.stopped_by:
                    self._save_student()
            except Exception as error:
                if ended or self.control.should_save:  # safetensors and PyTorch have their own errors for a full disk
                    advice = "If the disk is full, make room. The same command resumes."
                    raise DiskError(f"Cannot save in {self._out} ({first_line(error)}). {advice}") from error
                raise
        if reason := checkpointer.stopped_by or checkpointer.reason_to_stop(None):
            raise reason

    def _save_student(self) -> None:
        self.save_model(str(self._out))
        if processes.rank() == 0:
            self.state.save_to_json(str(self._out / "trainer_state.json"))
            _mark_complete(self._out, self._out, self._record, self._record.steps)
            with suppress(OSError):
                (self._out / CHECKPOINTS).rmdir()

    def create_accelerator_and_postprocess(self) -> None:
        super().create_accelerator_and_postprocess()
        if self.args.fsdp and not self.is_fsdp_enabled:  # on CPUs, accelerate would quietly leave the model whole
            state = self.accelerator.state
            state.fsdp_plugin = FullyShardedDataParallelPlugin(**self.args.fsdp_plugin_args)
            self.is_fsdp_enabled = True
            # Each new `AcceleratorState` copies the partial one. Were that left, saving would gather no weights.
            state.distributed_type = PartialState().distributed_type = DistributedType.FSDP

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        warmup = self._record.settings.warmup
        self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer or self.optimizer, lambda step: rate_share(step, num_training_steps, warmup)
        )
        return self.lr_scheduler

    def get_train_dataloader(self) -> Any:
        # With a generator of its own, a resumed loader draws nothing from the one that dropout uses.
        return torch.utils.data.DataLoader(self.train_dataset, batch_size=None, generator=torch.Generator())

    def compute_loss(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> torch.Tensor:
        settings = self._record.settings
        terms = inputs["pool"].loss(model, inputs["number"], settings.temperature, settings.mask_equal)
        loss = torch.stack(list(terms.values())).sum()
        if not loss.isfinite():
            raise UsageError(f"The loss is {loss.item()} at step {self.state.global_step + 1}. Lower --learning-rate.")
        self._terms.append({name: term.detach() for name, term in terms.items()})
        return loss

    def log(self, logs: dict[str, float], *more: Any, **named: Any) -> None:
        if "loss" in logs:
            logs |= {name: torch.stack([terms[name] for terms in self._terms]).mean().item() for name in self._terms[0]}
            self._terms.clear()
        super().log(logs, *more, **named)


class _Checkpointer(TrainerCallback):  # type: ignore[misc]
    """Shows progress, and decides when to save and stop."""

    def __init__(self, feed: Feed, record: StudentRecord, out: Path) -> None:
        self._feed, self._record, self._out = feed, record, out
        self._signalled = False
        self.stopped_by: BaseException | None = None

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        def note(number: int, _: object) -> None:
            if self._signalled and number == signal.SIGINT and processes.count() == 1:  # a launcher repeats signals
                raise KeyboardInterrupt
            if not self._signalled and processes.rank() == 0:
                os.write(2, b"\nEnding this step, to save it.\n")  # logging is not safe in a signal's handler
            self._signalled = True

        main = threading.current_thread() is threading.main_thread()
        earlier = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM) if main}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    def reason_to_stop(self, fault: BaseException | None) -> BaseException | None:
        """Any process's, so that all stop together."""
        return next(filter(None, processes.from_all(KeyboardInterrupt() if self._signalled else fault)), None)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        hidden = True if processes.rank() else None
        self._bar = tqdm(desc="training", total=state.max_steps, initial=state.global_step, unit="step", disable=hidden)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.update()
        if state.global_step == state.max_steps:
            control.should_log, control.should_save = True, False  # the student itself is saved next
            return
        if reason := self.reason_to_stop(self._feed.fault()):
            log.info("Stopping after step %d, with a checkpoint. The same command resumes.", state.global_step)
            self.stopped_by = reason
            control.should_save = control.should_training_stop = True

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if "loss" in logs:
            terms = ", ".join(f"{name} {logs[name]:.3f}" for name in ("contrastive", "qry_lm", "pos_lm"))
            self._bar.set_postfix_str(terms)
            if self._bar.disable:
                log.info("step %d of %d: %s", state.global_step, state.max_steps, terms)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        processes.wait_for_all()
        if processes.rank() == 0:
            latest = self._out / CHECKPOINTS / f"checkpoint-{state.global_step}"
            _mark_complete(latest, self._out, self._record, state.global_step)
        processes.wait_for_all()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.close()


def _mark_complete(folder: Path, out: Path, record: StudentRecord, step: int) -> None:
    """Mark `folder` as whole once all of it is on disk, and only then delete the checkpoints that it replaces."""
    write_cards(folder, record.model_copy(update={"step": step}))
    for path in filter(Path.is_file, folder.iterdir()):
        if not path.name.startswith("."):  # closing the lock's file would drop the lock
            with path.open("rb") as file:
                os.fsync(file.fileno())
    write_record(folder, record, step)
    for earlier in set(checkpoints(out, whole=False)) - {folder}:
        shutil.rmtree(earlier, ignore_errors=True)  # NFS keeps a file that is still mapped
