"""`embed`: a vector and the generated evidence for each distinct input of a source, as Parquet files."""

import secrets
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from tqdm import tqdm

from distill.core.errors import UsageError, first_line, log
from distill.core.files import replacing
from distill.core.ids import digest, digest_bytes
from distill.core.records import each_image, per_image
from distill.core.settings import FORMAT_VERSION, require_known_version
from distill.images.fitter import Fitter, Fitting
from distill.images.fitting import ImageFault
from distill.images.folder import ImageFolder
from distill.metrics.recall import require_finite
from distill.runtime.scratch import IdCounter
from distill.sources.inputs import SourceInput, sides_of
from distill.sources.pairs import Sample, SourcePair, corpus_pairs
from distill.sources.source import Source
from distill.store.folder import require_outside_runs
from distill.store.lock import locked
from distill.student.backend import Backend
from distill.student.data.prompts import NamedInput
from distill.student.evaluation.scoring import vectors
from distill.student.settings import image_limits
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
        # A folder of an earlier release lacks the column, and readers want the same columns in all its files.
        with_paths = all("image_paths" in pq.read_schema(path).names for path in to.glob("[!.]*.parquet"))
        processes.wait_for_all()
        unsaved: list[dict[str, Any]] = []
        saved_at = time.monotonic()
        try:
            with processes.fitting_in_memory("Lower --batch-size."):
                lacking = _lacking(source, sample, stored, fell_back, counts, backend.record.settings.max_pixels)
                for row, made in backend.encode(lacking):
                    vector = vectors([made], tokens)[0]
                    unsaved.append(row | {"evidence": made.text, "well_formed": made.well_formed, "vector": vector})
                    counts["new"] += 1
                    counts[_FELL_BACK] += made.falls_back(tokens)
                    if time.monotonic() > saved_at + _SAVE_EVERY_S:
                        rows, unsaved, saved_at = unsaved, [], time.monotonic()
                        _write_part(to, rows, made_by, with_paths)
        finally:
            if unsaved:
                _write_part(to, unsaved, made_by, with_paths)
        total = Counter[str]()
        for each in processes.from_all(counts):
            total.update(each)
    if others := len(stored) - total["stored"]:
        log.warning("%s also holds %d inputs that this command did not read. They stay.", to, others)
    return total, total.pop(_FELL_BACK, 0)


def _lacking(
    source: Source, sample: Sample, stored: IdCounter, fell_back: IdCounter, counts: Counter[str], max_pixels: int
) -> Iterator[_Row]:
    """This process's share of the inputs that have no row yet."""
    fitter, seen = Fitter(ImageFolder(source.image_root), image_limits(max_pixels)), IdCounter()

    def begun() -> Iterator[tuple[SourcePair, SourceInput, str | None, Fitting]]:
        for pair, side in _distinct_sides(source, sample):
            paths, input_id = () if side.fault else each_image(side.image_path), None
            with suppress(ImageFault):  # the fitter names it
                files = [fitter.images.read(path) for path in paths]
                input_id = None if side.fault else side.id(per_image(map(digest_bytes, files)))
            if input_id and (seen.add(input_id) or not processes.owns(input_id)):
                continue
            if input_id and input_id in stored:
                counts["stored"] += 1
                counts[_FELL_BACK] += input_id in fell_back
            else:
                yield pair, side, input_id, fitter.begin(paths, files=files if input_id else ())

    for pair, side, input_id, images in fitter.ahead(begun()):
        try:
            if side.fault:
                raise ImageFault(side.fault.reason, f"{side.role}: {side.fault.detail}")
            jpegs = images.jpegs()  # a broken image costs its own row, and not its batch
        except ImageFault as error:
            if processes.owns(input_id or side.address):
                counts["unreadable"] += 1
                log.warning("Left out: %s, row %d (%s: %s).", pair.subset, pair.row, error.reason, error)
            continue
        row = {"id": input_id, "side": side.role, "dataset_name": pair.subset, "text": side.text}
        paths = {"image_path": next(iter(images.paths), None), "image_paths": images.paths}
        yield row | paths, (side.text, jpegs, ", ".join(images.paths) or repr(side.text[:40]))


def _distinct_sides(source: Source, sample: Sample) -> Iterator[tuple[SourcePair, SourceInput]]:
    """Unless it is a sample, the whole corpus follows the pairs."""
    addresses, total = IdCounter(), sum(sample.sizes(source).values())
    pairs = chain(sample.pairs(source), () if sample.limit else corpus_pairs(source))
    hidden = True if processes.rank() else None
    for pair in tqdm(pairs, "embedding", None if source.corpus else total, unit="pair", disable=hidden):
        for side in sides_of(pair)[0 if pair.id else 1 :]:
            if not addresses.add(digest("side", side.address, side.named_kind, side.fault and (pair.id or pair.row))):
                yield pair, side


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


def _write_part(to: Path, rows: list[dict[str, Any]], made_by: str, with_paths: bool) -> None:
    columns = dict.fromkeys(_TEXT_COLUMNS, pa.string())
    if with_paths or any(len(row["image_paths"]) > 1 for row in rows):
        columns["image_paths"] = pa.list_(pa.string())
    columns |= {"well_formed": pa.bool_(), "vector": pa.list_(pa.float32(), len(rows[0]["vector"]))}
    schema = pa.schema(columns, {"format_version": str(FORMAT_VERSION), "made_by": made_by})
    with replacing(to / f"part-{time.time_ns()}-{secrets.token_hex(2)}.parquet") as file:
        pq.write_table(pa.Table.from_pylist(rows, schema), file, compression="zstd")
