"""The training loop of the student, DALR and DASD.

It is transformers' Trainer, with a loss of named terms, a progress bar, and checkpoints that are whole or ignored.
"""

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
from tqdm import tqdm
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

from distill.core.errors import DiskError, UsageError, first_line, log
from distill.training import processes
from distill.training.folder import CHECKPOINTS, checkpoints

_LOG_LINES = 200


def rate_share(step: int, steps: int, warmup: float) -> float:
    """A linear warm-up, then a cosine. Unlike transformers' own, it starts above 0, so that every step trains."""
    rising = math.ceil(warmup * steps)
    if step < rising:
        return (step + 1) / rising
    return (1 + math.cos(math.pi * (step - rising) / max(1, steps - rising))) / 2


class Loop(Trainer):  # type: ignore[misc]
    """A subclass gives `terms` and `write_record`. The `feed` must start at the step that training resumes from."""

    def __init__(self, model: Any, feed: Any, steps: int, out: Path, processor: Any = None, **options: Any) -> None:
        arguments = TrainingArguments(
            output_dir=str(out / CHECKPOINTS),
            max_steps=max(1, steps),  # an untrained model is only saved
            use_cpu=not torch.cuda.is_available(),
            ignore_data_skip=True,
            logging_steps=max(1, steps // _LOG_LINES),
            disable_tqdm=True,
            report_to="none",
            **options,
        )
        arguments._n_gpu = min(arguments.n_gpu, 1)  # or one process would split each batch's sequences over all GPUs
        super().__init__(model, arguments, train_dataset=feed, processing_class=processor)
        self.model_accepts_loss_kwargs = False  # so the Trainer averages the loss over accumulated batches
        self._steps, self._out = steps, out
        self._terms: list[dict[str, torch.Tensor]] = []
        self.logged_terms: list[str] = []
        self._checkpointer = _Checkpointer(self)
        self.remove_callback(PrinterCallback)
        self.add_callback(self._checkpointer)

    def terms(self, model: Any, inputs: dict[str, Any]) -> dict[str, torch.Tensor]:
        """The loss is their sum."""
        raise NotImplementedError

    def write_record(self, folder: Path, step: int) -> None:
        """Write the file that marks a checkpoint, or the result, as whole."""
        raise NotImplementedError

    def fault(self) -> BaseException | None:
        """An error that the next step would raise. If it is known this early, a checkpoint is saved first."""
        return None

    def save_result(self) -> None:
        self.save_model(str(self._out))

    def fit(self, checkpoint: Path | None) -> None:
        """Train to the last step, and save the result. A signal or a fault ends it early, after a checkpoint."""
        checkpointer, ended = self._checkpointer, False
        with checkpointer.catching_signals(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "FSDP2-wrapped module .* returned a view")  # we change none in place
            try:
                if self._steps:
                    self.train(resume_from_checkpoint=checkpoint and str(checkpoint))
                if ended := not checkpointer.stopped_by:
                    self._finish()
            except Exception as error:
                if ended or self.control.should_save:  # safetensors and PyTorch have their own errors for a full disk
                    advice = "If the disk is full, make room. The same command resumes."
                    raise DiskError(f"Cannot save in {self._out} ({first_line(error)}). {advice}") from error
                raise
        if reason := checkpointer.stopped_by or checkpointer.reason_to_stop(None):
            raise reason

    def _finish(self) -> None:
        self.save_result()
        if processes.rank() == 0:
            self.state.save_to_json(str(self._out / "trainer_state.json"))
            self.mark_complete(self._out, self._steps)
            with suppress(OSError):
                (self._out / CHECKPOINTS).rmdir()

    def mark_complete(self, folder: Path, step: int) -> None:
        """Mark `folder` as whole once all of it is on disk, and only then delete the checkpoints that it replaces."""
        for path in filter(Path.is_file, folder.iterdir()):
            if not path.name.startswith("."):  # closing the lock's file would drop the lock
                with path.open("rb") as file:
                    os.fsync(file.fileno())
        self.write_record(folder, step)
        for earlier in set(checkpoints(self._out)) - {folder}:
            shutil.rmtree(earlier, ignore_errors=True)  # NFS keeps a file that is still mapped

    def get_train_dataloader(self) -> Any:
        # With a generator of its own, a resumed loader draws nothing from the one that dropout uses.
        return torch.utils.data.DataLoader(self.train_dataset, batch_size=None, generator=torch.Generator())

    def compute_loss(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> torch.Tensor:
        terms = self.terms(model, inputs)
        loss = torch.stack(list(terms.values())).sum()
        if not loss.isfinite():
            raise UsageError(f"The loss is {loss.item()} at step {self.state.global_step + 1}. Lower --learning-rate.")
        self._terms.append({name: term.detach() for name, term in terms.items()})
        return loss

    def log(self, logs: dict[str, float], *more: Any, **named: Any) -> None:
        if "loss" in logs:
            self.logged_terms = list(dict.fromkeys(name for terms in self._terms for name in terms))
            for name in self.logged_terms:
                logs[name] = torch.stack([terms[name] for terms in self._terms if name in terms]).mean().item()
            self._terms.clear()
        super().log(logs, *more, **named)


class _Checkpointer(TrainerCallback):  # type: ignore[misc]
    """Shows progress, and decides when to save and stop."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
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
        if reason := self.reason_to_stop(self._loop.fault()):
            log.info("Stopping after step %d, with a checkpoint. The same command resumes.", state.global_step)
            self.stopped_by = reason
            control.should_save = control.should_training_stop = True

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if "loss" in logs:
            terms = ", ".join(f"{name} {logs[name]:.3f}" for name in self._loop.logged_terms)
            self._bar.set_postfix_str(terms)
            if self._bar.disable:
                log.info("step %d of %d: %s", state.global_step, state.max_steps, terms)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        processes.wait_for_all()
        if processes.rank() == 0:
            self._loop.mark_complete(Path(args.output_dir, f"checkpoint-{state.global_step}"), state.global_step)
        processes.wait_for_all()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.close()
