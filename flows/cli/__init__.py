"""The command line: its commands put together, its log and its signals."""

import io
import logging
import os
import signal
import sys
from typing import Annotated

import typer
from tqdm import tqdm
from typer.core import TyperOption

from distill.core.errors import log

from . import asking, judge, methods, reports, shards, student, validation

app = typer.Typer(
    help="Evidence targets for EviAlign: from MMEB pairs, through a teacher, to matched Arrow datasets.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_BY_TASK = {
    "Make targets": "demo check preview serve run status build",
    "Measure them": "validate report compare describe",
    "Find false evidence": "label verify review calibrate",
    "Import and export": "import export",
    "Train a student": "mine train evaluate embed study",
}
_COMMANDS = {
    command.name or getattr(command.callback, "__name__", ""): command
    for module in (asking, reports, shards, student, judge, validation)
    for command in module.app.registered_commands
}
for task, names in _BY_TASK.items():
    for name in names.split():
        app.registered_commands.append(command := _COMMANDS.pop(name))
        command.rich_help_panel = task
assert not _COMMANDS, "every command needs a task"
app.add_typer(methods.dalr, name="dalr", rich_help_panel="Neighbouring methods")
app.add_typer(methods.dasd, name="dasd", rich_help_panel="Neighbouring methods")


# Typer would show `<bool>` beside each flag that takes no value, `--help` among them.
_type_shown = getattr(TyperOption, "display_type_rich", None)
TyperOption.display_type_rich = lambda self, ctx: None if self.is_flag or not _type_shown else _type_shown(self, ctx)  # type: ignore[method-assign]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"evialign-distill {version('evialign-distill')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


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
