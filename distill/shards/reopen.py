"""Opening a run to look at it. This must work offline, and after the run's tokenizer has moved."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from distill.core.errors import UsageError, log
from distill.runtime.scratch import IdCounter
from distill.shards.variant_folder import TOKENIZER, read_card
from distill.store.opening import open_run
from distill.store.run import ResolvedPair, Run
from distill.targets.tokenizer import StudentTokenizer


def reopen(folder: Path) -> Run:
    run = open_run(folder)
    name, tokens = run.options.tokenizer, run.manifest.unit_schema.tokens
    try:
        return replace(run, tokenizer=(built_tokenizer(run) or StudentTokenizer.load(name, tokens)) if name else None)
    except UsageError as error:
        log.warning("Going on without the tokenizer, and so without the Distributed variants. %s", error)
        return run


def pairs_with_progress(run: Run, visible: bool, only: IdCounter | None = None) -> Iterator[ResolvedPair]:
    total = run.size if only is None else len(only)
    name = f"reading {run.folder.resolve().name}"
    yield from tqdm(run.pairs(only), name, total, leave=False, unit="pair", delay=2, disable=None if visible else True)


def built_tokenizer(run: Run) -> StudentTokenizer | None:
    """The copy that the last build has left, if that is of the same tokenizer."""
    tokens = run.manifest.unit_schema.tokens
    for file in run.folder.glob(f"shards/*/{TOKENIZER}"):
        with suppress(UsageError):  # a build mends what is damaged there
            card, kept = read_card(file.parent), StudentTokenizer.read(file, tokens)
            is_same = (card.tokenizer, card.unit_schema.tokens) == (run.options.public_tokenizer_name(), tokens)
            if is_same and run.last_spec.tokenizer_hash in (None, kept.hash):
                return kept
    return None
