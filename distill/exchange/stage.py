"""`export`: choose the shards, refuse what would be misread or overwritten, and write them."""

from contextlib import nullcontext
from pathlib import Path

from distill.core.errors import UsageError, file_errors
from distill.core.files import given_path, image_root
from distill.exchange import ume
from distill.exchange.exporting import Order, write_authors
from distill.exchange.hub_parquet import write_parquet
from distill.exchange.table_images import ImageFiles
from distill.shards.variant_folder import build_of, find_variants, pick_variant
from distill.store.folder import is_run, require_outside_runs
from distill.store.opening import open_run
from distill.targets.variants import DEFAULT_VARIANT, split_variant
from distill.validation.authors_trainer import why_misread


@file_errors()
def export(
    folder: str | Path,
    to: str | Path,
    *,
    format: str = "authors",
    variant: str | None = None,
    block_size: int | None = None,
    seed: int | None = None,
    instruction: str | Path | None = None,
    images: str | Path | None = None,
    force: bool = False,
    license: str | None = None,
) -> int:
    """Write the authors' format, UME's, or Parquet for the hub. Returns the number of pairs."""
    folder, to, template, root = (
        Path(folder).expanduser(),
        Path(to).expanduser(),
        given_path(instruction),
        image_root(images),
    )
    split_variant(variant or DEFAULT_VARIANT)
    if format not in ("authors", "ume", "parquet"):
        raise UsageError(f"No format {format!r}. The formats are authors, ume and parquet.")
    if format == "ume" and variant not in (None, ume.VARIANT):
        raise UsageError(f"--format ume is made from {ume.VARIANT}. Leave out --variant.")
    if block_size is not None and block_size < 1:
        raise UsageError("--block-size must be at least 1.")
    if seed is not None and not block_size:
        raise UsageError(
            "--seed seeds the shuffle of --block-size. For other Mixed orders, use `distill build --seed`."
        )
    cards = find_variants(folder)
    if format == "authors" and not variant:
        variant = cards[folder].variant if folder in cards else DEFAULT_VARIANT
    variant = ume.VARIANT if format == "ume" else variant
    shards = pick_variant(cards, variant) if variant else next(iter(cards), None)
    if not shards and not (format == "ume" and is_run(folder)):
        raise UsageError(f"{folder} has no shards of {variant or 'any variant'}. Make them with `distill build`.")
    if shards and format == "parquet":
        if block_size or instruction or images:
            raise UsageError("--block-size, --instruction and --images are for the authors' format, not for parquet.")
        return write_parquet({shards: cards[shards]} if variant else cards, to, license)
    require_outside_runs(to, "--to")
    if license:
        raise UsageError("--license is for --format parquet.")
    run = open_run(home) if (home := build_of(shards) if shards else folder) and is_run(home) else None
    inputs = [run.manifest.config.get(name) for name in ("source", "corpus", "qrels")] if run else []
    if to.is_dir() or any(Path(path).resolve() == to.resolve() for path in inputs if path):
        raise UsageError(f"--to takes a file of its own, and {to} is a folder or the run's source.")
    order, files = Order(block_size, seed or 0), ImageFiles(to.parent, root or (run.image_root if run else None))
    if format == "ume" or not shards:
        with nullcontext(shards) if shards else ume.built_beside(folder, to) as thinking:
            return ume.write_ume(thinking, to, template, order, files)
    if not force and (reason := why_misread(cards[shards], shards)):
        raise UsageError(f"The authors' trainer would misread {variant}: {reason}. To export anyway, add --force.")
    return write_authors(shards, cards[shards], to, template, order, files)
