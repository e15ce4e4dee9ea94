"""Finding partitions that ran with other settings than the manifest's, so that a build can warn about them."""

from pathlib import Path

from distill.core.errors import log
from distill.store.folder import PAIRS, REPLIES
from distill.store.journal import journal_files, scan
from distill.store.lock import WHOLE
from distill.store.manifest import Manifest


def warn_of_mismatched_partitions(run: Path, manifest: Manifest) -> None:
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
