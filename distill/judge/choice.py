"""From what the user says of the judge to a judge that can be opened."""

from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import NamedTuple

from distill.core.errors import UsageError, log
from distill.core.ids import digest
from distill.core.judge_settings import JudgeRecord
from distill.core.teacher_settings import TeacherConfig
from distill.judge.access import Terms
from distill.judge.calibration import calibrated, read_calibration
from distill.judge.checking import require_checked
from distill.judge.embedded.judge import DEFAULT_MODEL, EmbeddedJudge, embedded_record
from distill.judge.interface import Judge
from distill.judge.served import QUESTIONS, ServedJudge
from distill.judge.settings import JudgeSettings
from distill.runtime.event_loop import run_to_end
from distill.store.finished import Scoring
from distill.store.run import Run
from distill.teacher.choice import TeacherChoice
from distill.teacher.interface import Ledger
from distill.teacher.vllm.client import VllmTeacher
from distill.teacher.vllm.discover import discover
from distill.teacher.vllm.faults import FaultSettings


class ChosenJudge(NamedTuple):
    record: JudgeRecord
    open: Callable[[Ledger], Judge]
    """Call it on the event loop. No model is loaded and no request sent before the first claim."""


def check_judge(settings: JudgeSettings) -> None:
    """Raise for what is wrong with the settings, as far as that needs no server."""
    if settings.calibration:
        read_calibration(settings.calibration)
    choice = TeacherChoice.of(settings.name)
    if settings.endpoints:
        return
    if settings.name and not choice.resolve().embedded:
        raise UsageError(f"The judge {settings.name} needs a server: give its URL. Only a SmolVLM runs without one.")
    if not find_spec("torch"):
        raise UsageError("The embedded judge needs PyTorch: install the extra `local`, or `pip install torch`.")


def check_reviser(settings: JudgeSettings, run: Run | None) -> None:
    """The same for `run --verify`, whose judge decides which evidence is kept."""
    check_judge(settings)
    if not settings.endpoints:
        judge = choose_judge(settings, FaultSettings(), False, run.notes if run else {}).record
        require_checked(judge, run, "--verify")


def choose_judge(
    settings: JudgeSettings,
    faults: FaultSettings,
    with_images: bool,
    notes: Mapping[str, object] = {},
    terms: Terms | None = None,
) -> ChosenJudge:
    """Without a calibration, a judge keeps the one that it last had in the run of these `notes`."""
    check_judge(settings)
    earlier = {note.judge.id: note.judge for note in notes.values() if isinstance(note, Scoring)}

    def scaled(record: JudgeRecord) -> JudgeRecord:
        return (not settings.calibration and earlier.get(record.id)) or calibrated(record, settings.calibration)

    choice = TeacherChoice.of(settings.name)
    if not settings.endpoints:
        model = choice.resolve().model if settings.name else DEFAULT_MODEL
        return ChosenJudge(scaled(embedded_record(model)), lambda _: EmbeddedJudge(model))
    urls, terms = settings.endpoints, terms or Terms()
    served = run_to_end(discover(urls, choice, faults, None, terms.key(urls)))
    weights = served.same_as or served.weights or served.model
    # A score that was read at another place is not reused.
    reading = ["boxed"] if served.thinking == "tagged" and served.think is None else []
    if served.think:  # one word needs no thinking, but GLM still puts it in a box
        marks = "tagged" if served.reasoning_parser == "glm45" else "none"
        served = served.without_thinking().model_copy(update={"thinking": marks})
    access = terms.access(urls, served, weights)
    record = JudgeRecord(id=digest("served judge", weights, QUESTIONS, *reading), model=weights)

    def open_judge(ledger: Ledger) -> Judge:
        client = VllmTeacher(urls, served, faults, settings.concurrency, with_images, None, ledger, access)
        return ServedJudge(record.id, client)

    return ChosenJudge(scaled(record), open_judge)


def say_what_limits(judge: JudgeRecord, teacher: TeacherConfig | None, language: str) -> None:
    if judge.is_model_of(teacher):
        log.warning(
            "The judge and the teacher are the same model, %s. A model tends to agree with its own evidence, "
            "so the support will look better than it is.",
            judge.model,
        )
    if not judge.scales and not judge.embedded:
        log.info("This judge is not calibrated, so 0.5 may flag many true units or few. See `distill calibrate`.")
    if judge.embedded and language != "en":
        log.warning("The embedded judge reads English only, and this run's evidence is in another language.")
