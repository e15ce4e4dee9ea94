"""The command line: its commands put together, its log and its signals."""

import io
import logging
import os
import signal
import sys

import typer
from tqdm import tqdm

from distill.core.errors import log

from . import asking, shards, student, support

app = typer.Typer(
    help="Evidence targets for EviAlign: from MMEB pairs, through a teacher, to matched Arrow datasets.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (asking, support, shards, student):
    app.add_typer(commands.app)


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        tqdm.write(level + record.getMessage(), file=sys.stderr)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a batch job's locale may be ASCII
    log.addHandler(_AboveTheBar())
    log.setLevel(logging.INFO)
    log.propagate = False
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    app(prog_name="distill")
