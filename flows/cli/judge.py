"""The commands that ask whether evidence is true: of labellers, of a judge, and of the user."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import distill

from . import options as flag
from .options import AsJson, given
from .terminal import print_json, stopping

app = typer.Typer()

_JUDGE_FLAGS: flag.SharedFlags = {
    "judge": flag.JUDGE_FLAGS["judge"],
    "endpoint": (list[str], Option(metavar="URL", help="A vLLM server of the judge. May be repeated.")),
    "concurrency": (int, Option(metavar="N", help="For each server. By default from /metrics.")),
    "price": (str, Option("--price", "--judge-price", metavar="IN,OUT", help="For a million of the judge's tokens.")),
    "max_cost": (float, Option(metavar="X", help="The most that the folder may cost. By default its run's.")),
    "rpm": (float, Option(metavar="N", help="The most requests a minute.")),
    "outage_wait": (float, Option(metavar="SECONDS", help="Before exit 3. By default 900.")),
    "images": (Path, Option(metavar="ROOT", help="Where the images are, if not where the run or the claims say.")),
}


@app.command()
def label(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Runs, previews, imports or builds.")],
    sample: Annotated[int | None, Option(metavar="N", help="Draw N units of each run.")] = None,
    to: Annotated[Path | None, Option(metavar="SHEET.jsonl", help="The sheet. Its page goes beside it.")] = None,
    sample_seed: flag.SampleSeed = None,
    labels: Annotated[Path | None, Option("--from", metavar="LABELS.jsonl", help="Store these labels.")] = None,
    images: Annotated[Path | None, Option(metavar="ROOT", help="Where the images are now.")] = None,
    format: flag.TableFormat = "text",
    as_json: AsJson = False,
) -> None:
    """Draw a blind random sample of units to label, or take its labels and print the share of false units."""
    with stopping():
        from distill import pipeline
        from distill.labels.figures import labels_table

        flag.require_one_form(as_json, format)
        if (sample, to, sample_seed) == (None, None, None):
            figures = pipeline.label(*folders, labels=labels, images=images)
            return print_json(figures) if as_json else print(labels_table(figures, format))
        if sample is None or not to or labels:
            raise distill.UsageError("Give --sample N and --to SHEET.jsonl to draw a sheet, or --from LABELS.jsonl.")
        sheet = pipeline.draw_sample(*folders, sample=sample, to=to, sample_seed=sample_seed or 0, images=images)
    if as_json:
        return print_json(sheet)
    print(f"sheet      {sheet.sheet}, with {sheet.lines:,} claims\nlabel it   open {sheet.page} in a browser")
    print(f"then       {shlex.join(['distill', 'label', *map(str, folders)])} --from LABELS.jsonl")


@app.command()
@flag.with_flags(_JUDGE_FLAGS | {"calibration": flag.JUDGE_FLAGS["calibration"]})
def verify(
    path: Annotated[Path, Argument(metavar="DIR|CLAIMS.jsonl", help="A run folder, or a file of claims.")],
    scores: Annotated[Path | None, Option(metavar="OUT.jsonl", help="Where the claims' scores go.")] = None,
    limit: Annotated[int | None, Option(metavar="N", help="Score a seeded sample of N inputs.")] = None,
    sample_seed: flag.SampleSeed = None,
    partition: Annotated[str | None, Option(metavar="I/N", help="Score one share only, I from 0.")] = None,
    as_json: AsJson = False,
    **shared: Any,
) -> None:
    """Score how well each input bears out each unit of its evidence. It changes no row."""
    with stopping(resumable=True, kept="scores"):
        from distill import pipeline
        from distill.judge.claims import ClaimsReport
        from distill.judge.text import claims_text, support_text
        from distill.store.spending import read_cost

        chosen = given(scores=scores, limit=limit, sample_seed=sample_seed, partition=partition)
        result = pipeline.verify(path, **chosen, **_judge(shared))
    if as_json:
        print_json(result)
    elif isinstance(result, ClaimsReport):
        print(claims_text(result), f"scores     {scores}", sep="\n")
    else:
        print(support_text(result))
        if cost := read_cost(path.expanduser()):
            print(f"\ncost       {cost}")
        if partition:
            print(f"\nThese are the figures of partition {partition}. When all are done, run it without --partition.")
        else:
            print(f"\nreport     {path / 'report.html'}\nreview     distill review {shlex.quote(str(path))}")


@app.command()
@flag.with_flags(_JUDGE_FLAGS)
def calibrate(
    claims: Annotated[Path, Argument(metavar="DIR|CLAIMS.jsonl", help="A run that has labels, or labelled claims.")],
    to: Annotated[Path, Option(metavar="FILE.json", help="The calibration to write, for --calibration.")],
    as_json: AsJson = False,
    **shared: Any,
) -> None:
    """Place a judge's threshold, so that a support of 0.5 flags about 5% of true claims."""
    with stopping(resumable=True, kept="scores"):
        from distill import pipeline
        from distill.judge.text import claims_text

        result = pipeline.calibrate(claims, to, **_judge(shared))
    print_json(result) if as_json else print(f"{claims_text(result)}\nuse it     --calibration {to}")


@app.command()
def review(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder, finished or not.")],
    to: Annotated[Path | None, Option(metavar="FILE.html", help="By default review.html in DIR.")] = None,
    limit: Annotated[int, Option(metavar="N", help="How many pairs the page holds.")] = 1000,
    edits: Annotated[Path | None, Option(metavar="FILE", help="Start from these edits, and check them all.")] = None,
    images: Annotated[Path | None, Option(metavar="ROOT", help="Where the images are now.")] = None,
) -> None:
    """Write an offline page for correcting evidence, least supported first."""
    with stopping():
        print(distill.write_review(folder, to=to, limit=limit, edits=edits, images=images))


def _judge(flags: dict[str, Any]) -> dict[str, Any]:
    endpoints, outage_wait_s = flags.pop("endpoint"), flags.pop("outage_wait")
    return given(**flags, endpoints=endpoints or None, faults=given(outage_wait_s=outage_wait_s))
