"""The dataset card: README.md, beside a build's shards or in an export for the hub."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import jinja2
import regex

from distill.core.shares import duration, percent
from distill.shards.origin import Origin, setting_text
from distill.shards.summary import Summary
from distill.shards.variant_folder import VariantCard
from distill.targets.variants import split_variant

MARK = "<!-- Written by evialign-distill. Remove this line, and your changes will be kept. -->"
_NAMED_SUBSETS = 100


def may_write(readme: Path) -> bool:
    return not readme.exists() or MARK.encode() in readme.read_bytes()


def dataset_card(
    cards: Sequence[VariantCard],
    summary: Summary | None,
    origin: Origin | None,
    for_hub: bool,
    license: str | None = None,
    licences: Sequence[str] = (),
) -> bytes:
    """`license` is an id of the hub's, and `licences` are the names of the source's files beside the card."""
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters.update(
        code=as_code, block=_block, percent=percent, n="{:,}".format, setting=setting_text, duration=duration
    )
    template = environment.from_string((files("distill.shards") / "dataset_card.md").read_text("utf-8"))
    values = {
        "cards": cards,
        "summary": summary,
        "origin": origin,
        "for_hub": for_hub,
        "license": license,
        "licences": licences,
    }
    return template.render(values, mark=MARK, kind_of=split_variant, most=_NAMED_SUBSETS).encode(errors="replace")


def as_code(text: object) -> str:
    """Any text as code on one line of a table, where no Markdown or HTML in it can act."""
    line = " ".join(str(text).split()).replace("|", "¦") or " "
    return f"{_fence(line, 1)} {line} {_fence(line, 1)}" if "`" in line else f"`{line}`"


def _block(text: str) -> str:
    return f"{_fence(text, 3)}text\n{text}\n{_fence(text, 3)}"


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in regex.findall("`+", text))])
