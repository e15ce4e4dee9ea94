"""How a command ends: what it prints, and its exit status."""

from __future__ import annotations

import json
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

import distill
from distill.core.errors import OutOfMoney, log

if TYPE_CHECKING:
    from distill.shards.summary import Summary


def show_summary(summary: Summary, out: Path, reported: bool = True) -> None:
    from distill.shards.text import summary_text
    from distill.store.folder import REPORT, is_run
    from distill.store.opening import open_run

    print(summary_text(summary), f"shards     {out / 'shards'}", sep="\n")
    if reported:
        print(f"report     {out / REPORT}")
    elif is_run(out):
        print(f"report     to see this build: distill report {shlex.quote(str(out))}")
    if summary.inputs.dropped and is_run(out) and not open_run(out).manifest.imported:
        print(f"retry      to ask again for dropped inputs: distill run --out {shlex.quote(str(out))} --retry-failed")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=lambda result: result.as_dict()))


def require_share(usable: int, total: int, least: float, what: str) -> None:
    share = usable / total if total else 0
    if share < least:
        log.error("Only %.1f%% of the %s are usable, and --min-usable is %g.", 100 * share, what, least)
        raise typer.Exit(1)


@contextmanager
def stopping(resumable: bool = False, kept: str = "replies") -> Iterator[None]:
    """Turn an error or a signal into one line and its exit status."""
    resume = f" The {kept} so far are kept: run the same command again to resume." if resumable else ""
    try:
        yield
    except distill.DistillError as error:
        if isinstance(error, OutOfMoney):  # the same command would stop again
            resume = resume.partition(":")[0] + "." if resume else ""
        log.error("%s%s", " ".join(str(error).split()), resume if error.exit_status == 3 else "")
        raise typer.Exit(error.exit_status) from None
    except KeyboardInterrupt:
        log.warning("Interrupted.%s", resume)
        sys.stderr.flush()
        os._exit(130)  # all is on disk; Prefect's and PyTorch's exit hooks would only take seconds
