"""Putting a finished build in the place of the last one, and never in that of a user's own files."""

import logging
from pathlib import Path

from distill.errors import UsageError
from distill.report.card import ORIGIN, README, may_write
from distill.shards.layout import is_variant
from distill.store.manifest import is_run

log = logging.getLogger(__name__)


def require_replaceable(out: Path) -> None:
    shards, origin = out / "shards", out / ORIGIN
    strangers = [path for path in shards.glob("[!.]*") if not is_variant(path)]
    if strangers:
        raise UsageError(f"A build replaces {shards} as a whole, but {strangers[0].name} is not from a build. Move it.")
    if shards.is_symlink():
        raise UsageError(f"A build replaces {shards}, which is a link. To write elsewhere, use `distill build --out`.")
    if is_run(out) or (origin.is_file() and b'"matched_with"' in origin.read_bytes()):
        return
    for path in (origin, out / "summary.json", out / "rejects.jsonl", out / "report.html", out / "preview.json"):
        if path.exists():
            raise UsageError(f"{path} is not from a run or a build, and would be replaced. Choose another --out.")


def swap(draft: Path, out: Path) -> None:
    """The summary goes first and comes last: where there is one, it describes the shards beside it."""
    card = [README] if may_write(out / README) else []
    if not card:
        log.info("%s is yours, so no dataset card takes its place.", out / README)
    (out / "summary.json").unlink(missing_ok=True)
    if (out / "shards").exists():
        (out / "shards").rename(draft / "replaced")
    for name in (ORIGIN, "shards", "rejects.jsonl", *card, "summary.json"):  # the first marks the folder as a build
        (draft / name).replace(out / name)
