"""The listings of other pairs than the run's. Each stays, with its manifest, until the run has all its pairs."""

import shlex
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from distill.core.errors import UsageError, log
from distill.core.files import read_json
from distill.runtime.scratch import IdCounter
from distill.store.folder import PAIRS
from distill.store.kept_columns import kept_path
from distill.store.listing import listings, read_listing
from distill.store.manifest import Manifest, write_manifest
from distill.store.run import Run

_SUFFIX = ".manifest.json"


def set_aside(folder: Path, earlier: Manifest, manifest: Manifest) -> None:
    """Call it before `manifest` takes the place of `earlier`."""
    if earlier.selection != manifest.selection:
        write_manifest(folder / PAIRS, earlier, f"{earlier.selection}{_SUFFIX}")
        _say_which_leave(folder, earlier, Counter(earlier.sizes) - Counter(manifest.sizes))


def remove_covered(run: Run) -> None:
    """Call it when a run has listed its pairs."""
    folder, manifest, built = run.folder, run.manifest, run.last_spec.basis
    for path, earlier in _set_aside(folder).items():
        if earlier.selection == manifest.selection:
            path.unlink(missing_ok=True)
        elif not Counter(earlier.sizes) - Counter(manifest.sizes):
            ours = IdCounter(pair.id for pair in read_listing(folder, manifest.selection))
            left = Counter(pair.subset for pair in read_listing(folder, earlier.selection) if pair.id not in ours)
            if not left:
                for file in (*listings(folder, earlier.selection), kept_path(folder, earlier), path):
                    file.unlink(missing_ok=True)
            elif len(ours) == run.size and built and built.selection == earlier.selection:
                _say_which_leave(folder, earlier, left)


def with_listing(run: Run, selection: str) -> Run:
    """The run as it stood when it last had those pairs."""
    known = {manifest.selection: manifest for manifest in (*_set_aside(run.folder).values(), run.manifest)}
    if selection not in known:
        held = "; ".join(f"{name} ({_counted(manifest.sizes)})" for name, manifest in known.items())
        raise UsageError(f"{run.folder} has no listing {selection!r}. It has: {held}.")
    return replace(run, manifest=known[selection])


def _set_aside(folder: Path) -> dict[Path, Manifest]:
    found = {}
    for path in sorted((folder / PAIRS).glob(f"[!.]*{_SUFFIX}")):
        with suppress(FileNotFoundError):  # another partition has just removed it
            found[path] = Manifest.parse(read_json(path), str(path))
    return found


def _say_which_leave(folder: Path, earlier: Manifest, by_subset: Mapping[str, int]) -> None:
    if by_subset and not earlier.preview:
        log.warning(
            "These pairs of the last run are not in this one, and leave the shards: %s. Their replies stay, and "
            "`distill build %s --listing %s --out DIR` builds them, even without the source.",
            *(_counted(by_subset), shlex.quote(str(folder)), earlier.selection),
        )


def _counted(by_subset: Mapping[str, int]) -> str:
    named = [f"{count:,} of {subset}" for subset, count in by_subset.items()]
    return ", ".join(named[:20]) + (f" and {len(named) - 20:,} more subsets" if len(named) > 20 else "")
