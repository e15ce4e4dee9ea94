"""The command that says how far a run is."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument

import distill

from .options import AsJson
from .terminal import stopping

app = typer.Typer()


@app.command()
def status(folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")], as_json: AsJson = False) -> None:
    """Say how far a run is, what it has cost, and how long it has left. It disturbs no run."""
    with stopping():
        found = distill.status(folder)
    print(json.dumps(found, indent=2) if as_json else "\n".join(f"{name:11}{text}" for name, text in _lines(found)))


def _lines(found: dict[str, Any]) -> Iterator[tuple[str, str]]:
    from distill.core.shares import duration

    state, inputs, tokens = found["state"], found["inputs"], found["tokens"]
    hints = {"stopped": "; the same `distill run` resumes it", "done": "" if found["built"] else "; not built yet"}
    yield "state", state + hints.get(state, "")
    if sum(found["partitions"].values()) > 1:
        yield "partitions", ", ".join(f"{count:,} {name}" for name, count in found["partitions"].items())
    left = f"about {inputs['left']:,}" if inputs["left"] else "0"
    yield "inputs", f"{inputs['done']:,} done ({inputs['usable']:,} usable, {inputs['dropped']:,} dropped), {left} left"
    yield (
        "tokens",
        f"{tokens['completion']:,} generated, {tokens['prompt']:,} of prompts, in {found['requests']:,} replies",
    )
    if rate := found["inputs_per_second"]:
        yield "rate", f"{rate:,.2f} inputs and {found['tokens_per_second'] or 0:,.0f} generated tokens a second"
    if found["asking_seconds"] is not None:
        left = f", about {duration(found['seconds_left'])} left" if found["seconds_left"] else ""
        yield "time", f"{duration(found['asking_seconds'])} spent asking{left}"
    if found["faults"]:
        yield "faults", ", ".join(f"{reason} {count:,}" for reason, count in found["faults"].items())
