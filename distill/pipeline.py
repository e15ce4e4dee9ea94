"""The stages, composed, with typed results. `api.py` gives them to users, and `flows/` to the command line."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from distill.annotate.plan import make_plan
from distill.annotate.stage import ask_teacher
from distill.config import Config
from distill.core.errors import UsageError, file_errors
from distill.core.files import given_path, image_root
from distill.encoders.loading import require_extra
from distill.evidence.schema import DEFAULT_SCHEMA, load_schema
from distill.exchange.importing import import_file
from distill.judge.claims import ClaimsReport, calibrate_judge, verify_claims
from distill.judge.figures import SupportReport
from distill.judge.settings import JudgeSettings
from distill.judge.stage import VerifyRequest, verify_run
from distill.labels.figures import LabelFigures
from distill.report.comparison_page import COMPARISON, compare_runs
from distill.report.comparison_table import Comparison
from distill.report.run_page import report_run
from distill.review.labelling import Sheet, draw_sheet, take_labels
from distill.review.page import REVIEW, review_run
from distill.shards.describing import described
from distill.shards.reopen import reopen
from distill.shards.stage import BuildRequest, build_run
from distill.shards.status import RunStatus, run_status
from distill.shards.summary import Summary
from distill.store.finished import Mining, write_note
from distill.store.folder import require_outside_runs
from distill.store.lock import Partition
from distill.store.opening import open_to_write
from distill.teacher.vllm.faults import FaultSettings
from distill.validation.rates import Validation
from distill.validation.stage import validate_path

_MOST_NEGATIVES = 1000


def run(config: Config, *, progress: bool = True) -> Summary:
    """Ask, build, and write the report. Returns the summary."""
    if config.partition:
        raise UsageError("A partition builds nothing: call `ask` for each, and `build` when all have ended.")
    ask(config, progress=progress)
    summary = build(config.out, progress=progress)
    write_report(config.out, progress=progress)
    return summary


@file_errors()
def ask(config: Config, *, progress: bool = True) -> int:
    """Get a reply for every input that lacks a usable one. Returns the number of new replies."""
    return ask_teacher(make_plan(config), progress)


@file_errors()
def build(
    folder: str | Path,
    *,
    out: str | Path | None = None,
    images: str | Path | None = None,
    schema: str | Path | None = None,
    match: str | Path | Sequence[str | Path] = (),
    checks: Mapping[str, Any] | None = None,
    edits: str | Path | None = None,
    seeds: Sequence[int] | Literal["none"] = (),
    listing: str | None = None,
    progress: bool = True,
    **options: Any,
) -> Summary:
    """Make shards from the stored replies, and return the summary.

    Options left out keep their last values. With `out`, the run's own shards and options stay as they are.
    `schema` keeps only its own units of the evidence, and `match` only the pairs that those runs have too.
    `edits` is an edits file, or "none" to take back the last one. Each of `seeds` gets a Mixed replicate,
    and "none" removes them all. `listing` builds the pairs of an earlier run in the folder.
    """
    matches = [_path(other) for other in ([match] if isinstance(match, str | Path) else match)]
    units = str(schema) if schema else None
    request = BuildRequest(options, checks or {}, given_path(out), given_path(images), units, matches)
    request = request._replace(edits="none" if edits == "none" else given_path(edits), seeds=seeds, listing=listing)
    return build_run(_path(folder), request, progress)


@file_errors()
def verify(
    path: str | Path,
    *,
    scores: str | Path | None = None,
    limit: int | None = None,
    sample_seed: int = 0,
    partition: str | None = None,
    images: str | Path | None = None,
    progress: bool = True,
    **judge: Any,
) -> SupportReport | ClaimsReport:
    """Score a run's evidence, or a file of claims into `scores`. Returns what `distill verify --json` prints.

    The other arguments are `judge`, `endpoints`, `concurrency`, `calibration`, `faults`, `price`, `max_cost` and `rpm`.
    """
    path, request = _path(path), _judge_request(judge, images)
    if path.is_file():
        if not scores or limit is not None or partition:
            raise UsageError("A file of claims needs --scores OUT.jsonl, and takes neither --limit nor --partition.")
        return verify_claims(path, _path(scores), request, progress)
    if not path.exists():
        raise UsageError(f"No such file or folder: {path}")
    if scores:
        raise UsageError("--scores is for a file of claims. A run keeps its scores in its folder.")
    if (limit is not None and limit < 1) or not -(2**63) <= sample_seed < 2**63:
        raise UsageError("--limit must be at least 1, and --sample-seed must fit into 64 bits.")
    try:
        share = Partition.of_text(partition)
    except ValueError as error:
        raise UsageError(f"Wrong option: {error}.") from None
    report = verify_run(path, replace(request, limit=limit, sample_seed=sample_seed, partition=share), progress)
    if not partition:
        write_report(path, images=images, progress=progress)
    return report


@file_errors()
def calibrate(
    claims: str | Path, to: str | Path, *, images: str | Path | None = None, progress: bool = True, **judge: Any
) -> ClaimsReport:
    """Calibrate a judge on a run's labels or a file of them, into `to`. It names the judge as `verify` does."""
    return calibrate_judge(_path(claims), _path(to), _judge_request(judge, images), progress)


@file_errors()
def draw_sample(
    *folders: str | Path, sample: int, to: str | Path, sample_seed: int = 0, images: str | Path | None = None
) -> Sheet:
    """Write a blind sheet of `sample` units of each run to `to`, and the page for labelling it beside that."""
    return draw_sheet(_distinct(folders, 1), sample, sample_seed, _path(to), image_root(images))


@file_errors()
def label(
    *folders: str | Path, labels: str | Path | None = None, images: str | Path | None = None, progress: bool = True
) -> list[LabelFigures]:
    """Store the `labels` file, if given. Returns each run's share of false units, as `distill label --json` does."""
    return take_labels(_distinct(folders, 1), given_path(labels), image_root(images), progress)


@file_errors()
def mine(
    folder: str | Path,
    encoder: str | Path = "",
    *,
    negatives: int = 4,
    margin: float = 0.05,
    images: str | Path | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Find hard negatives for the next build, or with 0 take them back. Returns what `distill mine --json` prints."""
    if not (0 <= negatives <= _MOST_NEGATIVES and 0 <= margin < 1):
        raise UsageError(f"--negatives runs from 0 to {_MOST_NEGATIVES}, and --margin from 0 to under 1.")
    open_to_write(_path(folder))
    run, root = reopen(_path(folder)), image_root(images)
    if not negatives:
        write_note(run.folder, Mining())
        return {"negatives": 0}
    require_extra("Mining", "faiss", "sentence_transformers")
    if not encoder:
        raise UsageError("Name an --encoder: a CLIP, SigLIP or sentence-transformers model.")
    from distill.negatives.stage import mine_run

    return mine_run(run, str(encoder), negatives, margin, root, progress).as_dict()


@file_errors()
def validate(
    path: str | Path,
    *,
    field: str = "text",
    variant: str | None = None,
    schema: str | Path | None = None,
    checks: Mapping[str, Any] | None = None,
    problems: str | Path | None = None,
) -> Validation:
    """Rates for a run, shards, the authors' JSON or JSON Lines: what `distill validate --json` prints."""
    name = str(schema) if schema else None
    return validate_path(_path(path), field, variant, name, checks or {}, given_path(problems))


@file_errors()
def import_records(
    file: str | Path,
    out: str | Path,
    *,
    schema: str | Path = DEFAULT_SCHEMA,
    keep_unusable: bool = False,
    checks: Mapping[str, Any] | None = None,
    progress: bool = True,
    **options: Any,
) -> Summary:
    """Turn the authors' format into a run folder, build it with `options`, and return the summary."""
    import_file(_path(file), _path(out), load_schema(str(schema)), keep_unusable, options, checks or {})
    return build(out, progress=progress)


@file_errors()
def status(folder: str | Path) -> RunStatus:
    """How far a run is: what `distill status --json` prints."""
    return run_status(_path(folder))


@file_errors()
def describe(folder: str | Path) -> str:
    """A methods paragraph for the shards of a run or a build."""
    return described(_path(folder))


@file_errors()
def write_report(folder: str | Path, *, images: str | Path | None = None, progress: bool = True) -> Path:
    """Write `report.html` into a run folder, finished or not, and return its path."""
    return report_run(reopen(_path(folder)), image_root(images), progress)


@file_errors()
def compare(
    *folders: str | Path, to: str | Path | None = None, images: str | Path | None = None, progress: bool = True
) -> Comparison:
    """Compare runs on the pairs that they share: what `distill compare --json` prints.

    The page goes to `to`, by default `compare.html` in the first run's folder.
    """
    paths = _distinct(folders, 2)
    page = _page(to, paths[0] / COMPARISON)
    return compare_runs(list(map(reopen, paths)), page, image_root(images), progress)


@file_errors()
def write_review(
    folder: str | Path,
    *,
    to: str | Path | None = None,
    limit: int = 1000,
    edits: str | Path | None = None,
    images: str | Path | None = None,
    progress: bool = True,
) -> Path:
    """Write the page for correcting the `limit` least supported pairs, by default `review.html` in the run folder."""
    page = _page(to, _path(folder) / REVIEW)
    review_run(reopen(_path(folder)), page, limit, given_path(edits), image_root(images), progress)
    return page


def _distinct(folders: Sequence[str | Path], least: int) -> list[Path]:
    paths = list(map(_path, folders))
    if len(paths) < least or len({path.resolve() for path in paths}) < len(paths):
        raise UsageError(f"Give {'two' if least > 1 else 'one'} or more run folders, each once.")
    return paths


def _page(to: str | Path | None, default: Path) -> Path:
    page = _path(to) if to else default
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise UsageError(f"--to takes an .html file, not {page}.")
    require_outside_runs(page, "--to")
    return page


def _judge_request(given: dict[str, Any], images: str | Path | None) -> VerifyRequest:
    name, faults = given.pop("judge", None), given.pop("faults", {})
    paid = Config.load(out=".", **{name: given.pop(name, None) for name in ("price", "max_cost", "rpm")})
    settings = JudgeSettings.parse({"name": name and str(name), **given}, "Wrong option")
    request = VerifyRequest(settings, FaultSettings.parse(faults, "Wrong option"), images=image_root(images))
    return replace(request, price=paid.price, max_cost=paid.max_cost, rpm=paid.rpm)


def _path(path: str | Path) -> Path:
    return Path(path).expanduser()
