"""Whether a server still has the run's weights. Other weights can come to be served under the same name."""

from collections import deque
from time import monotonic

from distill.core.errors import TeacherError, log
from distill.core.records import AttemptKey
from distill.core.teacher_settings import TeacherConfig
from distill.teacher.vllm.http import Http
from distill.teacher.vllm.models import ServedModel, served_models


class OtherWeights(TeacherError):
    """The server has another teacher."""


class Weights:
    def __init__(self, http: Http, teacher: TeacherConfig) -> None:
        self._http = http
        self._teacher = teacher
        self._seen: str | None = None
        self._versions: list[str] = []
        self._answered: deque[tuple[float, AttemptKey]] = deque()
        self.change: OtherWeights | None = None

    def answered(self, attempt: AttemptKey) -> None:
        if not self._http.api.is_hosted:
            self._answered.append((monotonic(), attempt))

    def named(self, version: str | None) -> None:
        """A provider moves an alias to a new version when it likes. There is no way back, so the run goes on."""
        if version and version not in self._versions:
            if self._versions:
                log.warning(
                    "The model has changed in mid-run: %s now answers as %s, and before as %s. Each reply is stored "
                    "with its version, and the summary counts them.",
                    self._http.url,
                    version,
                    self._versions[-1],
                )
            self._versions.append(version)

    @property
    def unchecked(self) -> list[AttemptKey]:
        """The attempts that the server has answered since the last good check."""
        return list(dict.fromkeys(attempt for _, attempt in self._answered))

    async def check(self) -> ServedModel:
        started, teacher = monotonic(), self._teacher
        models = await served_models(self._http, teacher.model)
        ours = [model for model in models if self._is_ours(model)]
        if not ours:
            served, wanted = ", ".join(model.weights for model in models), self._seen or teacher.weights
            self.change = OtherWeights(f"{self._http.url} serves {served}, but this run's teacher is {wanted}.")
        if self.change:
            raise self.change
        while self._answered and self._answered[0][0] <= started:
            self._answered.popleft()
        model = next((model for model in ours if model.id == teacher.model), ours[0])
        self._seen = model.weights
        return model

    def _is_ours(self, model: ServedModel) -> bool:
        """`same_as` vouches for what a server has under the teacher's name at first, and not for a later change."""
        if self._seen:
            return model.weights == self._seen
        return model.weights == self._teacher.weights or bool(self._teacher.same_as and model.id == self._teacher.model)
