"""Putting a run or an import on record: its flags for the next build, its manifest, and its end."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distill.store.earlier_listings import remove_covered, set_aside
from distill.store.lock import one_at_a_time
from distill.store.manifest import Given, Manifest, write_manifest
from distill.store.opening import open_run
from distill.store.run import Run
from distill.store.spec import Spec


def flags_for_the_build(
    earlier: Run | None, options: Mapping[str, Any], checks: Mapping[str, Any], will_score: bool = False
) -> tuple[Given, Spec]:
    """These flags, over those of an earlier run that has not ended. Also the spec that they come to."""
    spec, notes = (earlier.spec, earlier.notes) if earlier else (Spec(), {})
    waiting = (earlier and earlier.manifest.unfinished) or Given()
    # The threshold of a `run --verify` that has failed was meant for its scores.
    kept = {name: value for name, value in waiting.options.items() if will_score or name != "min_support"}
    spec = spec.choosing(options := kept | dict(options), checks := waiting.checks | dict(checks), notes)
    options = spec.options.model_dump(mode="json", include=set(options))
    checks = spec.checks.model_dump(mode="json", include=set(checks))
    return Given(id=secrets.token_hex(8), options=options, checks=checks), spec


def record_start(folder: Path, earlier: Run | None, manifest: Manifest, flags: Given) -> None:
    """The flags wait for the run's end, unless it has other pairs or replies, which the old options may not suit."""
    before = earlier.manifest if earlier else None
    if before and before.selection == manifest.selection and manifest.keeps_the_recipes_of(before):
        changes = {"given": before.given, "unfinished": flags}
    else:
        changes = {"given": _not_built(earlier).then(flags), "unfinished": Given()}
    if before:
        set_aside(folder, before, manifest)
    write_manifest(folder, manifest.model_copy(update=changes))


def record_end(folder: Path, **changes: object) -> None:
    """Other partitions may have written the manifest since this one began."""
    with one_at_a_time(folder, "manifest"):
        if (flags := (run := open_run(folder)).manifest.unfinished) and flags.id:
            changes["given"] = _not_built(run).then(flags)
        write_manifest(folder, run.manifest.model_copy(update={"unfinished": None, **changes}))
    remove_covered(run)


def _not_built(run: Run | None) -> Given:
    return run.manifest.given if run and run.manifest.given.id not in run.last_spec.taken else Given()
