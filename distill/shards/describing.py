"""`describe`: the methods paragraph of a folder's shards."""

from pathlib import Path

from distill.core.errors import UsageError, log
from distill.core.files import read_json
from distill.shards.methods import methods_text
from distill.shards.reopen import pairs_with_progress
from distill.shards.status import is_behind
from distill.shards.summary import Books
from distill.store.folder import ORIGIN, is_build, is_run, replicates_of
from distill.store.opening import open_run


def described(folder: Path) -> str:
    """The one that their build has written. A run that has none is described as a build would find it."""
    if is_build(folder) and (text := read_json(folder / ORIGIN).get("methods")):
        if is_run(folder) and is_behind(open_run(folder)):
            log.warning("This describes the shards, and the run has gone on since they were built.")
        return str(text)
    if not is_run(folder):
        raise UsageError(f"{folder} is neither a run nor a build with a record of its methods. Build it again.")
    run = open_run(folder).with_spec(seeds=tuple(replicates_of(folder)))
    books = Books(run, pairs_with_progress(run, visible=True))
    return methods_text(run, books.summary(run.options.chosen_variants()), books.total(), run.manifest.unit_schema, ())
