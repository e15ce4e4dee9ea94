"""`export`: choose the shards, refuse what would be misread or overwritten, and write them."""

from pathlib import Path
from typing import NamedTuple

from distill.core.errors import UsageError
from distill.exchange.exporting import write_records
from distill.exchange.hub_parquet import write_parquet
from distill.shards.variant_folder import build_of, find_variants, pick_variant
from distill.store.folder import is_run, require_outside_runs
from distill.store.opening import open_run
from distill.targets.variants import DEFAULT_VARIANT, split_variant
from distill.validation.authors_trainer import why_misread


class ExportRequest(NamedTuple):
    format: str
    variant: str | None
    block_size: int | None
    seed: int | None
    instruction: Path | None
    images: Path | None
    force: bool
    license: str | None


def export_shards(folder: Path, to: Path, request: ExportRequest) -> int:
    format, variant, block_size, seed, instruction, images, force, license = request
    split_variant(variant or DEFAULT_VARIANT)
    if format not in ("authors", "parquet"):
        raise UsageError(f"No format {format!r}. The formats are authors and parquet.")
    if block_size is not None and block_size < 1:
        raise UsageError("--block-size must be at least 1.")
    if seed is not None and not block_size:
        raise UsageError(
            "--seed seeds the shuffle of --block-size. For other Mixed orders, use `distill build --seed`."
        )
    cards = find_variants(folder)
    if format == "authors" and not variant:
        variant = cards[folder].variant if folder in cards else DEFAULT_VARIANT
    shards = pick_variant(cards, variant) if variant else next(iter(cards), None)
    if not shards:
        raise UsageError(f"{folder} has no shards of {variant or 'any variant'}. Make them with `distill build`.")
    card = cards[shards]
    if format == "parquet":
        if block_size or instruction or images:
            raise UsageError("--block-size, --instruction and --images are for the authors' format, not for parquet.")
        return write_parquet({shards: card} if variant else cards, to, license)
    require_outside_runs(to, "--to")
    if license:
        raise UsageError("--license is for --format parquet.")
    run = open_run(home) if (home := build_of(shards)) and is_run(home) else None
    if to.is_dir() or (run and Path(run.manifest.config["source"]).resolve() == to.resolve()):
        raise UsageError(f"--to takes a file of its own, and {to} is a folder or the run's source.")
    if not force and (reason := why_misread(card, shards)):
        raise UsageError(f"The authors' trainer would misread {variant}: {reason}. To export anyway, add --force.")
    return write_records(
        shards, card, to, instruction, block_size, seed or 0, images or (run.image_root if run else None)
    )
