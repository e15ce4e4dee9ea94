"""What a source holds and lacks, found without a teacher."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from tqdm import tqdm

from distill.config import Config
from distill.core.errors import file_errors
from distill.core.files import given_path
from distill.core.ids import input_id
from distill.core.records import Fault
from distill.core.tables import counts, formatted
from distill.core.teacher_settings import USUAL_LIMITS, ImageSettings
from distill.images.fitter import Fitter, Fitting
from distill.images.fitting import ImageFault
from distill.images.folder import ImageFolder
from distill.preview.losses import Losses, losses_text
from distill.runtime.scratch import IdCounter
from distill.sources.clips import Hint
from distill.sources.inputs import SourceInput, sides_of
from distill.sources.opening import open_source
from distill.sources.pairs import Sample, SourcePair
from distill.sources.source import Source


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
    pos_kind: str | None = None,
    corpus: str | Path | None = None,
    qrels: str | Path | None = None,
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
        pos_kind=pos_kind,
        corpus=given_path(corpus),
        qrels=given_path(qrels),
        require_images=False,
    )
    return count_source(opened, Sample(limit, sample_seed), USUAL_LIMITS, progress)


def count_source(source: Source, sample: Sample, limits: ImageSettings, visible: bool) -> dict[str, Any]:
    """Count as a run would: images with the same bytes are one input, and a dropped pair has no inputs."""
    whole, subsets, seen = _Counts(), defaultdict[str, _Counts](_Counts), IdCounter()
    problems, losses, total = [], Losses(), sum(sample.sizes(source).values())
    examined = _decoded_pairs(source, sample, limits, losses)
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
        "images": losses.as_json(),
        "tables": list(map(str, source.tables)),
        "image_root": str(source.image_root),
        "unused_columns": list(source.unused_columns),
        "lacking_images": source.lacking_images,
        "problems": problems,
    }


def _decoded_pairs(
    source: Source, sample: Sample, limits: ImageSettings, losses: Losses
) -> Iterator[tuple[SourcePair, list[tuple[SourceInput, str | Fault]]]]:
    """Each side with an id of its input, or its fault."""
    fitter = Fitter(ImageFolder(source.image_root), limits, with_losses=True)

    def begun() -> Iterator[tuple[SourcePair, list[tuple[SourceInput, Fitting]]]]:
        for _, pairs in groupby(sample.pairs(source), lambda pair: source.files[0][1] and pair.subset):
            fitter.images.forget_archives()
            for pair in pairs:
                sides = sides_of(pair)
                yield pair, [(side, fitter.begin(None if side.fault else side.image_path, side.kind)) for side in sides]

    def decoded(side: SourceInput, images: Fitting, hint: Hint) -> tuple[SourceInput, str | Fault]:
        try:
            images.jpegs()
        except ImageFault as error:
            return side, error.fault
        losses.add(images, hint.skips_frames and not side.fault)
        return side, side.fault or input_id(side.role, side.text, images.digest, side.kind)

    for pair, sides in fitter.ahead(begun()):
        yield pair, [decoded(*side, hint) for side, hint in zip(sides, pair.fields.hints, strict=True)]


def check_text(found: Mapping[str, Any]) -> str:
    problems = ["{dataset_name}, row {row}, {side}: {reason}: {detail}".format_map(item) for item in found["problems"]]
    table: list[Sequence[str]] = [("subset", "pairs", "usable", "inputs", "kinds of input", "dropped pairs")]
    for name, own in [*found["subsets"].items(), ("all", found)]:
        figures = (f"{figure:,}" for figure in (own["pairs"]["read"], own["pairs"]["usable"], own["inputs"]["total"]))
        table.append((name, *figures, counts(own["inputs"]["kinds"]), counts(own["reasons"])))
    lost, (first, *others) = "\n".join(f"{line}." for line in losses_text(found["images"])), found["tables"]
    read = f"Read {first}{f' and {len(others)} more' if others else ''}. Image paths start from {found['image_root']}."
    return "\n\n".join(filter(None, ("\n".join(problems), formatted(table), lost, read)))
