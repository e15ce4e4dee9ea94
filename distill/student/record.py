"""A student's record: how it was trained, and how it is prompted and read. It is written last, after the weights."""

import re
import secrets
from pathlib import Path
from typing import Any

from distill.core.errors import UsageError
from distill.core.files import replacing, write_json
from distill.core.settings import FrozenModel, read_versioned
from distill.student.settings import TrainSettings
from distill.training.folder import STUDENT_RECORD, last_saved, require_same_terms

ASK_WEIGHTS = "evialign_weights"  # given this variable, a student's chat template starts with its `weights_id`

_SIGNATURE = re.compile(rf"\{{\{{ '\w+' if {ASK_WEIGHTS} is defined else '' }}}}")
_STUDENT_FORMAT = 3
_FREE = {"batch_size", "pool", "gradient_checkpointing", "save_steps"}  # given the pool's size, they change no update


class StudentRecord(FrozenModel):
    format_version: int = _STUDENT_FORMAT
    model: str
    """What training started from."""
    base_digest: str | None = None
    """For adapters, a hash of that model's weights. Format 1 has none."""
    variant: str
    shards_fingerprint: str
    pairs_fingerprint: str
    """The same for matched variants."""
    instruction: str
    labels: tuple[str, ...]
    tokens: tuple[str, ...]
    written_tokens: tuple[str, ...]
    read_tokens: tuple[str, ...]
    fixed_ids: tuple[int, ...] | None
    """In a variant without generation, the ids that follow every prompt."""
    max_new_tokens: int
    settings: TrainSettings
    processes: int
    contrastive_pool: int
    """The pairs that one contrastive loss compares."""
    steps: int
    step: int = 0
    weights_id: str = ""
    """New each time weights are saved, so that no encoding is taken for that of other weights."""

    @property
    def chunks(self) -> int:
        """The batches that each process has of one pool."""
        return self.contrastive_pool // (self.settings.batch_size * self.processes)

    def require_same_training(self, wanted: "StudentRecord", folder: Path) -> None:
        require_same_terms(folder, self._terms(), wanted._terms())

    def choose(self, names: list[str] | None) -> tuple[str, ...]:
        """The tokens to read, each named with or without its brackets. By default the variant's own."""
        if names is None:
            return self.read_tokens
        known = {token[1:-1].casefold(): token for token in self.written_tokens}
        chosen = {known.get(name.strip("<>").casefold()) for name in names}
        if None in chosen or not chosen:
            offered = ", ".join(token[1:-1] for token in self.written_tokens)
            raise UsageError(f"Cannot read {','.join(names)!r}: the readouts of {self.variant} are {offered}.")
        return tuple(token for token in self.written_tokens if token in chosen)

    def _terms(self) -> dict[str, Any]:
        ours = self.model_dump(include={"model", "variant", "shards_fingerprint", "instruction", "contrastive_pool"})
        return ours | self.settings.model_dump(exclude=_FREE)


def read_record(folder: Path) -> StudentRecord:
    if not (folder / STUDENT_RECORD).is_file():
        if checkpoint := last_saved(folder, STUDENT_RECORD):
            raise UsageError(f"The training of {folder} has not ended. Resume it, or give {checkpoint}.")
        raise UsageError(f"{folder} is not a student: it has no {STUDENT_RECORD}. Make one with `distill train`.")
    return StudentRecord.parse(read_versioned(folder / STUDENT_RECORD, _STUDENT_FORMAT), str(folder / STUDENT_RECORD))


def write_record(folder: Path, record: StudentRecord, step: int) -> None:
    """The chat template learns the id too. A server loads it with the weights, and so can say which it has."""
    saved = record.model_copy(
        update={"format_version": _STUDENT_FORMAT, "step": step, "weights_id": secrets.token_hex(16)}
    )
    if (path := folder / "chat_template.jinja").is_file():
        template = _SIGNATURE.sub("", path.read_bytes().decode())
        with replacing(path) as file:
            file.write(f"{{{{ '{saved.weights_id}' if {ASK_WEIGHTS} is defined else '' }}}}{template}".encode())
    write_json(folder / STUDENT_RECORD, saved.model_dump(mode="json"))
