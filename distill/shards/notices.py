"""What a build tells the user beside its summary: what it has taken up, and what it lacks or leaves out."""

from pathlib import Path

from distill.core.errors import log
from distill.shards.summary import Summary
from distill.store.finished import Scoring
from distill.store.folder import PAIRS, REPLIES
from distill.store.journal import journal_files, scan
from distill.store.lock import WHOLE
from distill.store.manifest import Manifest
from distill.store.run import Run


def say_what_is_new(run: Run) -> None:
    spec, last = run.spec, run.last_spec
    if spec.mining != last.mining:
        log.info("Taking up `mine`: %d negative(s) for each query.", spec.mining.negatives if spec.mining else 0)
    if spec.revision and spec.revision != last.revision:
        log.info("Taking up `run --verify`, with the judge %s.", spec.revision.judge.name)
    if spec.support and spec.support != last.support:
        log.info("--min-support goes by the scores of the judge %s.", spec.support.judge.name)
    latest = next((note for note in reversed(run.notes.values()) if isinstance(note, Scoring) and note.whole), None)
    if spec.support and latest and latest.judge != spec.support.judge:
        log.info("--min-support keeps its judge and calibration. For the latest, give it again.")
    if (
        spec.tokenizer_hash
        and last.tokenizer_hash not in (None, spec.tokenizer_hash)
        and spec.options.tokenizer == last.options.tokenizer
    ):
        log.info("The tokenizer or its boundary tokens are not those of the last build, so the ids may differ.")
    if last.basis and spec.basis:
        replies, pairs = spec.revised_files | last.basis.replies, last.basis.pairs  # a run replaces its listings
        shrunk = [f"{REPLIES}/{name}" for name, size in replies.items() if spec.basis.replies.get(name, 0) < size]
        shrunk += [f"{PAIRS}/{name}" for name, size in pairs.items() if spec.basis.pairs.get(name, size) < size]
        for name in shrunk:
            log.warning("%s is missing or cut short. A run makes up for what it held.", run.folder / name)


def say_what_is_left_out(run: Run, summary: Summary) -> None:
    if len(versions := summary.model_versions or {}) > 1:
        log.warning("The replies are from %d versions of the model: %s.", len(versions), ", ".join(versions))
    if stale := summary.edits_not_applied:
        named = [f"{label} of {name}" for name, labels in stale.items() for label in labels]
        log.warning(
            "%d edit(s) are not applied, since the run does not have the text that they replaced: %s. They are kept, "
            "and summary.json names them all. To apply a file to the new text, build with --edits none first.",
            len(named),
            ", ".join(named[:5]) + " and more" * (len(named) > 5),
        )
    if summary.support and (unscored := summary.support.unscored_pairs):
        log.warning(
            "%s pairs lack a score, so --min-support leaves them pending. Run `distill verify`, and build again; "
            "or turn it off with --min-support 0.",
            f"{unscored:,}",
        )
    elif summary.pairs.pending:
        _warn_of_mismatched_partitions(run.folder, run.manifest)


def _warn_of_mismatched_partitions(run: Path, manifest: Manifest) -> None:
    current = {recipe.id for recipe in manifest.recipes.values()}
    for partition, path in _newest_of_each_partition(run / PAIRS).items():
        if f"-{manifest.selection}-" not in path.name:
            log.warning(
                "Partition %s last read another source, --subsets or --limit. Run it with this one's.", partition
            )
    for partition, path in _newest_of_each_partition(run / REPLIES).items():
        if (first := next(scan(path), None)) and first[2]["recipe"] not in current:
            log.warning(
                "Partition %s last asked with another model, prompt or sampling, and those replies are not used. "
                "For the same weights at another path, see `same_as`.",
                partition,
            )


def _newest_of_each_partition(folder: Path) -> dict[str, Path]:
    newest = {path.stem.rpartition("-")[2]: path for path in journal_files(folder)}
    return {label.replace("of", "/"): path for label, path in newest.items() if label not in (WHOLE.label, "import")}
