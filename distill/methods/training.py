"""What DALR and DASD share of training: a table of terms, a folder that resumes, and their part of the loop."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from transformers import set_seed

from distill.core.errors import UsageError, log
from distill.core.files import write_json
from distill.core.settings import FORMAT_VERSION, read_versioned
from distill.methods.settings import MethodSettings
from distill.store.lock import locked
from distill.training import processes
from distill.training.folder import METHOD_RECORD, TRAINING, last_saved, require_own, require_same_terms
from distill.training.loop import Loop
from distill.training.seen import Keys, write_seen

Step = TypeVar("Step")


class Term(NamedTuple, Generic[Step]):
    weight: float
    loss: Callable[[Step], torch.Tensor]


def weighted(terms: Mapping[str, Term[Step]], step: Step, without: Collection[str]) -> dict[str, torch.Tensor]:
    return {name: term.weight * term.loss(step) for name, term in terms.items() if name not in without}


def read_method(folder: Path) -> dict[str, Any]:
    if not (folder / METHOD_RECORD).is_file():
        raise UsageError(f"{folder} is not a finished model of DALR or DASD: it has no {METHOD_RECORD}.")
    return read_versioned(folder / METHOD_RECORD)


def claim(out: Path) -> None:
    """Mark a folder as ours before anything is stored in it."""
    require_own(out, METHOD_RECORD)
    out.mkdir(parents=True, exist_ok=True)
    (out / f".{TRAINING}.lock").touch()


class Training:
    """One model's folder. `data` is a hash of all that it is trained on, and `seen` the keys of the captions."""

    def __init__(
        self,
        method: str,
        settings: MethodSettings,
        data: str,
        out: Path,
        terms: Collection[str],
        seen: Sequence[Keys | None],
    ) -> None:
        if unknown := set(settings.without) - set(terms):
            raise UsageError(f"No term {min(unknown)!r} to go without. The terms are {', '.join(terms)}.")
        if processes.count() > 1:
            raise UsageError(f"{method.upper()} trains in one process. Start it without a launcher.")
        self.settings, self.out, self.first_step, self._seen = settings, out, 0, seen
        self._record = {"method": method, "data": data, **settings.model_dump(mode="json", exclude={"save_steps"})}
        self.saved = self._progress()

    @contextmanager
    def started(self) -> Iterator[None]:
        with locked(self.out, TRAINING), processes.fitting_in_memory("Lower --batch-size."):
            self.saved = self._progress()
            set_seed(self.settings.seed)
            log.info(
                "Training %s%s.", self.out, f", resuming after step {self.first_step:,}" if self.first_step else ""
            )
            yield

    def write_record(self, folder: Path, step: int) -> None:
        write_seen(folder, *self._seen)
        write_json(folder / METHOD_RECORD, {"format_version": FORMAT_VERSION, **self._record, "step": step})

    def _progress(self) -> Path | None:
        if not (saved := last_saved(self.out, METHOD_RECORD)):
            return None
        require_same_terms(self.out, record := read_method(saved), self._record)
        self.first_step = record["step"]
        return saved


class Batches(torch.utils.data.IterableDataset):  # type: ignore[misc]
    def __init__(self, batches: Iterable[dict[str, Any]]) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self._batches)


class MethodLoop(Loop):
    def __init__(
        self, model: Any, batches: Iterable[dict[str, Any]], steps: int, training: Training, **options: Any
    ) -> None:
        self._training, settings = training, training.settings
        options |= {"seed": settings.seed, "save_steps": settings.save_steps}
        super().__init__(model, Batches(batches), steps, training.out, **options)

    def write_record(self, folder: Path, step: int) -> None:
        self._training.write_record(folder, step)
