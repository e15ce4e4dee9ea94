"""Rendering the prompt templates, once for each run."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2
from jinja2.meta import find_referenced_templates
from jinja2.sandbox import SandboxedEnvironment

from distill.core.errors import UsageError, log
from distill.core.kinds import KINDS
from distill.core.settings import FrozenModel
from distill.core.text_files import read_text
from distill.evidence.language import NAMES
from distill.evidence.schema import Schema

# Stands for the input's text. What is hashed is then exactly what is sent, whatever the template's logic.
TEXT_MARKER = "\ue000Text\ue000"
_NAMES = ("base.j2", *(f"{kind}.j2" for kind in KINDS))


class Prompt(FrozenModel):
    system: str
    """The fixed wording that opens the user turn."""
    user: str
    """What follows the image."""
    questions: tuple[str, ...]
    """One for each unit."""

    def first_try(self, ask: str) -> tuple[str, ...]:
        return self.questions if ask == "units" else (self.system, self.user)


@dataclass(frozen=True)
class _Template:
    name: str
    template: jinja2.Template

    def block(self, block: str, values: dict[str, object]) -> str:
        context = self.template.new_context(values)
        # Running the template once links its blocks to those of the template that it extends.
        "".join(self.template.root_render_func(context))
        if block not in context.blocks:
            raise UsageError(f"The prompt {self.name} has no block `{block}`.")
        return "".join(context.blocks[block][0](context)).strip()


def read_templates(folder: Path | None, kept: Mapping[str, str] = {}) -> dict[str, str]:
    """By name. One in `folder`, or else in `kept`, takes the place of the bundled one, and brings what it includes."""
    if folder and not any((folder / name).is_file() for name in _NAMES):
        raise UsageError(f"{folder} holds none of {', '.join(_NAMES)}. Without --prompts, a run keeps its folder's.")
    templates, wanted = dict(kept), list(_NAMES)
    while wanted:
        name = wanted.pop()
        for root in (folder, files("distill.prompts")):
            if name not in templates and root and (root / name).is_file():
                templates[name] = read_text(root / name)
                with suppress(jinja2.TemplateError):  # rendering it says what is wrong
                    wanted += filter(None, find_referenced_templates(jinja2.Environment().parse(templates[name])))
    for path in folder.glob("*.j2") if folder else ():
        if path.name not in (*templates, "export.j2", "student.j2", "ume.j2"):
            log.warning("%s changes no request. The templates are %s, and what they include.", path, ", ".join(_NAMES))
    return dict(sorted(templates.items()))


def render_prompts(schema: Schema, language: str, templates: Mapping[str, str]) -> dict[str, Prompt]:
    """By kind of input. In a sandbox, since templates come along with a run folder, which may be someone else's."""
    environment = SandboxedEnvironment(
        loader=jinja2.DictLoader(templates), undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    prompts: dict[str, Prompt] = {}
    for kind in KINDS:
        shows_text = KINDS[kind].text != "hidden"
        values: dict[str, object] = {"units": schema.units, "unit": schema.units[0], "language": NAMES[language]}
        values["text"] = TEXT_MARKER if shows_text else ""
        try:
            template = _Template(f"{kind}.j2", environment.get_template(f"{kind}.j2"))
            prompts[kind] = Prompt(
                system=template.block("system", values),
                user=template.block("user", values),
                questions=tuple(template.block("question", values | {"unit": u}) for u in schema.units),
            )
        except jinja2.TemplateError as error:
            raise UsageError(f"The prompt {kind}.j2 cannot be rendered: {error}") from None
        for block, text in (("user", prompts[kind].user), ("question", "".join(prompts[kind].questions))):
            if shows_text and TEXT_MARKER not in text:
                raise UsageError(f"The block `{block}` of {kind}.j2 must hold {{{{ text }}}}, with no filter.")
    return prompts
