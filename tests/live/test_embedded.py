"""The embedded teacher, through the demo."""

import pytest
from datasets import load_from_disk
from samples import records

import distill
from distill.targets.variants import VARIANTS

pytestmark = pytest.mark.live


def test_the_demo_runs_the_model_and_builds_all_six_variants(cli, out):
    printed = cli("demo", "--out", out).stdout
    assert all(name in printed for name in ("semantic-boundary,", "mixed-boundary,", "semantic-distributed,"))
    sizes = {len(load_from_disk(out / "shards" / variant)) for variant in VARIANTS}
    assert sizes in ({7}, {8})
    about = {row["pos_image_path"]: row["pos_target"].lower() for row in load_from_disk(out / "shards" / VARIANTS[0])}
    assert "cat" in about["chelsea.jpg"] and "cup" in about["coffee.jpg"]
    assert distill.validate(out)["audit"]["passed"]
    stored = records(out)
    cli("demo", "--out", out)
    assert records(out) == stored
