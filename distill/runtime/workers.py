"""Sharing a long computation among worker processes, with its results in order.

They are plain subprocesses, because `multiprocessing` would run the caller's script again in each.
"""

import gc
import os
import pickle
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from logging.handlers import BufferingHandler
from queue import SimpleQueue
from typing import TypeVar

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
    idle: SimpleQueue[socket.socket] = SimpleQueue()
    setup = pickle.dumps(make_work)
    is_new: set[socket.socket] = set()

    def ask(item: bytes) -> bytes:
        channel = idle.get()
        try:
            if channel in is_new:
                is_new.remove(channel)
                _send(channel, setup)
            _send(channel, item)
            return _receive(channel)
        except ConnectionError:
            raise DiskError("A worker process died. Is the machine out of memory?") from None
        finally:
            idle.put(channel)

    with ThreadPoolExecutor(workers) as threads, ExitStack() as stack:  # the workers end first, which frees the threads
        for _ in range(workers):
            is_new.add(channel := stack.enter_context(_worker()))
            idle.put(channel)
        asked = (threads.submit(ask, pickle.dumps(item)) for item in items)
        ahead = deque(islice(asked, 2 * workers))
        while ahead:
            result, warnings = pickle.loads(ahead.popleft().result())
            for warning in warnings:
                log.warning("%s", warning)
            if isinstance(result, DistillError):
                raise result
            ahead.extend(islice(asked, 1))
            yield result


@contextmanager
def _worker() -> Iterator[socket.socket]:
    """It ends when its socket closes, so it cannot outlive us. In its own session, it leaves Ctrl-C to us."""
    ours, theirs = socket.socketpair()
    ours.setblocking(True)
    with theirs:
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
        process = subprocess.Popen(command, stdin=theirs.fileno(), start_new_session=True)
    with ours, process:
        try:
            yield ours
        finally:
            process.kill()


def serve() -> None:
    os.dup2(2, 1)  # a stray print must not land in a command's output
    gc.set_threshold(50_000)  # the work makes many small objects, and no cycles
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    channel, work = socket.socket(fileno=0), None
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
            _send(channel, pickle.dumps((result, [record.getMessage() for record in warnings.buffer])))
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
