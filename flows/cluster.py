"""A run's partitions as Prefect tasks on Ray. Ray places them, and places again those whose worker dies."""

import logging
import os
import secrets
import signal
import site
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture
from prefect.settings import get_current_settings
from prefect_ray import RayTaskRunner
from prefect_ray.context import remote_options

from distill.annotate.plan import Plan
from distill.annotate.progress import Bar, Status, Watcher, combined
from distill.annotate.stage import ask_teacher
from distill.core.errors import DistillError, TeacherError, UsageError, file_errors, first_line, log
from distill.store.lock import Busy
from distill.teacher.vllm.command import gpus_of_a_replica

from .artifacts import progress_artifact
from .server import NO_TELEMETRY, RAY_HOME

_DEATHS = 10  # of its workers, that a partition outlives
_POLL_S = 0.5
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def ray_runner(address: str) -> RayTaskRunner:
    start = partial(ray.init, address, log_to_driver=False, logging_level=logging.ERROR)
    try:
        if address == "local":
            with _in_rays_home() as home:
                of_workers = {"env_vars": NO_TELEMETRY | {"HOME": home}}
                start(include_dashboard=False, _node_ip_address="127.0.0.1", runtime_env=of_workers)
        else:
            start(runtime_env={"env_vars": NO_TELEMETRY})
    except (ConnectionError, ValueError, RuntimeError, OSError) as error:
        raise UsageError(f"Cannot reach Ray at {address}: {first_line(error)}") from None
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Ray has just replaced the command's handler
    return RayTaskRunner(address)


@contextmanager
def _in_rays_home() -> Iterator[str]:
    """Yields the user's own home. What Ray and Python would look for there is named apart."""
    home = str(Path.home())
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    os.environ.update(HOME=str(RAY_HOME), PYTHONUSERBASE=site.getuserbase())
    try:
        yield home
    finally:
        os.environ["HOME"] = home


class _Board:
    """A Ray actor: the partitions leave their status and their log here, for the one terminal."""

    def __init__(self) -> None:
        self._statuses: dict[str, Status] = {}
        self._messages: list[tuple[int, str]] = []

    def post(self, partition: str, status: Status) -> None:
        self._statuses[partition] = status

    def say(self, level: int, message: str) -> None:
        self._messages.append((level, message))

    def read(self) -> tuple[list[Status], list[tuple[int, str]]]:
        messages, self._messages = self._messages, []
        return list(self._statuses.values()), messages


def _lock_may_lapse(_task: object, _run: object, state: Any) -> bool:
    """On NFS, the lock of a machine that died is held until its lease ends."""
    return isinstance(state.data, Busy)


@task(
    name="ask",
    task_run_name="ask {plan.config.partition}",
    cache_policy=NO_CACHE,
    persist_result=False,
    retries=12,
    retry_delay_seconds=15,
    retry_condition_fn=_lock_may_lapse,
)
def ask_partition(plan: Plan, board_name: str) -> int:
    board, partition = ray.get_actor(board_name), plan.config.partition
    if not plan.config.out.is_dir():  # the replies would go to a disk that no build reads
        raise UsageError(f"A Ray worker cannot see {plan.config.out}. Put --out on a disk that all nodes share.")

    class ToBoard(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            board.say.remote(record.levelno, f"[{partition}] {record.getMessage()}")

    log.handlers, log.propagate = [ToBoard()], False
    log.setLevel(logging.INFO)
    posted: list[Any] = [None]

    def watch(status: Status) -> None:
        posted[0] = board.post.remote(partition, status)

    with file_errors():
        replies = ask_teacher(plan, False, watch)
    with suppress(ray.exceptions.RayError):
        ray.get(posted[0])
    return replies


def ask_on_ray(plan: Plan, workers: int | None) -> None:
    config, gpus = plan.config, _gpus_of_a_partition(plan)
    _require_reachable(plan)
    count = workers or len(config.endpoints) or (int(ray.cluster_resources()["GPU"]) // gpus if gpus else 1)
    log.info("Asking in %d partition(s) on Ray%s.", count, f", with {gpus} GPU(s) each" if gpus else "")
    name = f"distill-{secrets.token_hex(8)}"
    board = ray.remote(_Board).options(name=name, num_cpus=0, max_restarts=-1, max_task_retries=-1).remote()
    sides = 2 * sum(plan.sample.sizes(plan.source).values())
    # A fresh worker for each: one that has held a GPU or a lock is not used again.
    with _shown(board, sides, count), remote_options(num_gpus=gpus, max_retries=_DEATHS, max_calls=1):
        shares = (config.model_copy(update={"partition": f"{number}/{count}"}) for number in range(count))
        futures = [ask_partition.submit(plan.model_copy(update={"config": share}), name) for share in shares]
        errors = [(number, error) for number, future in enumerate(futures) if (error := _error_of(future))]
    for number, error in errors[1:]:
        log.warning("[%d/%d] %s", number, count, error)
    if errors:
        raise errors[0][1]


def _error_of(future: PrefectFuture[int]) -> DistillError | None:
    try:
        future.result()
    except DistillError as error:
        return error
    except ray.exceptions.RayError as error:
        return TeacherError(f"Ray could not finish a partition: {first_line(error)}")
    return None


def _gpus_of_a_partition(plan: Plan) -> int:
    """0 with endpoints, or on a cluster of CPUs."""
    if plan.config.endpoints or not (there := ray.cluster_resources().get("GPU")):
        return 0
    needed = gpus_of_a_replica(plan.teacher.resolve(), plan.config.vllm_args)
    if needed > max(node["Resources"].get("GPU", 0) for node in ray.nodes() if node["Alive"]):
        raise UsageError(f"A server needs {needed} GPUs, and no node of this Ray cluster, with {there:g}, has as many.")
    return needed


def _require_reachable(plan: Plan) -> None:
    if len({node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}) == 1:
        return
    if urlsplit(get_current_settings().api.url or "").hostname in _LOOPBACK:
        raise UsageError("Ray's nodes must all reach Prefect: run `prefect server start`, and set PREFECT_API_URL.")
    if local := [url for url in plan.config.endpoints if urlsplit(url).hostname in _LOOPBACK]:
        log.warning("%s is another machine for each of Ray's nodes.", local[0])


@contextmanager
def _shown(board: Any, sides: int, count: int) -> Iterator[None]:
    """One bar and one log for all partitions."""
    ended = threading.Event()

    def show(bar: Bar, watch: Watcher) -> None:
        last = False
        while not last:
            last = ended.wait(_POLL_S)
            with suppress(ray.exceptions.RayError):
                statuses, messages = ray.get(board.read.remote())
                for level, message in messages:
                    log.log(level, "%s", message)
                status = combined([*statuses, Status(to_ask=sides * (count - len(statuses)) // count)])
                bar.show(status)
                watch(status)

    with Bar(sides, visible=True) as bar, progress_artifact() as watch:
        thread = threading.Thread(target=show, args=(bar, watch), daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
        thread.join(10)
