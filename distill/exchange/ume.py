"""Exporting for the trainers of UME-R1 and PLUME: the teacher's thinking, and then its evidence as the answer."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from distill.core.errors import UsageError, log
from distill.core.files import draft_folder
from distill.core.records import per_image
from distill.evidence.text import escape_tokens
from distill.exchange.exporting import Order, render_instruction, turns, write_records
from distill.exchange.table_images import ImageFiles
from distill.shards.stage import BuildRequest, build_run
from distill.shards.variant_folder import read_card

VARIANT = "cot-semantic-boundary"


@contextmanager
def built_beside(run: Path, to: Path) -> Iterator[Path]:
    """Shards with the thinking, for a run that has none. The run stays as it is."""
    with draft_folder(to.with_name(f".{to.name}.building")) as draft:
        try:
            build_run(run, BuildRequest({"variants": [VARIANT], "embed_images": False}, out=draft), visible=True)
        except UsageError as error:
            raise UsageError(f"--format ume is made from {VARIANT}, which cannot be built. {error}") from None
        yield draft / "shards" / VARIANT


def write_ume(folder: Path, to: Path, template: Path | None, order: Order, images: ImageFiles) -> int:
    """Returns the number of records. Their trainers know no boundary tokens, so the evidence goes without."""
    schema, thoughtless = read_card(folder).unit_schema, 0
    request = render_instruction(schema, template, "ume.j2")

    def side(row: dict[str, Any], role: str) -> dict[str, object]:
        nonlocal thoughtless
        paths, is_clip, lines = images.paths(row, role), row.get(f"{role}_is_clip"), row[f"{role}_target"].split("\n")
        thought, spans = lines[: -len(schema.units)], lines[-len(schema.units) :]
        thoughtless += not thought
        evidence = (span.removesuffix(token).rstrip() for span, token in zip(spans, schema.tokens, strict=True))
        thinking, answer = (escape_tokens("\n".join(each), ()) for each in (thought, evidence))
        marks = "<video>" if is_clip else "<image>" * len(paths)
        human = "\n".join(filter(None, (marks, escape_tokens(row[f"{role}_text"], ()), "<disc_emb>", request)))
        media = {"video": paths} if is_clip else {"image": per_image(paths)} if paths else {}
        return media | turns(human, f"<think>{thinking}</think><answer>{answer}<gen_emb>")

    count = write_records(folder, to, side, order, as_lines=to.suffix.lower() == ".jsonl")
    if thoughtless:
        log.warning("%d of the %d sides have no thinking, and get an empty one.", thoughtless, 2 * count)
    return count
