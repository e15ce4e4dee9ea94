"""The asking stage: lock the folder, find out which teacher the servers have, write the manifest, and ask."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from distill.annotate.feeder.reader import FeederSetup
from distill.annotate.loop import annotate
from distill.annotate.plan import Plan, next_manifest
from distill.annotate.progress import Bar, Status, Watcher
from distill.annotate.revision import RevisionPolicy
from distill.core.errors import log
from distill.core.files import allow_many_files
from distill.core.teacher_settings import TeacherConfig
from distill.runtime.event_loop import run_to_end
from distill.runtime.tether import free_port
from distill.store.kept_columns import store_kept
from distill.store.lock import Partition, locked, one_at_a_time
from distill.store.manifest import Manifest, earlier_manifest, update_manifest, write_manifest
from distill.support.choice import choose_judge, say_what_limits
from distill.teacher.embedded.teacher import EmbeddedTeacher
from distill.teacher.interface import Ledger, Teacher
from distill.teacher.vllm.client import VllmTeacher
from distill.teacher.vllm.command import serve_command
from distill.teacher.vllm.discover import discover
from distill.teacher.vllm.own_server import OwnServer


def ask_teacher(plan: Plan, visible: bool, watch: Watcher = lambda _: None) -> int:
    """Returns the number of new replies."""
    config = plan.config
    partition = Partition.of_text(config.partition)
    allow_many_files()
    with ExitStack() as stack:
        lock = stack.enter_context(locked(config.out, "run", partition))
        urls, server = config.endpoints, None
        earlier_teacher = _earlier_teacher(plan, earlier_manifest(config.out, imported=False))
        if config.serve:
            server = stack.enter_context(_own_server(plan, partition, visible))
            urls = (server.url,)
        if (
            server and earlier_teacher
        ):  # a resumed run may have nothing left to ask, so its first request starts the server
            teacher = earlier_teacher
        elif urls:
            if server:
                run_to_end(server.start())
            teacher = run_to_end(discover(urls, plan.teacher, config.faults, earlier_teacher))
        else:
            teacher = plan.teacher.resolve()
        judge = choose_judge(config.judge, config.faults, plan.source.has_images) if config.verify else None
        revision = (
            RevisionPolicy(judge.record, config.revise_under, judge.record.is_model_of(teacher)) if judge else None
        )
        with one_at_a_time(config.out, "manifest"):
            earlier = earlier_manifest(config.out, imported=False)
            manifest = next_manifest(plan, teacher, earlier, lock.others_have_begun())
            if judge:
                say_what_limits(judge.record, teacher, config.checks.language)
                manifest = manifest.model_copy(update={"judge": judge.record, "revising_judge": judge.record})
            store_kept(config.out, manifest, partial(_kept_table, plan))
            write_manifest(config.out, manifest)
            lock.begin()
        pairs, way = sum(manifest.sizes.values()), "unit by unit" if teacher.ask == "units" else "for all units at once"
        log.info("Asking %s %s: %s pairs.", teacher.model, way, f"{pairs:,}")
        retry_round = manifest.retry_round if config.retry_failed else 0
        setup = FeederSetup(
            config.out, manifest, plan.source, plan.sample, teacher.image, partition, retry_round, revision
        )
        bar = stack.enter_context(Bar(2 * pairs // partition.of, visible))

        def show(status: Status) -> None:
            bar.show(status)
            watch(status)

        def open_teacher(ledger: Ledger) -> Teacher:
            if not urls:
                return EmbeddedTeacher(teacher.model)
            return VllmTeacher(urls, teacher, config.faults, config.concurrency, plan.source.has_images, server, ledger)

        replies = run_to_end(annotate(setup, open_teacher, teacher, plan.prompts, config.min_usable > 0, show, judge))
        if manifest.retry_state == "asking":
            update_manifest(config.out, lambda _: {"retry_state": "asked"})
        return replies


def _kept_table(plan: Plan) -> Any:
    from distill.sources.kept_columns import kept_table  # it loads pyarrow

    return kept_table(plan.source, plan.config.keep_columns)


def _own_server(plan: Plan, partition: Partition, visible: bool) -> OwnServer:
    config, port = plan.config, free_port()
    command = serve_command(plan.teacher.resolve(), config.vllm, port, config.vllm_args)
    return OwnServer(command, port, config.out / f"vllm-{partition.label}.log", config.faults, visible)


def _earlier_teacher(plan: Plan, earlier: Manifest | None) -> TeacherConfig | None:
    """The earlier run's teacher, if this command names it in the same way."""
    now = plan.config.model_dump(mode="json")
    naming = ("teacher", "ask", "endpoints", "vllm_args")
    if not (earlier and earlier.teacher) or any(earlier.config.get(name) != now[name] for name in naming):
        return None
    model, weights = earlier.teacher.model, earlier.teacher.weights
    named = plan.teacher.resolve().model if plan.config.serve else plan.teacher.model or model
    if weights is None or named not in (model, weights):  # it was embedded, or the teacher's file was edited
        return None
    return plan.teacher.resolve(model, weights).model_copy(update={"weights": weights})
