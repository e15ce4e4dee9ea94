"""Running a coroutine from plain code, a notebook or a Prefect task alike."""

import asyncio
import threading
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar, cast

import uvloop

T = TypeVar("T")

_WIND_DOWN_S = 3
_TICK_S = 0.05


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


async def all_of(work: Iterable[Awaitable[T]], mild_error: type[Exception]) -> list[T]:
    """Like `gather`, but all the work ends before an error is raised. Any other error goes before a `mild_error`."""
    first, *others = work
    if not others:  # a task would cost more than this work often does
        return [await first]
    results = await asyncio.gather(first, *others, return_exceptions=True)
    if errors := [result for result in results if isinstance(result, BaseException)]:
        raise min(errors, key=lambda error: isinstance(error, mild_error))
    return cast(list[T], results)


def in_daemon_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """Unlike `asyncio.to_thread`, it does not hold up an interrupted command, even in the middle of a download."""
    result: Future[T] = Future()

    def run() -> None:
        with suppress(InvalidStateError):  # cancelled meanwhile
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(result)


async def for_each(items: AsyncIterable[T], work: Callable[[T], Awaitable[None]], capacity: Callable[[], int]) -> None:
    """Work on as many items at once as `capacity` says at the moment."""
    active, changed = 0, asyncio.Event()

    async def do(item: T) -> None:
        nonlocal active
        await work(item)
        active -= 1
        changed.set()

    async def tick() -> None:
        changed.set()  # the capacity may have grown

    async with beside(every(_TICK_S, tick)), asyncio.TaskGroup() as group:
        async for item in items:
            while active >= capacity():
                changed.clear()
                await changed.wait()
            active += 1
            group.create_task(do(item))


async def from_thread(items: Iterator[T]) -> AsyncIterator[T]:
    """For items that take long to make. None of them may be None."""
    while (item := await in_daemon_thread(lambda: next(items, None))) is not None:
        yield item


async def every(seconds: float, work: Callable[[], Awaitable[object]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        await work()


@asynccontextmanager
async def beside(*helpers: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run the helpers for the length of the block. An error of theirs ends it."""
    async with asyncio.TaskGroup() as group:
        tasks = list(map(group.create_task, helpers))
        yield
        for task in tasks:
            task.cancel()
