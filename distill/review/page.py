"""`review`: choose the least supported pairs, and write them into one page. `review.js` does the rest."""

import heapq
from pathlib import Path

from distill.core.errors import UsageError, log
from distill.core.ids import digest
from distill.core.judge_settings import THRESHOLD
from distill.core.records import ROLES
from distill.judge.checking import why_no_rates
from distill.report.gallery import THUMBNAIL_PX, pictures
from distill.report.html import clip
from distill.review.pages import write_own_page
from distill.shards.edits import with_edits
from distill.shards.reopen import pairs_with_progress
from distill.store.edits import bound
from distill.store.folder import REPLIES, store_files
from distill.store.run import ResolvedInput, ResolvedPair, Run
from distill.store.spec import NO_EVIDENCE, Edits

REVIEW = "review.html"
MOST_PAIRS = 10_000

_LARGE_PX, _MOST_LARGE = 768, 2000  # a picture's longer side, on a page of at most so many pairs
_UNSCORED = 2.0  # sorts after every support


def review_run(run: Run, to: Path, limit: int, edits: Path | None, images: Path | None, visible: bool) -> None:
    """With `edits`, the page starts from that file, and the pairs whose edits a build would refuse come first."""
    if not 1 <= limit <= MOST_PAIRS:
        raise UsageError(
            f"--limit must be from 1 to {MOST_PAIRS:,}: a browser holds all of the page's pictures at once."
        )
    shown, refusals = bound(run), []
    if edits:
        shown, check = with_edits(run, edits)
        refusals = check(run.with_spec(edits=shown))
        log.info(
            "A build would refuse the edits of %d input(s)%s.", len(refusals), ", which come first" * bool(refusals)
        )
    refused = {refusal.pair for refusal in refusals}
    # The page shows the teacher's text, and lays the edits over it, so that each can be taken back.
    unedited = pairs_with_progress(run.with_spec(edits=Edits()), visible)
    answered = (pair for pair in unedited if any(side.outcome.status != "pending" for side in pair.inputs))
    pairs = heapq.nsmallest(limit, answered, key=lambda resolved: (resolved.pair.id not in refused, *_order(resolved)))
    if not pairs:
        raise UsageError(f"{run.folder} has no evidence yet. Resume the run first.")
    if not run.scoring:
        log.info("This run has no scores, so the pairs come in the source's order. `distill verify` scores them.")
    size = _LARGE_PX if len(pairs) <= _MOST_LARGE else THUMBNAIL_PX
    found = pictures((resolved.pair for resolved in pairs), [images or run.image_root], size)
    name, schema = run.folder.resolve().name, run.manifest.unit_schema
    first_replies = [path.name for path in store_files(run.folder / REPLIES)[:1]]
    data = {
        # A browser keeps the work under this name. It stays when the page is written again, or the folder moves.
        "store": "evialign-distill/review/" + digest("review", first_replies, run.manifest.recipes["text"].id),
        "earlierStore": "evialign-distill/1/"
        + digest("review", str(run.folder.resolve()), run.manifest.recipes["text"].id),
        "file": f"{name}-edits.jsonl",
        "labels": schema.labels,
        "tokens": schema.tokens,
        "noEvidence": NO_EVIDENCE,
        "isChecked": not why_no_rates(run, (side.input.kind for pair in pairs for side in pair.inputs)),
        "edits": shown.model_dump(),
        "refused": {refusal.input: clip(refusal.problem, 600) for refusal in refusals},
        "pairs": list(map(_pair, pairs)),
        "pictures": [[path, picture.url, picture.why_not] for path, picture in found.items()],
    }
    values = {"name": name, "judge": run.scoring and run.scoring.judge, "size": run.size, "data": data}
    write_own_page(to, "review", values, "edits.js")


def _order(resolved: ResolvedPair) -> tuple[float, int]:
    """An input that is dropped for its form has no score. It comes after those that the judge doubts."""
    supports = [side.ruling.support.weakest for side in resolved.inputs if side.ruling.support]
    supports += [THRESHOLD for side in resolved.inputs if side.outcome.status == "dropped"]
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
        "images": side.input.image_paths,
        "pending": side.outcome.status == "pending",
        "units": () if side.outcome.status == "pending" else side.units,  # whole, since they are edited
        "answer": "" if side.units else clip("\n".join(reply.answer.strip() for reply in side.replies), 1500),
        "support": side.ruling.support.units if side.ruling.support else (),
        "fault": next((clip(f"{fault.reason}: {fault.detail}", 300) for fault in side.outcome.faults), None),
    }
