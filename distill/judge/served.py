"""The served judge: one yes-or-no question for each claim, sent through the teacher's client."""

import math
from collections.abc import Iterator, Sequence

import regex

from distill.core.errors import TeacherError
from distill.core.kinds import with_text
from distill.core.records import AttemptKey, Reply
from distill.core.teacher_settings import Sampling
from distill.evidence.text import escape_tokens
from distill.judge.interface import Keep, Subject
from distill.runtime.event_loop import all_of
from distill.teacher.interface import Answer, Request, Trial, Unanswerable
from distill.teacher.vllm.client import VllmTeacher
from distill.teacher.vllm.probe import plain_jpeg

# The image comes first and the claim last, so that the server's prefix cache serves all the claims about an input.
# These are hashed into the judge's id: after a change, everything is scored again.
QUESTIONS = {
    "image": 'Does this image show "{claim}"? Answer yes or no.',
    "text": (
        'Text: "{text}"\n\nThe claim below should hold only what this text states or asks for. '
        'A colour, setting or object that the text does not give is invented.\n\nClaim: "{claim}"\n'
        "Does the text bear out all of the claim? Answer yes or no."
    ),
    "image_text": (
        'The image comes with this text: "{text}"\n\nClaim: "{claim}"\n'
        "Do the image and its text together bear out all of the claim? Answer yes or no."
    ),
    "change": (
        'Someone asks for this change to the image: "{text}"\n\nThink of the wanted result. It has what the change '
        'adds, lacks what it removes, and keeps the rest.\n\nClaim: "{claim}"\n'
        "Is the claim true of the wanted result? Answer yes or no."
    ),
}

_ASK = '\n\nClaim: "{claim}"\n%s Answer yes or no.'
_WITH_ANY_TEXT = 'It comes with this text: "{text}"' + _ASK
# To change one of these, add them to that hash, or stored scores would pass for answers to the new wording.
_OF_TASKS = {
    "question": 'Someone asks about what is shown: "{text}"'
    + _ASK % "Is all of the claim true of what is shown, of the question, or of its right answer?",
    "locate": "Someone looks for this in the image: {text}" + _ASK % "Is all of the claim true of it, or of its place?",
    "label": 'A label or a short answer reads: "{text}"'
    + _ASK % "Does the claim only repeat the label, or say what its words mean?",
    "classify": _WITH_ANY_TEXT % "Is all of the claim true of what is shown, or of the class that it belongs to?",
    "page": _WITH_ANY_TEXT % "Does this page of a document bear out all of the claim?",
    "images": _WITH_ANY_TEXT % "Do these images together bear out all of the claim?",
    "clip": _WITH_ANY_TEXT % "These are frames of one video, in order. Does it bear out all of the claim?",
}
_LEAST_MASS = 0.1  # of yes and no together. Under it, the model is doing something other than answering.
_YES_OR_NO = regex.compile(r"\b(?:yes|no)\b", regex.IGNORECASE)
_UNUSED_SAMPLING = Sampling()


class ServedJudge:
    def __init__(self, judge_id: str, client: VllmTeacher) -> None:
        self._id = judge_id
        self._client = client
        self.work_in_background, self.close = client.work_in_background, client.close
        for subject in _controls():
            client.learn(Trial([_request(subject, "something grey")], _all_say_yes_or_no), proven=False)

    @property
    def capacity(self) -> int:
        return self._client.capacity

    async def score(self, subject: Subject, claims: Sequence[str], keep: Keep) -> None:
        key = AttemptKey(self._id, subject.id, 0, 0)
        trial = Trial([_request(subject, claim) for claim in claims], _all_say_yes_or_no)

        async def ask(index: int, after: Answer | None = None) -> Answer:
            answer = await self._client.ask(key, trial.requests[index], after)
            if answer.logprobs is None:
                raise TeacherError(f"{answer.server.http.url} gives no log-probabilities, and a judge needs them.")
            if (score := log_odds(answer.logprobs)) is not None:
                keep({claims[index]: score})
            return answer

        while True:
            answers = [await ask(0)]  # alone, so that the others find the image in the cache
            if len(claims) > 1:
                answers += await all_of((ask(index, answers[0]) for index in range(1, len(claims))), Unanswerable)
            unclear = [answer.reply for answer in answers if log_odds(answer.logprobs or ()) is None]
            doubts = self._client.checked(key, trial, answers, passed=not unclear)
            if not unclear:
                return
            if all([await doubt.stands(decisive=True) for doubt in doubts]):  # otherwise the server was at fault
                said = unclear[0].answer or unclear[0].thinking
                raise Unanswerable("no_yes_or_no", f"the judge answers {said[:60]!r}, and neither yes nor no")


def log_odds(first_tokens: Sequence[tuple[str, float]]) -> float | None:
    """log P(yes) - log P(no), each summed over its spellings. None if the model gives neither."""
    chances = [(token.strip(" \n*.").lower(), math.exp(min(logprob, 0))) for token, logprob in first_tokens]
    yes, no = (sum(chance for token, chance in chances if token == word) for word in ("yes", "no"))
    if not yes + no >= _LEAST_MASS:
        return None
    # A word that is not listed has at most the chance of the last one that is, and at most what is left over.
    unlisted = max(1e-9, min(*(chance for _, chance in chances), 1 - sum(chance for _, chance in chances)))
    return math.log((yes or unlisted) / (no or unlisted))


def _controls() -> Iterator[Subject]:
    """For a judge that has answered nothing yet. An input of the run may be just the one that it refuses."""
    yield Subject("", "image", "", (plain_jpeg("grey"),))
    yield Subject("", "text", "A grey wall.", ())


def _request(subject: Subject, claim: str) -> Request:
    wording = QUESTIONS.get(subject.kind) or _OF_TASKS[subject.kind]
    question = (wording if subject.text else with_text(wording, "{text}", "")).format(text=subject.text, claim=claim)
    return Request("", escape_tokens(question, ()), subject.jpegs_base64, _UNUSED_SAMPLING, seed=0, logprobs=True)


def _all_say_yes_or_no(replies: Sequence[Reply]) -> bool:
    """A server may report the word after a closed thought as thinking."""
    return all(_YES_OR_NO.search(reply.answer or reply.thinking) for reply in replies)
