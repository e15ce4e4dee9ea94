"""The preview as a whole: sample, ask, build, report, and project."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distill.annotate.plan import Plan, make_plan
from distill.annotate.progress import Status
from distill.annotate.stage import ask_teacher
from distill.config import Config
from distill.core.errors import UsageError, file_errors, log
from distill.core.files import write_json
from distill.core.kinds import RETRIEVAL_KINDS
from distill.core.money import Price, cost_of
from distill.core.records import ROLES
from distill.core.settings import FORMAT_VERSION
from distill.core.teacher_settings import USUAL_LIMITS
from distill.judge.choice import check_judge
from distill.judge.figures import SupportReport
from distill.judge.settings import JudgeSettings
from distill.judge.stage import VerifyRequest, verify_run
from distill.preview.check import count_source
from distill.preview.projection import Estimate, Speed, hours, speed, total
from distill.preview.survey import Stratum, Survey, survey
from distill.report.run_page import report_run
from distill.shards.reopen import reopen
from distill.shards.stage import BuildRequest, build_run
from distill.shards.summary import Summary
from distill.store.folder import NESTED_PREVIEW, PREVIEW
from distill.store.history import PaidReply
from distill.store.lock import locked
from distill.store.manifest import Manifest
from distill.store.migration import speeds_of
from distill.store.opening import earlier_run, open_run
from distill.store.run import ResolvedInput
from distill.store.spending import cost_of_a_score


@dataclass(frozen=True)
class Preview:
    folder: Path
    plan: Plan
    manifest: Manifest
    summary: Summary
    inputs: Mapping[Stratum, Sequence[ResolvedInput]]
    survey: Survey
    speed: Speed | None
    projection: dict[str, Estimate]
    """Empty where the teacher gave no reply."""
    support: SupportReport | None
    images: dict[str, Any]
    """What the teacher does not see of the sample's, as `check` counts it."""


@file_errors()
def preview(
    config: Config, size: int, judge: JudgeSettings | None = None, visible: bool = True, whole: Survey | None = None
) -> Preview:
    """`size` pairs from those that a run of `config` would take. `whole` saves reading the source again."""
    if size < 1 or config.partition:
        raise UsageError("A preview takes a --limit of at least 1, and no --partition.")
    plan = make_plan(config, is_preview=True)
    config = plan.config
    if judge:
        check_judge(judge)
    whole = whole or survey(plan.source, plan.sample, size, visible)
    if not whole.inputs:
        raise UsageError(f"No pair of {config.source} has two sides. `distill check` says why.")
    with _own_folder(config.out) as folder:
        plan = plan.model_copy(
            update={"sample": whole.sample, "config": plan.config.model_copy(update={"out": folder})}
        )
        timeline: list[Status] = []
        ask_teacher(plan, visible, timeline.append)
        judge = judge or (config.judge if config.verify else None)
        support = verify_run(folder, _judged_by(judge, config), visible) if judge else None
        summary = build_run(folder, BuildRequest(), visible)
        report_run(reopen(folder), None, visible)
    manifest = (run := open_run(folder)).manifest
    inputs: defaultdict[Stratum, list[ResolvedInput]] = defaultdict(list)
    # By text and image path, as the survey counts inputs. One that was never asked counts, at no cost.
    paid: defaultdict[Stratum, dict[object, list[PaidReply]]] = defaultdict(dict)
    for pair in run.as_the_teacher_wrote().pairs():
        for role, side in zip(ROLES, pair.pair.sides, strict=True):
            stratum = (pair.pair.subset, role, side.kind)
            replies = paid[stratum].setdefault((side.text, side.image_path), [])
            for asked in pair.inputs:
                if asked.role == role and not asked.repeated:
                    inputs[stratum].append(asked)
                    replies += asked.history.paid
    recipes = sorted(recipe.id for recipe in manifest.recipes.values())
    # A stored speed is found by the recipes of retrieval, and those of any other kind in the sample.
    kinds = {*RETRIEVAL_KINDS, *(kind for _, _, kind in inputs)}
    speeds, key = speeds_of(folder / PREVIEW), manifest.id_of_recipes(kinds)
    measured = filter(None, (speed(timeline), Speed(**speeds[key]) if key in speeds else None))
    rate = max(measured, key=lambda found: found.tokens, default=None)  # a repeated preview may have asked very little
    if rate and config.rpm:  # a stored speed may be from under another --rpm
        rate = rate._replace(most_rpm=min(timeline[-1].most_rpm, config.rpm * max(1, len(config.endpoints))))
    price, pair_bytes = manifest.teacher.price if manifest.teacher else None, _bytes_for_each_pair(folder, summary)
    projection = _project(paid, whole, rate, price, pair_bytes) if summary.requests else {}
    if projection and run.scoring and (each := cost_of_a_score(folder, run.scoring.judge.model)):
        projection["judge_cost"] = Estimate(*[each * len(manifest.unit_schema.units) * whole.inputs.total()] * 3)
    record = {"format_version": FORMAT_VERSION, "recipes": recipes, "speed": rate and rate._asdict()}
    record |= {"speeds": speeds | ({key: rate._asdict()} if rate else {})}
    record |= {"pairs": whole.pairs, "inputs": whole.inputs.total()}
    write_json(folder / PREVIEW, record | {"projection": {name: each._asdict() for name, each in projection.items()}})
    limits = manifest.teacher.image if manifest.teacher else USUAL_LIMITS
    images = count_source(plan.source, whole.sample, limits, visible)["images"]
    return Preview(folder, plan, manifest, summary, inputs, whole, rate, projection, support, images)


def _judged_by(judge: JudgeSettings, config: Config) -> VerifyRequest:
    rpm = config.rpm if judge.endpoints == config.endpoints else None
    return VerifyRequest(judge, config.faults, price=config.judge_price, teachers_price=config.price, rpm=rpm)


@contextmanager
def _own_folder(out: Path) -> Iterator[Path]:
    """The preview's folder: `out`, or `out/preview` if `out` holds a run."""
    earlier = earlier_run(out, imported=False)
    if earlier is None or earlier.manifest.preview:
        yield out
        return
    with locked(out, "run"):
        folder = out / NESTED_PREVIEW
        log.info("%s holds a run, which stays as it is. The preview goes to %s, and reuses its replies.", out, folder)
        yield folder


def _project(
    paid: Mapping[Stratum, Mapping[object, list[PaidReply]]],
    whole: Survey,
    rate: Speed | None,
    price: Price | None,
    pair_bytes: float,
) -> dict[str, Estimate]:
    def over_all(cost: Callable[[PaidReply], float]) -> Estimate:
        """Of every reply that an input took, repairs included."""
        sampled = {
            name: [sum(map(cost, values)) for values in paid_by_input.values()] for name, paid_by_input in paid.items()
        }
        return total(sampled, whole.inputs)

    generated = over_all(lambda paid: paid.reply.completion_tokens)
    stored = over_all(lambda paid: paid.stored_bytes)
    requests, cost = over_all(lambda _: 1), over_all(lambda paid: cost_of(paid.reply, price))
    return {
        "requests": requests,
        "prompt_tokens": over_all(lambda paid: paid.reply.prompt_tokens),
        "generated_tokens": generated,
        **({"hours": hours(generated, requests, rate)} if rate else {}),
        **({"cost": cost} if price or cost.expected else {}),
        "disk_bytes": Estimate(*(reply_bytes + pair_bytes * whole.pairs for reply_bytes in stored)),
    }


def _bytes_for_each_pair(folder: Path, summary: Summary) -> float:
    """In the listing and in the shards."""
    size = sum(path.stat().st_size for pattern in ("pairs/*", "shards/*/*.arrow") for path in folder.glob(pattern))
    return size / summary.pairs.read
