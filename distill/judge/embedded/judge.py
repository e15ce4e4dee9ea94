"""The embedded judge: which of its models is asked what, for each kind of input."""

from collections.abc import Sequence
from functools import partial

from distill.core.errors import TeacherError, first_line
from distill.core.ids import digest
from distill.core.judge_settings import JudgeRecord
from distill.evidence.text import escape_tokens
from distill.judge.embedded import entailment
from distill.judge.embedded.changes import read_change
from distill.judge.embedded.splitting import content_words, phrases
from distill.judge.embedded.vision import image_scores
from distill.judge.interface import Keep, Subject
from distill.runtime.event_loop import in_daemon_thread
from distill.teacher.embedded.smolvlm import smolvlm

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"

_METHOD = 2  # Raise it with any change to a score in this folder, so that stored scores are not reused. Then calibrate.


def embedded_record(model: str) -> JudgeRecord:
    judge_id = digest("embedded judge", _METHOD, model, entailment.MODEL)
    return JudgeRecord(id=judge_id, model=model, embedded=True)


class EmbeddedJudge:
    """Each model loads when it is first needed."""

    capacity = 1

    def __init__(self, model: str) -> None:
        self._model, self._text = smolvlm(model), entailment.Entailment()
        self._is_closed = False

    async def score(self, subject: Subject, claims: Sequence[str], keep: Keep) -> None:
        try:
            scores = await in_daemon_thread(partial(self._scores, subject, claims))
        except Exception as error:
            raise TeacherError(f"The embedded judge failed: {first_line(error)}") from None
        keep(dict(zip(claims, scores, strict=True)))

    async def work_in_background(self) -> None:
        pass

    async def close(self) -> None:
        self._is_closed = True

    def _scores(self, subject: Subject, claims: Sequence[str]) -> list[float]:
        import torch

        claims = [escape_tokens(claim, ()) for claim in claims]
        with self._model.lock, torch.inference_mode():
            if self._is_closed:  # while this thread waited for the lock
                return []
            if not subject.jpegs_base64:
                return self._text.scores(subject.text, claims)
            if not subject.text:
                return image_scores(self._model, subject.jpegs_base64, claims)
            if subject.kind == "change":
                return self._of_wanted_result(subject.jpegs_base64, subject.text, claims)
            return self._of_either(subject.jpegs_base64, subject.text, claims)

    def _of_either(self, jpegs_base64: tuple[bytes, ...], text: str, claims: Sequence[str]) -> list[float]:
        """One phrase of a claim may rest on the image, and another on the text."""
        asked = list(dict.fromkeys(piece for claim in claims for piece in (claim, *phrases(claim))))
        both = map(max, image_scores(self._model, jpegs_base64, asked), self._text.scores(text, asked))
        best = dict(zip(asked, both, strict=True))
        return [max(best[claim], min(best[phrase] for phrase in phrases(claim))) for claim in claims]

    def _of_wanted_result(self, jpegs_base64: tuple[bytes, ...], request: str, claims: Sequence[str]) -> list[float]:
        """The image shows the scene before the change. So it cannot vouch for what the change removes or alters."""
        removed, wanted = read_change(request)
        named = set(content_words(wanted))
        keeps = {claim: [(claim, f"There is {thing}.") for thing in removed] for claim in claims}
        defies = {
            claim: [(wanted, phrase) for phrase in phrases(claim) if named.intersection(content_words(phrase))]
            for claim in claims
        }
        read = self._text.read([pair for claim in claims for pair in keeps[claim] + defies[claim]])
        return [
            min(
                [
                    score,
                    *(-read[pair].entailed for pair in keeps[claim]),
                    *(-read[pair].contradicted for pair in defies[claim]),
                ]
            )
            for claim, score in zip(claims, self._of_either(jpegs_base64, wanted, claims), strict=True)
        ]
