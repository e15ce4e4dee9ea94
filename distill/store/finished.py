"""The notes in `finished/`: what `verify`, `run --verify` and `mine` have made, once they have ended.

A build learns of them from these notes alone, so a command that fails changes no row.
"""

from pathlib import Path

from distill.core.errors import log
from distill.core.files import replacing
from distill.core.judge_settings import JudgeRecord
from distill.core.settings import FORMAT_VERSION, FrozenModel, require_known_version
from distill.store.folder import FINISHED
from distill.store.journal import decode, encode, journal_files, next_journal


class Scoring(FrozenModel):
    judge: JudgeRecord
    whole: bool = True
    """It was neither a sample nor one partition's."""
    scores: dict[str, int] | None
    """The records that each of this judge's files had by then. Only those count. None until a folder is upgraded."""
    revised: dict[str, int] | None = None
    """Of `run --verify`: the size that each file of replies had. Only their revisions count."""


class Mining(FrozenModel):
    encoder: str = ""
    negatives: int = 0
    """For each query. 0 takes them back."""
    file: str = ""
    """In `negatives/`."""


Notes = dict[str, Scoring | Mining]  # by name, oldest first


def write_note(run: Path, note: Scoring | Mining) -> None:
    journal = next_journal(run / FINISHED, "scoring" if isinstance(note, Scoring) else "mining")
    store_note(run, journal.path.name, note)


def store_note(run: Path, name: str, note: Scoring | Mining) -> None:
    with replacing(run / FINISHED / name) as file:
        file.write(encode({"format_version": FORMAT_VERSION, "note": note.model_dump(mode="json")}))


def read_notes(run: Path) -> Notes:
    notes: Notes = {}
    for path in journal_files(run / FINISHED):
        if record := decode(path.read_bytes()):
            require_known_version(record["format_version"], path)
            notes[path.name] = (Mining if path.stem.endswith("mining") else Scoring).parse(record["note"], str(path))
        else:
            log.warning("%s is damaged, and is not used. Delete it, and repeat the command that it is from.", path)
    return notes
