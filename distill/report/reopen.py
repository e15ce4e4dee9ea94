"""Opening a run for a report. This must work offline, and after the run's tokenizer has moved."""

from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from distill.core.errors import UsageError, log
from distill.runtime.scratch import IdCounter
from distill.shards.variant_folder import TOKENIZER, read_card
from distill.store.manifest import read_manifest
from distill.store.run import ResolvedPair, Run
from distill.targets.options import BuildOptions
from distill.targets.tokenizer import StudentTokenizer


def reopen(folder: Path) -> Run:
    manifest = read_manifest(folder)
    try:
        return Run(folder, manifest, _tokenizer(folder, manifest.build, manifest.unit_schema.tokens))
    except UsageError as error:
        log.warning("Going on without the tokenizer, and so without the Distributed variants. %s", error)
        return Run(folder, manifest)


def pairs_with_progress(run: Run, visible: bool, only: IdCounter | None = None) -> Iterator[ResolvedPair]:
    total = run.size if only is None else len(only)
    name = f"reading {run.folder.resolve().name}"
    yield from tqdm(run.pairs(only), name, total, leave=False, unit="pair", delay=2, disable=None if visible else True)


def _tokenizer(folder: Path, options: BuildOptions, tokens: tuple[str, ...]) -> StudentTokenizer | None:
    if not options.tokenizer:
        return None
    for file in folder.glob(f"shards/*/{TOKENIZER}"):
        card = read_card(file.parent)
        if (card.tokenizer, card.unit_schema.tokens) == (options.public_tokenizer_name(), tokens):
            return StudentTokenizer.read(file, tokens)
    return StudentTokenizer.load(options.tokenizer, tokens)
