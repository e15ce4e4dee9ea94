"""Stored encodings. An evaluation resumes from them, and can try another readout without generating again."""

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from distill.core.errors import log
from distill.core.files import replacing
from distill.core.settings import FORMAT_VERSION, require_known_version


class Encoding(NamedTuple):
    text: str
    """What the student wrote, without its EOS."""
    finish_reason: str
    well_formed: bool | None
    """None in a variant without generation."""
    missing: tuple[str, ...]
    """The tokens that were not written, and so have the last token's state."""
    states: dict[str, npt.NDArray[np.float32]]


class StoredEncoding(NamedTuple):
    key: str
    encoding: Encoding
    batch_size: int
    batch_seconds: float


def write_part(folder: Path, rows: Sequence[StoredEncoding]) -> None:
    """Each call writes a new file, and writes it atomically, so processes need no lock."""
    encodings = [row.encoding for row in rows]
    columns = {
        "key": [row.key for row in rows],
        "batch_size": [row.batch_size for row in rows],
        "batch_seconds": [row.batch_seconds for row in rows],
        **{name: [getattr(encoding, name) for encoding in encodings] for name in Encoding._fields if name != "states"},
        **{token: [encoding.states[token] for encoding in encodings] for token in encodings[0].states},
    }
    batch = pa.record_batch(columns, metadata={"format_version": str(FORMAT_VERSION)})
    with replacing(folder / f"{secrets.token_hex(8)}.arrow") as file, pa.ipc.new_file(file, batch.schema) as writer:
        writer.write(batch)


def read_parts(folder: Path, tokens: Sequence[str]) -> dict[str, StoredEncoding]:
    """By key. The states stay on disk until they are used."""
    kept = {}
    for path in sorted(folder.glob("[!.]*.arrow")):
        try:
            batch = pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0)
        except (pa.ArrowException, OSError):
            log.warning("%s is damaged. Its inputs are encoded again, and it can be deleted.", path)
            continue
        require_known_version(int(batch.schema.metadata[b"format_version"]), path)
        states = {token: batch[token].flatten().to_numpy().reshape(len(batch), -1) for token in tokens}
        for number, row in enumerate(batch.drop_columns(list(tokens)).to_pylist()):
            row_states = {token: token_states[number] for token, token_states in states.items()}
            encoding = Encoding(
                row["text"], row["finish_reason"], row["well_formed"], tuple(row["missing"]), row_states
            )
            kept[row["key"]] = StoredEncoding(row["key"], encoding, row["batch_size"], row["batch_seconds"])
    return kept
