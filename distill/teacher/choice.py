"""From what the user says of the teacher (a preset, a file, a model or a table) to its full settings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

import regex

from distill.core.errors import UsageError
from distill.core.settings import merged, read_toml
from distill.core.teacher_settings import TeacherConfig
from distill.teacher.api import OTHER, api_named

_ANSWER_TOKENS = 1024


def presets() -> dict[str, dict[str, Any]]:
    folder = files("distill.teacher") / "presets"
    found = sorted((file for file in folder.iterdir() if file.name.endswith(".toml")), key=lambda file: file.name)
    return {file.name.removesuffix(".toml"): read_toml(file) for file in found}


@dataclass(frozen=True)
class TeacherChoice:
    """If the user has named neither a preset nor a model, the server's model decides."""

    preset: str | None
    overrides: Mapping[str, Any]
    """The user's own settings, which are laid over the preset's."""
    thinking_budget: int | None = None
    settled: TeacherConfig | None = None
    """What this choice came to in the run's folder. For that model it stands, whatever today's preset says."""
    think: bool | None = None
    presetless: str | None = None
    """A model that the folder has asked without a preset. One that was added since would ask everything again."""

    @classmethod
    def of(
        cls,
        teacher: str | Mapping[str, Any] | None,
        ask: str | None = None,
        thinking_budget: int | None = None,
        thinking: str | None = None,
    ) -> Self:
        if not isinstance(teacher, str):
            values = dict(teacher or {})
        elif teacher.lower().endswith(".toml"):
            values = read_toml(Path(teacher).expanduser())
        else:
            values = {"preset" if teacher in presets() else "model": teacher}
        if (preset := values.pop("preset", None)) not in (None, *presets()):
            raise UsageError(f"No preset {preset!r}. The presets are {', '.join(presets())}.")
        choice = cls(preset, values | ({"ask": ask} if ask else {}), thinking_budget)
        choice = replace(choice, think=None if thinking is None else thinking == "on")
        resolved = choice.resolve("unknown")  # a wrong setting is refused now, not at the first repair
        resolved.sampling_for_repairs()
        api_named(resolved.api or OTHER)
        return choice

    @property
    def model(self) -> str | None:
        return self.overrides.get("model")

    @property
    def is_named(self) -> bool:
        return bool(self.preset or self.model)

    def resolve(self, *served_names: str) -> TeacherConfig:
        """The preset is the one that was named, or else the one that matches a name of the model."""
        if (settled := self.settled) and (not served_names or (settled.weights or settled.model) in served_names):
            return settled.model_copy(update={"model": served_names[0]} if served_names else {})
        names, known = " ".join((str(self.model or ""), *served_names)), presets()
        matching = (preset for preset in known.values() if regex.search(preset["model_pattern"], names, regex.I))
        base = known[self.preset] if self.preset else {} if self.presetless in served_names else next(matching, {})
        served = {"model": served_names[0]} if served_names else {}
        teacher = self._switched(base, TeacherConfig.parse(merged(base, self.overrides) | served, "teacher"))
        if not (budget := self.thinking_budget):
            return teacher
        room = {"max_tokens": max(teacher.sampling.max_tokens, budget + _ANSWER_TOKENS)}
        sampling = teacher.sampling.changed({"thinking_budget_tokens": budget, **room})
        return teacher.model_copy(update={"sampling": sampling})

    def _switched(self, preset: Mapping[str, Any], teacher: TeacherConfig) -> TeacherConfig:
        """A preset sets `think` if its model has the switch. Of any other model, the probe finds that out."""
        think = teacher.think if self.think is None else self.think
        if think is None:
            return teacher
        if preset and "think" not in preset:
            if think == (teacher.thinking == "none"):
                does = "never thinks: give off" if think else "always thinks: give on, or a --thinking-budget"
                raise UsageError(f"{preset['model']} has no switch for --thinking, and {does}.")
            return teacher.model_copy(update={"think": None})
        if think:
            return teacher.model_copy(update={"think": True})
        own = self.overrides.get("sampling", {})
        changes = {name: value for name, value in teacher.sampling_without_thinking.items() if name not in own}
        return teacher.model_copy(update={"sampling_without_thinking": changes}).without_thinking()
