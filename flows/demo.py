"""The demo: its config, and the example that it ends with."""

from pathlib import Path

from distill.config import Config
from distill.shards.arrow import read_rows
from distill.teacher.choice import presets

_SHOWN = ("semantic-boundary", "mixed-boundary", "semantic-distributed")


def demo_config(out: Path) -> Config:
    source = Path(__file__).with_name("demo_data") / "pairs.jsonl"
    # The teacher's tokenizer stands in for a student's, which saves a download.
    return Config.load(source=source, out=out, teacher="smolvlm", build={"tokenizer": presets()["smolvlm"]["model"]})


def example(out: Path) -> str:
    parts = []
    for variant in _SHOWN:
        rows = read_rows(out / "shards" / variant, "pos_image_path", "pos_target")
        image, target = next((row for row in rows if row[0]), (None, None))
        if image:
            parts.append(f"\n{variant}, for {image}:\n{target}")
    folder = str(out / "shards" / _SHOWN[0])
    parts.append(f"\nLoad it:\n  from datasets import load_from_disk\n  pairs = load_from_disk({folder!r})")
    return "\n".join(parts)
