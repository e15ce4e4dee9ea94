"""Putting a run or an import on record: its flags for the next build, its manifest, and its end."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distill.store.earlier_listings import remove_covered
from distill.store.lock import one_at_a_time
from distill.store.manifest import Given, write_manifest
from distill.store.opening import open_run
from distill.store.run import Run
from distill.store.spec import Spec


def flags_for_the_build(
    earlier: Run | None, options: Mapping[str, Any], checks: Mapping[str, Any], will_score: bool = False
) -> tuple[Given, Spec]:
    """These flags, over an earlier run's that no build has taken up. Also the spec that they come to."""
    spec, notes = (earlier.spec, earlier.notes) if earlier else (Spec(), {})
    waiting = (
        earlier.manifest.given if earlier and earlier.manifest.given.id not in earlier.last_spec.taken else Given()
    )
    # The threshold of a `run --verify` that has failed was meant for its scores.
    keeps_threshold = will_score or (earlier and earlier.manifest.ended)
    options = {
        name: value for name, value in waiting.options.items() if keeps_threshold or name != "min_support"
    } | dict(options)
    spec = spec.choosing(options, checks := waiting.checks | dict(checks), notes)
    chosen = (
        spec.options.model_dump(mode="json", include=set(options)),
        spec.checks.model_dump(mode="json", include=set(checks)),
    )
    return Given(id=secrets.token_hex(8), options=chosen[0], checks=chosen[1]), spec


def record_end(folder: Path, **changes: object) -> None:
    """Other partitions may have written the manifest since this one began."""
    with one_at_a_time(folder, "manifest"):
        run = open_run(folder)
        write_manifest(folder, run.manifest.model_copy(update={"ended": True, **changes}))
    remove_covered(run)
