"""What a run shows in Prefect's UI: its log, its progress and its summary. None of it may stop the run."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any

from prefect import get_run_logger
from prefect.artifacts import create_progress_artifact, create_table_artifact, update_progress_artifact

from distill.annotate.progress import Status, Watcher
from distill.core.errors import log
from distill.core.money import money
from distill.core.tables import counts
from distill.shards.summary import Summary

_UPDATE_S = 5


@contextmanager
def logged_to_prefect() -> Iterator[None]:
    run_log = get_run_logger()

    class Forwarder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            run_log.log(record.levelno, "%s", record.getMessage())

    log.addHandler(handler := Forwarder())
    try:
        yield
    finally:
        log.removeHandler(handler)


@contextmanager
def progress_artifact() -> Iterator[Watcher]:
    """It is sent from a thread of its own, so that a slow Prefect server holds up no request."""
    latest, ended = Status(), threading.Event()

    def watch(status: Status) -> None:
        nonlocal latest
        latest = status

    def send() -> None:
        artifact: Any = None
        last = False
        while not last:
            last = ended.wait(_UPDATE_S)
            status = latest
            percent = 100 * status.settled / status.to_ask if status.to_ask else 100.0 * last
            text = f"{status.settled:,} of {status.to_ask:,} inputs, {status.usable:,} usable, {status.tokens:,} tokens"
            text += "" if status.cost is None else f", {money(status.cost)}"
            text += status.waiting_for and f"; waiting for {status.waiting_for}"
            with suppress(Exception):
                if artifact:
                    update_progress_artifact(artifact, percent, text)
                else:
                    artifact = create_progress_artifact(percent, "distill-progress", text)

    sender = threading.Thread(target=copy_context().run, args=[send], daemon=True)
    sender.start()
    try:
        yield watch
    finally:
        ended.set()
    sender.join(_UPDATE_S)


def publish_summary(summary: Summary) -> None:
    rows = [
        {"subset": name, **dict(own.pairs), "inputs": own.inputs.total, "requests": own.requests}
        | {"usable first try": own.inputs.usable_first_try, "generated tokens": own.tokens.completion}
        | {"reasons": counts(own.reasons)}
        for name, own in [("all", summary), *summary.subsets.items()]
    ]
    with suppress(Exception):
        create_table_artifact(rows, "distill-summary", f"Variants: {', '.join(summary.variants)}")
