"""The asking stage as a whole: lock the folder, settle the teacher, record the run, and ask."""

import logging
import resource
from contextlib import ExitStack, suppress

from distill.annotate.feeder import Order
from distill.annotate.loop import annotate
from distill.annotate.plan import Plan, earlier_manifest, next_manifest
from distill.eventloop import run_to_end
from distill.store.lock import Partition, locked
from distill.store.manifest import Manifest, read_manifest, write_manifest
from distill.teacher.base import Teacher
from distill.teacher.client import VllmTeacher
from distill.teacher.config import TeacherConfig, resolve_teacher
from distill.teacher.discover import discover
from distill.teacher.local import LocalTeacher
from distill.teacher.server import serving

log = logging.getLogger(__name__)


def ask_teacher(plan: Plan, visible: bool) -> int:
    """Returns the number of new replies."""
    config = plan.config
    partition = Partition(*config._partition())
    _allow_many_sockets()
    with ExitStack() as stack:
        others_running = stack.enter_context(locked(config.out, "run", partition))
        earlier = earlier_manifest(config.out, imported=False)
        urls, require_alive = config.endpoints, None
        if config.serve:
            log_file = config.out / f"vllm-{partition.label}.log"
            url, require_alive = stack.enter_context(serving(resolve_teacher(plan.teacher), config.vllm, log_file))
            urls = (url,)
        if urls:
            teacher = run_to_end(discover(urls, plan.teacher, config.faults, _as_before(plan, earlier)))
        else:
            teacher = resolve_teacher(plan.teacher)
        manifest = next_manifest(plan, teacher, earlier, others_running)
        write_manifest(config.out, manifest)
        way = "unit by unit" if teacher.ask == "units" else "for all units at once"
        log.info("Asking %s %s: %s pairs.", teacher.model, way, f"{sum(manifest.sizes.values()):,}")
        retry_round = manifest.retry_round if config.retry_failed else 0
        order = Order(
            config.out, manifest, plan.source, config.limit, config.sample_seed, teacher.image, partition, retry_round
        )

        async def work() -> int:
            asked: Teacher = (
                VllmTeacher(urls, teacher, config.faults, config.concurrency, plan.source.has_images, require_alive)
                if urls
                else LocalTeacher(teacher.model)
            )
            return await annotate(order, asked, teacher, plan.prompts, config.min_usable > 0, visible)

        replies = run_to_end(work())
        if manifest.retry_state == "asking":
            write_manifest(config.out, read_manifest(config.out).model_copy(update={"retry_state": "asked"}))
        return replies


def _as_before(plan: Plan, earlier: Manifest | None) -> TeacherConfig | None:
    """The earlier run's teacher, if this command names it in the same way."""
    now = plan.config.model_dump(mode="json")
    if earlier is None or any(earlier.config.get(name) != now[name] for name in ("teacher", "ask", "endpoints")):
        return None
    model, weights = earlier.teacher["model"], earlier.teacher["weights"]
    return resolve_teacher(plan.teacher, model, weights).model_copy(update={"weights": weights})


def _allow_many_sockets() -> None:
    """The usual soft limit of 1,024 files is too few for a large server."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
