"""Opening a run to look at it, which must work offline and after its tokenizer has moved."""

import logging
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from distill.errors import UsageError
from distill.shards.layout import TOKENIZER, read_card
from distill.shards.options import BuildOptions
from distill.shards.selection import PairSet, Run
from distill.store.manifest import read_manifest
from distill.store.resolve import ResolvedPair
from distill.targets.tokenizer import StudentTokenizer

log = logging.getLogger(__name__)


def reopen(folder: Path) -> Run:
    manifest = read_manifest(folder)
    options = BuildOptions._from(manifest.build, str(folder))
    try:
        tokenizer = _tokenizer(folder, options, manifest.unit_schema.tokens)
    except UsageError as error:
        log.warning("Going on without the tokenizer, and so without the Distributed variants. %s", error)
        tokenizer = None
    return Run(folder, manifest, options, tokenizer)


def reading(run: Run, visible: bool, only: PairSet | None = None) -> Iterator[ResolvedPair]:
    total = sum(run.manifest.sizes.values()) if only is None else len(only)
    name = f"reading {run.folder.resolve().name}"
    yield from tqdm(run.pairs(only), name, total, leave=False, unit="pair", delay=2, disable=None if visible else True)


def _tokenizer(folder: Path, options: BuildOptions, tokens: tuple[str, ...]) -> StudentTokenizer | None:
    if not options.tokenizer:
        return None
    for file in folder.glob(f"shards/*/{TOKENIZER}"):
        card = read_card(file.parent)
        if (card.tokenizer, card.unit_schema.tokens) == (options._tokenizer_name(), tokens):
            return StudentTokenizer.read(file, tokens)
    return StudentTokenizer.load(options.tokenizer, tokens)
