"""The asking stage: lock the folder, find out which teacher the servers have, write the manifest, and ask."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from distill.annotate.access import judges_terms, priced, teachers_access
from distill.annotate.feeder.reader import FeederSetup
from distill.annotate.loop import Asking, annotate
from distill.annotate.plan import Plan, next_manifest
from distill.annotate.progress import Bar, Status, Watcher
from distill.annotate.resuming import OF_THE_MONEY
from distill.annotate.revision import RevisionPolicy
from distill.annotate.twins import Twins
from distill.core.errors import log
from distill.core.files import allow_many_files
from distill.core.teacher_settings import TeacherConfig
from distill.core.versions import installed
from distill.judge.checking import require_checked
from distill.judge.choice import choose_judge, say_what_limits
from distill.runtime.event_loop import run_to_end
from distill.runtime.tether import free_port
from distill.store.finished import Scoring, write_note
from distill.store.folder import REPLIES, SCORES, adopt_from_preview, file_sizes, is_run
from distill.store.kept_columns import store_kept
from distill.store.licences import keep_licences
from distill.store.lock import Lock, Partition, locked, one_at_a_time
from distill.store.manifest import Manifest, write_manifest
from distill.store.opening import open_run, open_to_write
from distill.store.recording import record_end, record_start
from distill.store.scores import Scores
from distill.store.spending import Purse
from distill.teacher.api import OTHER, api_named
from distill.teacher.embedded.teacher import EmbeddedTeacher
from distill.teacher.interface import Ledger, Teacher
from distill.teacher.vllm.client import VllmTeacher
from distill.teacher.vllm.command import installed_vllm, serve_command
from distill.teacher.vllm.discover import discover, server_versions
from distill.teacher.vllm.own_server import OwnServer


def ask_teacher(plan: Plan, visible: bool, watch: Watcher = lambda _: None) -> int:
    """Returns the number of new replies."""
    config = plan.config
    partition = Partition.of_text(config.partition)
    allow_many_files()
    with ExitStack() as stack:
        lock = stack.enter_context(locked(config.out, "run", partition))
        urls, server = config.endpoints, None
        run = open_to_write(config.out) if is_run(config.out) else None
        earlier_teacher = _earlier_teacher(plan, run.manifest if run else None)
        if config.serve:
            server = stack.enter_context(_own_server(plan, partition, visible))
            urls = (server.url,)
        if server and earlier_teacher:  # nothing may be left to ask, so the first request starts the server
            teacher = earlier_teacher
        elif urls:
            if server:
                run_to_end(server.start())
            teacher = run_to_end(discover(urls, plan.teacher, config.faults, earlier_teacher))
        else:
            teacher = plan.teacher.resolve()
        teacher = priced(plan, teacher)
        purse = stack.enter_context(Purse(config.out, partition.label, config.max_cost))
        terms = judges_terms(plan, teacher, purse)
        judge = revision = None
        if config.verify:
            judge = choose_judge(config.judge, config.faults, plan.source.has_images, run.notes if run else {}, terms)
            revision = RevisionPolicy(judge.record, config.revise_under)
            say_what_limits(judge.record, teacher, plan.checks.language)
        for name in sorted(idle := plan.idle_edits(teacher.ask)):
            blocks = "the block `question`" if teacher.ask == "units" else "the blocks `system` and `user`"
            log.warning("The edit of %s changes no request but a repair: this teacher is asked with %s.", name, blocks)
        manifest = stack.enter_context(_on_record(plan, teacher, _versions(plan, teacher), lock))
        if judge and judge.record.embedded:  # the recipes may have changed
            require_checked(judge.record, open_run(config.out), "--verify")
        access = teachers_access(plan, manifest, teacher, purse, terms)

        pairs, way = sum(manifest.sizes.values()), "unit by unit" if teacher.ask == "units" else "for all units at once"
        log.info("Asking %s %s: %s pairs.", teacher.model, way, f"{pairs:,}")
        retry_round = manifest.retry_round if config.retry_failed else 0
        revised = None if revision else run.spec.revised_files if run else {}
        setup = FeederSetup(
            config.out,
            manifest,
            plan.checks,
            plan.source,
            plan.sample,
            teacher.image,
            partition,
            retry_round,
            revision,
            revised,
        )
        bar = stack.enter_context(Bar(2 * pairs // partition.of, visible))

        def show(status: Status) -> None:
            bar.show(status)
            watch(status)

        def open_teacher(ledger: Ledger) -> Teacher:
            if not urls:
                return EmbeddedTeacher(teacher.model)
            with_images = plan.source.has_images
            return VllmTeacher(urls, teacher, config.faults, config.concurrency, with_images, server, ledger, access)

        twins = Twins(setup) if urls and config.faults.control_inputs else None
        asking = Asking(
            open_teacher, teacher, plan.prompts, config.min_usable > 0, plan.needs_thinking, judge, purse, twins
        )
        requests, again = 0, True
        while again:
            progress, again = run_to_end(annotate(setup, asking, show))
            requests += progress.status().requests
        adopt_from_preview(config.out, REPLIES)
        if judge:
            scores = dict(Scores(config.out / SCORES, judge.record.id).counts)
            write_note(config.out, Scoring(judge=judge.record, scores=scores, revised=file_sizes(config.out / REPLIES)))
        for name in sorted(plan.idle_edits(teacher.ask, progress.findings.kinds) - idle):
            log.warning("The edit of %s changes no request: the run has no input of its kind.", name)
        return requests


@contextmanager
def _on_record(plan: Plan, teacher: TeacherConfig, versions: dict[str, str], lock: Lock) -> Iterator[Manifest]:
    """Write the manifest, for the length of the asking. A run that fails before any reply leaves the earlier one."""
    out = plan.config.out
    with one_at_a_time(out, "manifest"):
        run = open_run(out) if is_run(out) else None
        earlier = run.manifest if run else None
        manifest = next_manifest(plan, teacher, run, lock.others_have_begun())
        manifest = store_kept(out, manifest, earlier, partial(_kept_table, plan))
        near = (plan.source.image_root, *(path.parent for path, _ in plan.source.files))
        recipes = {kind: recipe.with_versions(versions) for kind, recipe in manifest.recipes.items()}
        manifest, before = manifest.model_copy(update={"licences": keep_licences(out, near)}), manifest.recipes
        adopt_from_preview(out, SCORES)
        record_start(out, run, manifest.model_copy(update={"recipes": recipes}), plan.given)
        lock.begin()
    stored = file_sizes(out / REPLIES)

    def is_idle() -> bool:
        return file_sizes(out / REPLIES) == stored and not lock.others_have_begun()

    try:
        yield manifest
    except BaseException:
        with suppress(OSError), one_at_a_time(out, "manifest"):
            if earlier and is_idle():
                write_manifest(out, _with_limit(earlier, manifest))
        raise
    retry_asked = manifest.retry_asked or plan.config.retry_failed
    record_end(out, retry_asked=retry_asked, **({"recipes": before} if is_idle() else {}))


def _with_limit(earlier: Manifest, failed: Manifest) -> Manifest:
    """A limit that has stopped a run at once must hold for the next one too."""
    names = OF_THE_MONEY if failed.keeps_the_recipes_of(earlier) else {"max_cost"}
    return earlier.model_copy(update={"config": earlier.config | {name: failed.config[name] for name in names}})


def _versions(plan: Plan, teacher: TeacherConfig) -> dict[str, str]:
    """Of what shapes a request or a reply."""
    config = plan.config
    if config.serve:
        return installed("pillow", "pyvips", "jinja2") | {"server": installed_vllm(config.vllm)}
    if (api := api_named(teacher.served_by or OTHER)).is_hosted:
        return installed("pillow", "pyvips", "jinja2") | {"server": f"{api.title}'s API"}
    if config.endpoints:
        return installed("pillow", "pyvips", "jinja2") | {"server": run_to_end(server_versions(config.endpoints))}
    return installed("pillow", "pyvips", "jinja2", "torch", "transformers")


def _kept_table(plan: Plan) -> Any:
    from distill.sources.kept_columns import kept_table  # it loads pyarrow

    return kept_table(plan.source)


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
    found = earlier.teacher.model_dump(include={"weights", "served_by"}) | {"price": earlier.teacher.price}
    return plan.teacher.resolve(model, weights).model_copy(update=found)
