"""Running a coroutine from plain code, a notebook or a Prefect task alike."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")

_WIND_DOWN_S = 3


def run_to_end(coroutine: Coroutine[Any, Any, T]) -> T:
    """The loop has a thread of its own. Whatever interrupts the caller, such as Ctrl-C, cancels it and is raised."""
    result: Future[T] = Future()
    loop = uvloop.new_event_loop()
    task = loop.create_task(coroutine)

    async def main() -> T:
        return await task

    def work() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                value = runner.run(main())
        except BaseException as error:
            while isinstance(error, BaseExceptionGroup):  # the first fault caused the others
                error = error.exceptions[0]
            result.set_exception(error)
        else:
            result.set_result(value)

    threading.Thread(target=work, daemon=True).start()
    try:
        # In short waits: a signal that another thread receives is handled only when this one wakes.
        while not wait([result], 0.2).done:
            pass
    except BaseException:
        with suppress(RuntimeError):  # the loop has just closed
            loop.call_soon_threadsafe(task.cancel)
        wait([result], _WIND_DOWN_S)
        raise
    return result.result()
