"""One HTML file that needs nothing else, and whose size is bounded."""

from base64 import b64encode
from collections.abc import Iterable
from functools import cache
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import regex
from markupsafe import Markup

from distill.core.files import replacing
from distill.core.shares import duration, percent, wilson
from distill.shards.origin import setting_text

_MAX_BYTES = 9_000_000
_GALLERY = Markup("<!-- gallery -->")  # escaped text can never be taken for it
_CONTROL = regex.compile(r"[^\P{Cc}\n\t]")


def write_page(to: Path, template: str, values: dict[str, Any], cards: Iterable[dict[str, Any]]) -> None:
    """Render `{template}.html`, with `{template}_pair.html` for each card that still fits into the size limit."""
    common = inlined((files("distill.report") / "pages/script.js").read_text("utf-8")) | {"gallery": _GALLERY}
    frame = environment().get_template(f"{template}.html").render(common | values)
    head, _, tail = frame.encode(errors="replace").partition(_GALLERY.encode())
    card = environment().get_template(f"{template}_pair.html")
    room = _MAX_BYTES - len(head) - len(tail)
    with replacing(to) as file:
        file.write(head)
        for card_values in cards:
            html = card.render(values | card_values).encode(errors="replace")
            if len(html) <= room:
                room -= file.write(html)
        file.write(tail)


def inlined(script: str, more_style: str = "") -> dict[str, Markup]:
    """A page's style and its script. Its security policy lets no other script run than the one with this hash."""
    return {
        "style": Markup((files("distill.report") / "pages/style.css").read_text("utf-8") + more_style),
        "script": Markup(script),
        "script_hash": Markup(b64encode(sha256(script.encode()).digest()).decode()),
    }


def clip(text: object, most: int = 60) -> str:
    """Shorten a text. Every text from a source or a teacher passes through here, which keeps a page's size bounded."""
    whole = str(text)
    shown = _CONTROL.sub("\ufffd", whole[:most].replace("\r\n", "\n"))
    return shown if len(whole) <= most else f"{shown}…"


@cache
def environment() -> jinja2.Environment:
    jinja = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (files("distill.report") / "pages" / name).read_text("utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.filters |= {"clip": clip, "percent": percent, "setting": setting_text, "n": "{:,.0f}".format}
    jinja.filters["duration"] = duration
    jinja.globals["wilson"] = wilson
    return jinja
