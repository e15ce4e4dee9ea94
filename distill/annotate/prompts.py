"""Rendering the prompt templates, once for each run."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2

from distill.core.errors import UsageError
from distill.core.records import KINDS
from distill.core.settings import FrozenModel
from distill.core.text_files import read_text
from distill.evidence.language import NAMES
from distill.evidence.schema import Schema

# Stands for the input's text. What is hashed is then exactly what is sent, whatever the template's logic.
TEXT_MARKER = "\ue000Text\ue000"


class Prompt(FrozenModel):
    system: str
    """The fixed wording that opens the user turn."""
    user: str
    """What follows the image."""
    questions: tuple[str, ...]
    """One for each unit."""


@dataclass(frozen=True)
class _Template:
    name: str
    template: jinja2.Template

    def block(self, block: str, values: dict[str, object], shows_text: bool = False) -> str:
        context = self.template.new_context(values)
        # Running the template once links its blocks to those of the template that it extends.
        "".join(self.template.root_render_func(context))
        if block not in context.blocks:
            raise UsageError(f"The prompt {self.name} has no block `{block}`.")
        text = "".join(context.blocks[block][0](context)).strip()
        if shows_text and TEXT_MARKER not in text:
            raise UsageError(f"The block `{block}` of {self.name} must hold {{{{ text }}}}, with no filter.")
        return text


def render_prompts(schema: Schema, language: str, folder: Path | None) -> dict[str, Prompt]:
    """By kind of input. A template in `folder` takes the place of the bundled one of its name."""
    bundled = files("distill.prompts")
    names = ["base.j2", *(f"{kind}.j2" for kind in KINDS)]
    if folder and not any((folder / name).is_file() for name in names):
        raise UsageError(f"{folder} holds none of {', '.join(names)}.")

    def load(name: str) -> str | None:
        found = (root / name for root in (folder, bundled) if root and (root / name).is_file())
        return next(map(read_text, found), None)

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(load), undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    prompts: dict[str, Prompt] = {}
    for kind in KINDS:
        shows_text = kind != "image"
        values: dict[str, object] = {"units": schema.units, "unit": schema.units[0], "language": NAMES[language]}
        values["text"] = TEXT_MARKER if shows_text else ""
        try:
            template = _Template(f"{kind}.j2", environment.get_template(f"{kind}.j2"))
            prompts[kind] = Prompt(
                system=template.block("system", values),
                user=template.block("user", values, shows_text),
                questions=tuple(template.block("question", values | {"unit": u}, shows_text) for u in schema.units),
            )
        except jinja2.TemplateError as error:
            raise UsageError(f"The prompt {kind}.j2 cannot be rendered: {error}") from None
    return prompts
