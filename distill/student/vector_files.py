"""`embed`: a vector and the generated evidence for each distinct input of a source, as Parquet files."""

import secrets
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from tqdm import tqdm

from distill.core.errors import UsageError, first_line, log
from distill.core.files import replacing
from distill.core.ids import digest, digest_bytes
from distill.core.settings import FORMAT_VERSION, require_known_version
from distill.core.teacher_settings import ImageSettings
from distill.images.fitting import ImageFault, as_jpeg
from distill.images.folder import ImageFolder
from distill.metrics.recall import require_finite
from distill.runtime.scratch import IdCounter
from distill.sources.inputs import sides_of
from distill.sources.pairs import Sample
from distill.sources.source import Source
from distill.store.folder import require_outside_runs
from distill.store.lock import locked
from distill.student.backend import Backend
from distill.student.data.prompts import NamedInput
from distill.student.evaluation.scoring import vectors
from distill.training import processes

_SAVE_EVERY_S = 30
_FELL_BACK = "fell back"
_TEXT_COLUMNS = ("id", "side", "dataset_name", "text", "image_path", "evidence")

_Row = tuple[dict[str, Any], NamedInput]  # what the source gives of a row, and what the student gets


def embed(
    backend: Backend, tokens: Sequence[str], source: Source, sample: Sample, to: Path
) -> tuple[Counter[str], int]:
    """Returns the number of inputs that are `new`, `stored` from before, and `unreadable`. And how many fell back."""
    require_outside_runs(to, "--to")
    made_by, counts = digest("embedded", backend.id, tokens), Counter(new=0, stored=0, unreadable=0)
    with nullcontext() if processes.rank() else locked(to, "embed"):
        stored, fell_back = _stored_ids(to, made_by, tokens)
        processes.wait_for_all()
        unsaved: list[dict[str, Any]] = []
        saved_at = time.monotonic()
        try:
            with processes.fitting_in_memory("Lower --batch-size."):
                for row, made in backend.encode(_lacking(source, sample, stored, fell_back, counts)):
                    vector = vectors([made], tokens)[0]
                    unsaved.append(row | {"evidence": made.text, "well_formed": made.well_formed, "vector": vector})
                    counts["new"] += 1
                    counts[_FELL_BACK] += made.falls_back(tokens)
                    if time.monotonic() > saved_at + _SAVE_EVERY_S:
                        rows, unsaved, saved_at = unsaved, [], time.monotonic()
                        _write_part(to, rows, made_by)
        finally:
            if unsaved:
                _write_part(to, unsaved, made_by)
        total = Counter[str]()
        for each in processes.from_all(counts):
            total.update(each)
    if others := len(stored) - total["stored"]:
        log.warning("%s also holds %d inputs that this command did not read. They stay.", to, others)
    return total, total.pop(_FELL_BACK, 0)


def _lacking(
    source: Source, sample: Sample, stored: IdCounter, fell_back: IdCounter, counts: Counter[str]
) -> Iterator[_Row]:
    """This process's share of the inputs that have no row yet."""
    images, seen, addresses = ImageFolder(source.image_root), IdCounter(), IdCounter()
    hidden = True if processes.rank() else None
    for pair in tqdm(
        sample.pairs(source), "embedding", sum(sample.sizes(source).values()), unit="pair", disable=hidden
    ):
        for side in sides_of(pair):
            if addresses.add(digest("side", side.address, side.named_kind, side.fault and pair.id)):
                continue
            input_id = None
            try:
                if side.fault:
                    raise ImageFault(side.fault.reason, side.fault.detail)
                image = images.read(side.image_path) if side.image_path else None
                input_id = side.id(None if image is None else digest_bytes(image))
                if seen.add(input_id) or not processes.owns(input_id):
                    continue
                if input_id in stored:
                    counts["stored"] += 1
                    counts[_FELL_BACK] += input_id in fell_back
                    continue
                if image is not None:
                    as_jpeg(image, ImageSettings())  # a broken image costs its own row, and not its batch
            except ImageFault as error:
                if processes.owns(input_id or side.address):
                    counts["unreadable"] += 1
                    detail = error.about(side.image_path or side.role).detail
                    log.warning("Left out: %s, row %d (%s: %s).", pair.subset, pair.row, error.reason, detail)
                continue
            place = {"id": input_id, "side": side.role, "dataset_name": pair.subset}
            name = side.image_path or repr(side.text[:40])
            yield place | {"text": side.text, "image_path": side.image_path}, (side.text, image, name)


def _stored_ids(to: Path, made_by: str, tokens: Sequence[str]) -> tuple[IdCounter, IdCounter]:
    """All, and those whose vector fell back."""
    ids, fell_back = IdCounter(), IdCounter()
    for path in sorted(to.glob("[!.]*.parquet")):
        try:
            metadata = (file := pq.ParquetFile(path)).schema_arrow.metadata or {}
            if b"made_by" in metadata:
                require_known_version(int(metadata[b"format_version"]), path)
            if metadata.get(b"made_by") != made_by.encode():
                raise UsageError(f"{path} is not from this student with these options. Choose another --to.")
            if int(metadata[b"format_version"]) < 3:  # which stored any vector
                numbers = pc.list_flatten(file.read(["vector"])["vector"]).to_numpy()
                require_finite(numbers, f"Some vectors in {path}", "Delete it, and its rows are made again.")
            for row in file.read(["id", "evidence"]).to_pylist():
                ids.add(row["id"])
                if not all(token in row["evidence"] for token in tokens):
                    fell_back.add(row["id"])
        except (pa.ArrowException, OSError) as error:
            raise UsageError(
                f"{path} is damaged ({first_line(error)}). Delete it, and its rows are made again."
            ) from None
    return ids, fell_back


def _write_part(to: Path, rows: list[dict[str, Any]], made_by: str) -> None:
    columns = dict.fromkeys(_TEXT_COLUMNS, pa.string())
    columns |= {"well_formed": pa.bool_(), "vector": pa.list_(pa.float32(), len(rows[0]["vector"]))}
    schema = pa.schema(columns, {"format_version": str(FORMAT_VERSION), "made_by": made_by})
    with replacing(to / f"part-{time.time_ns()}-{secrets.token_hex(2)}.parquet") as file:
        pq.write_table(pa.Table.from_pylist(rows, schema), file, compression="zstd")
