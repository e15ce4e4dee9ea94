"""The asking stage as a whole: lock the folder, settle the teacher, record the run, and ask."""

import logging
from contextlib import ExitStack

from distill.annotate.feeder import Order
from distill.annotate.loop import annotate
from distill.annotate.plan import Plan, earlier_manifest, next_manifest
from distill.annotate.progress import Bar, Status, Watcher
from distill.eventloop import run_to_end
from distill.files import allow_many_files
from distill.store.lock import Partition, locked, one_at_a_time
from distill.store.manifest import Manifest, update_manifest, write_manifest
from distill.teacher.base import Ledger, Teacher
from distill.teacher.client import VllmTeacher
from distill.teacher.command import serve_command
from distill.teacher.config import TeacherConfig, resolve_teacher
from distill.teacher.discover import discover
from distill.teacher.local import LocalTeacher
from distill.teacher.server import OwnServer
from distill.tether import free_port

log = logging.getLogger(__name__)


def ask_teacher(plan: Plan, visible: bool, watch: Watcher = lambda _: None) -> int:
    """Returns the number of new replies."""
    config = plan.config
    partition = Partition(*config._partition())
    allow_many_files()
    with ExitStack() as stack:
        lock = stack.enter_context(locked(config.out, "run", partition))
        urls, server = config.endpoints, None
        as_before = _as_before(plan, earlier_manifest(config.out, imported=False))
        if config.serve:
            server = stack.enter_context(_own_server(plan, partition, visible))
            urls = (server.url,)
        if server and as_before:  # a resumed run may have nothing left to ask, so its first request starts the server
            teacher = as_before
        elif urls:
            if server:
                run_to_end(server.start())
            teacher = run_to_end(discover(urls, plan.teacher, config.faults, as_before))
        else:
            teacher = resolve_teacher(plan.teacher)
        with lock.beginning() as others_running, one_at_a_time(config.out, "manifest"):
            manifest = next_manifest(plan, teacher, earlier_manifest(config.out, imported=False), others_running)
            write_manifest(config.out, manifest)
        pairs, way = sum(manifest.sizes.values()), "unit by unit" if teacher.ask == "units" else "for all units at once"
        log.info("Asking %s %s: %s pairs.", teacher.model, way, f"{pairs:,}")
        retry_round = manifest.retry_round if config.retry_failed else 0
        order = Order(config.out, manifest, plan.source, plan.sample, teacher.image, partition, retry_round)
        bar = stack.enter_context(Bar(2 * pairs // partition.of, visible))

        def show(status: Status) -> None:
            bar.show(status)
            watch(status)

        def open_teacher(ledger: Ledger) -> Teacher:
            if not urls:
                return LocalTeacher(teacher.model)
            return VllmTeacher(urls, teacher, config.faults, config.concurrency, plan.source.has_images, server, ledger)

        replies = run_to_end(annotate(order, open_teacher, teacher, plan.prompts, config.min_usable > 0, show))
        if manifest.retry_state == "asking":
            update_manifest(config.out, lambda _: {"retry_state": "asked"})
        return replies


def _own_server(plan: Plan, partition: Partition, visible: bool) -> OwnServer:
    config, port = plan.config, free_port()
    command = serve_command(resolve_teacher(plan.teacher), config.vllm, port, config.vllm_args)
    return OwnServer(command, port, config.out / f"vllm-{partition.label}.log", config.faults, visible)


def _as_before(plan: Plan, earlier: Manifest | None) -> TeacherConfig | None:
    """The earlier run's teacher, if this command names it in the same way."""
    now = plan.config.model_dump(mode="json")
    if earlier is None or any(
        earlier.config.get(name) != now[name] for name in ("teacher", "ask", "endpoints", "vllm_args")
    ):
        return None
    model, weights = earlier.teacher["model"], earlier.teacher["weights"]
    named = resolve_teacher(plan.teacher).model if plan.config.serve else plan.teacher.get("model", model)
    if weights is None or named not in (model, weights):  # it was embedded, or the teacher's file was edited
        return None
    return resolve_teacher(plan.teacher, model, weights).model_copy(update={"weights": weights})
