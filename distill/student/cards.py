"""The files that tell people and other libraries what a student is: its model card, and sentence-transformers' list."""

from importlib.resources import files
from pathlib import Path

import jinja2

from distill.core.files import public_name, replacing, write_json
from distill.shards.dataset_card import MARK, as_code, may_write
from distill.student.record import StudentRecord

MODULES = "modules.json"
_MODULE = "distill.student.sentence_module.EviAlignStudent"  # users' folders hold this name, so it may never change


def write_cards(folder: Path, record: StudentRecord) -> None:
    write_json(folder / MODULES, [{"idx": 0, "name": "0", "path": "", "type": _MODULE}])
    if may_write(readme := folder / "README.md"):
        environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
        environment.filters["code"] = as_code
        template = environment.from_string((files("distill.student") / "model_card.md").read_text("utf-8"))
        base = public_name(record.model)
        with replacing(readme) as file:
            file.write(template.render(record=record, base=base, on_hub=base == record.model, mark=MARK).encode())
