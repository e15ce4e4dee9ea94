"""`review`: choose the least supported pairs, and write them into one page. `script.js` does the rest."""

import heapq
from importlib.resources import files
from pathlib import Path

from distill.core.errors import UsageError, log
from distill.core.files import replacing
from distill.core.ids import digest
from distill.core.records import ROLES
from distill.report.gallery import pictures
from distill.report.html import clip, environment, inlined
from distill.shards.reopen import pairs_with_progress
from distill.store.edits import bound
from distill.store.run import ResolvedInput, ResolvedPair, Run
from distill.store.spec import Edits

REVIEW = "review.html"
MOST_PAIRS = 10_000

_UNSCORED = 2.0  # sorts after every support


def review_run(run: Run, to: Path, limit: int, images: Path | None, visible: bool) -> None:
    if not 1 <= limit <= MOST_PAIRS:
        raise UsageError(
            f"--limit must be from 1 to {MOST_PAIRS:,}: a browser holds all of the page's pictures at once."
        )
    manifest = run.manifest
    # The page shows the teacher's text, and lays the edits over it, so that each can be taken back.
    unedited = run.with_spec(edits=Edits())
    with_evidence = (pair for pair in pairs_with_progress(unedited, visible) if any(side.units for side in pair.inputs))
    pairs = heapq.nsmallest(limit, with_evidence, key=_order)
    if not pairs:
        raise UsageError(f"{run.folder} has no evidence yet. Resume the run first.")
    if not run.scoring:
        log.info("This run has no scores, so the pairs come in the source's order. `distill verify` scores them.")
    found = pictures((resolved.pair for resolved in pairs), [images or run.image_root])
    data = {
        # A browser keeps the work under this name. It stays the same when the page is written again.
        "store": "evialign-distill/1/" + digest("review", str(run.folder.resolve()), manifest.recipes["text"].id),
        "labels": manifest.unit_schema.labels,
        "tokens": manifest.unit_schema.tokens,
        "edits": bound(run).model_dump(),
        "pairs": list(map(_pair, pairs)),
        "pictures": [[path, picture.url, picture.why_not] for path, picture in found.items()],
    }
    folder = files("distill.review")
    script, style, page = ((folder / name).read_text("utf-8") for name in ("script.js", "style.css", "page.html"))
    values = {
        "name": run.folder.resolve().name,
        "judge": run.scoring and run.scoring.judge,
        "size": run.size,
        "data": data,
    }
    with replacing(to) as file:
        file.write(environment().from_string(page).render(values | inlined(script, style)).encode(errors="replace"))


def _order(resolved: ResolvedPair) -> tuple[float, int]:
    supports = (side.ruling.support.weakest for side in resolved.inputs if side.ruling.support)
    return min(supports, default=_UNSCORED), resolved.pair.position


def _pair(resolved: ResolvedPair) -> dict[str, object]:
    pair = resolved.pair
    return {
        "id": pair.id,
        "subset": clip(pair.subset),
        "row": pair.row,
        "dropped": resolved.dropped and resolved.dropped[1].reason,
        "sides": list(map(_side, resolved.inputs)),
    }


def _side(side: ResolvedInput) -> dict[str, object]:
    return {
        "id": side.input.id,
        "role": "Query" if side.role == ROLES[0] else "Candidate",
        "kind": side.input.kind,
        "text": clip(side.input.text, 4000),
        "image": side.input.image_path,
        "units": () if side.outcome.status == "pending" else side.units,  # whole, since they are edited
        "support": side.ruling.support.units if side.ruling.support else (),
        "fault": next((clip(f"{fault.reason}: {fault.detail}", 300) for fault in side.outcome.faults), None),
    }
