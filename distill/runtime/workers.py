"""Helper processes: one for the feeder, or several that share a long computation.

They are plain subprocesses. `multiprocessing` would run the caller's script again in each, and loky's workers outlive
a killed command and import from the working folder.
"""

import gc
import os
import pickle
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import cycle, islice
from logging.handlers import BufferingHandler
from typing import Any, TypeVar

from distill.core.errors import DiskError, DistillError, file_errors, log

Item = TypeVar("Item")
Result = TypeVar("Result")

MANY_PAIRS = 4_000
"""With fewer, starting workers takes longer than they save."""


def worker_count(is_large: bool, most: int, cores_each: int = 1) -> int:
    """By the cores that this process may use, and none if there is only one."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores // cores_each, most) if is_large and cores > 1 else 0


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def noting(items: Iterable[Item], noted: deque[Item]) -> Iterator[Item]:
    """For a caller that needs each item again with its result. `itertools.tee` would hold dozens more than that."""
    for item in items:
        noted.append(item)
        yield item


def in_order(
    make_work: Callable[[], Callable[[Item], Result]], items: Iterable[Item], workers: int
) -> Generator[Result]:
    """`map(make_work(), items)`. Each worker calls `make_work` once; with no workers, this process does it all."""
    if not workers:
        yield from map(make_work(), items)
        return
    with ExitStack() as stack:
        helpers = [stack.enter_context(helper(make_work)) for _ in range(workers)]
        asked = (submit(item) for submit, item in zip(cycle(helpers), items))
        ahead = deque(islice(asked, 2 * workers))
        while ahead:
            result = ahead.popleft().result()()
            ahead.extend(islice(asked, 1))
            yield result


@contextmanager
def helper(
    make_work: Callable[[], Callable[[Item], Result]],
) -> Iterator[Callable[[Item], Future[Callable[[], Result]]]]:
    """Yields a function that submits an item. Call what its future holds, to get the result with its warnings.

    The process ends when its standard input closes, so it cannot outlive us. Its own session leaves Ctrl-C to us.
    """
    ours, theirs = socket.socketpair()
    ours.setblocking(True)
    with theirs:
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[theirs.fileno()], start_new_session=True)

    def submit(item: Item) -> Future[Callable[[], Result]]:
        sending.submit(_send, ours, pickle.dumps(item))
        return receiving.submit(receive)

    def receive() -> Callable[[], Result]:
        try:
            return partial(_unpacked, _receive(ours))
        except ConnectionError:
            raise DiskError("A worker process died. Is the machine out of memory?") from None

    with ours, process, ThreadPoolExecutor(1) as sending, ThreadPoolExecutor(1) as receiving:
        try:
            sending.submit(_send, ours, pickle.dumps(make_work))
            yield submit
        finally:
            process.kill()  # which frees the threads


def _unpacked(message: bytes) -> Any:
    result, warnings = pickle.loads(message)
    for warning in warnings:
        log.warning("%s", warning)
    if isinstance(result, DistillError):
        raise result
    return result


def serve(descriptor: int) -> None:
    os.dup2(2, 1)  # a stray print must not land in a command's output
    gc.set_threshold(50_000)  # the work makes many small objects, and no cycles
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    threading.Thread(target=lambda: os.read(0, 1) or os._exit(0), daemon=True).start()
    channel, work, sending = socket.socket(fileno=descriptor), None, ThreadPoolExecutor(1)
    channel.setblocking(True)
    log.addHandler(warnings := BufferingHandler(sys.maxsize))
    with suppress(ConnectionError):
        setup = _receive(channel)
        while item := _receive(channel):
            try:
                with file_errors():
                    work = work or pickle.loads(setup)()
                    result = work(pickle.loads(item))
            except DistillError as error:
                result = error
            sending.submit(_send, channel, pickle.dumps((result, [record.getMessage() for record in warnings.buffer])))
            warnings.flush()


def _send(channel: socket.socket, data: bytes) -> None:
    channel.sendall(len(data).to_bytes(8))
    channel.sendall(data)


def _receive(channel: socket.socket) -> bytes:
    return _read(channel, int.from_bytes(_read(channel, 8)))


def _read(channel: socket.socket, size: int) -> bytes:
    """In one system call if it can, since after each a thread waits its turn for the interpreter."""
    data = b""
    while len(data) < size:
        if not (more := channel.recv(size - len(data), socket.MSG_WAITALL)):
            raise ConnectionResetError
        data += more
    return data
