"""What a source holds and lacks, found without a teacher."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

from tqdm import tqdm

from distill.config import Config
from distill.core.errors import file_errors
from distill.core.ids import digest_bytes, input_id
from distill.core.records import Fault
from distill.core.tables import counts, formatted
from distill.core.teacher_settings import ImageSettings
from distill.images.fitting import ImageFault, as_jpeg
from distill.images.folder import ImageFolder
from distill.runtime.scratch import IdCounter
from distill.sources.inputs import SourceInput, sides_of
from distill.sources.pairs import SourcePair, quotas, read_pairs
from distill.sources.source import Source, open_source

_THREADS = 8
_PAIRS_AHEAD = 16


class _Counts:
    def __init__(self) -> None:
        self.pairs = 0
        self.kinds: Counter[str] = Counter()
        self.reasons: Counter[str] = Counter()

    def as_json(self) -> dict[str, Any]:
        dropped = self.reasons.total()
        return {
            "pairs": {"read": self.pairs, "usable": self.pairs - dropped, "dropped": dropped},
            "inputs": {"total": self.kinds.total(), "kinds": dict(self.kinds.most_common())},
            "reasons": dict(self.reasons.most_common()),
        }


@file_errors()
def check(
    source: str | Path,
    *,
    images: str | Path | None = None,
    subsets: Sequence[str] | None = None,
    split: str | None = None,
    columns: Mapping[str, str] | None = None,
    qry_kind: str | None = None,
    limit: int | None = None,
    sample_seed: int = 0,
    progress: bool = True,
) -> dict[str, Any]:
    """What `distill check --json` prints. Every image is decoded."""
    config = Config.load(
        source=source, out=".", images=images, subsets=subsets, qry_kind=qry_kind, limit=limit, sample_seed=sample_seed
    )
    opened = open_source(
        str(config.source),
        config.subsets,
        split,
        config.images,
        columns,
        purpose="training",
        qry_kind=config.qry_kind,
        require_images=False,
    )
    return _count_source(opened, limit, sample_seed, progress)


def _count_source(source: Source, limit: int | None, seed: int, visible: bool) -> dict[str, Any]:
    """Count as a run would: images with the same bytes are one input, and a dropped pair has no inputs."""
    whole, subsets, seen = _Counts(), defaultdict[str, _Counts](_Counts), IdCounter()
    problems = []
    total = sum(quotas(source.sizes, limit).values())
    examined = _decoded_pairs(source, read_pairs(source, limit, seed))
    for pair, sides in tqdm(examined, "checking", total, unit="pair", delay=2, disable=None if visible else True):
        faults = [(side, found) for side, found in sides if isinstance(found, Fault)]
        new = [side.kind for side, found in sides if not faults and not seen.add(str(found))]
        for own in (whole, subsets[pair.subset]):
            own.pairs += 1
            own.kinds.update(new)
            own.reasons.update(fault.reason for _, fault in faults[:1])
        if pair.subset not in source.lacking_images:  # one line says that for the whole subset
            place = {"dataset_name": pair.subset, "row": pair.row}
            for side, fault in faults[: 1 if pair.fields.fault else 2]:
                problems.append(place | {"side": side.role, "reason": fault.reason, "detail": fault.detail})
    return whole.as_json() | {
        "subsets": {name: own.as_json() for name, own in subsets.items()},
        "tables": [str(path) for path, _ in source.files],
        "image_root": str(source.image_root),
        "unused_columns": list(source.unused_columns),
        "lacking_images": source.lacking_images,
        "problems": problems,
    }


def _decoded_pairs(
    source: Source, pairs: Iterator[SourcePair]
) -> Iterator[tuple[SourcePair, list[tuple[SourceInput, str | Fault]]]]:
    """Each side with an id of its input, or its fault. Images are read in order, and decoded side by side."""
    images = ImageFolder(source.image_root)

    def begin(side: SourceInput) -> str | Fault | Future[str | Fault]:
        if side.fault or not side.image_path:
            return side.fault or side.id(None)
        try:
            return threads.submit(_decode, side, images.read(side.image_path))
        except ImageFault as error:
            return error.about(side.image_path)

    with ThreadPoolExecutor(_THREADS) as threads:
        while batch := list(islice(pairs, _PAIRS_AHEAD)):
            if batch[0].subset != batch[-1].subset and source.files[0][1]:
                images.forget_archives()
            for pair, sides in [(pair, [(side, begin(side)) for side in sides_of(pair)]) for pair in batch]:
                yield (
                    pair,
                    [(side, result.result() if isinstance(result, Future) else result) for side, result in sides],
                )


def _decode(side: SourceInput, data: bytes) -> str | Fault:
    try:
        as_jpeg(data, ImageSettings())
    except ImageFault as error:
        return error.about(str(side.image_path))
    return input_id(side.role, side.text, digest_bytes(data), side.kind)


def check_text(found: Mapping[str, Any]) -> str:
    problems = ["{dataset_name}, row {row}, {side}: {reason}: {detail}".format_map(item) for item in found["problems"]]
    table: list[Sequence[str]] = [("subset", "pairs", "usable", "inputs", "kinds of input", "dropped pairs")]
    for name, own in [*found["subsets"].items(), ("all", found)]:
        figures = (f"{figure:,}" for figure in (own["pairs"]["read"], own["pairs"]["usable"], own["inputs"]["total"]))
        table.append((name, *figures, counts(own["inputs"]["kinds"]), counts(own["reasons"])))
    first, *others = found["tables"]
    read = f"Read {first}{f' and {len(others)} more' if others else ''}. Image paths start from {found['image_root']}."
    return "\n\n".join(filter(None, ("\n".join(problems), formatted(table), read)))
