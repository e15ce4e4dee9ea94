"""Rendering the two pages that take a person's work. Each has a template, a script and a style of its name."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from distill.core.files import replacing
from distill.report.html import environment, inlined


def write_own_page(to: Path, name: str, values: Mapping[str, object], *more_scripts: str) -> None:
    script = "".join(map(_text, ("shared.js", *more_scripts, f"{name}.js")))
    style = _text("shared.css") + _text(f"{name}.css")
    html = environment().from_string(_text(f"{name}.html")).render({**values, **inlined(script, style)})
    with replacing(to) as file:
        file.write(html.encode(errors="replace"))


def is_ours(page: Path, name: str) -> bool:
    return page.is_file() and f"evialign-distill · {name}<".encode() in page.read_bytes()


def _text(name: str) -> str:
    return (files("distill.review") / name).read_text("utf-8")
