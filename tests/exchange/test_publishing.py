"""The dataset card, and the export for the hub."""

import re
import shutil

import pytest
from datasets import get_dataset_config_names, load_dataset
from samples import ROOT, contents, row, shard_rows, write_lines
from standins.server import error

import distill
from distill import UsageError
from distill.targets.variants import VARIANTS


def run_the_cards_code(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", folder.parent / "cache")
    names = {}
    exec(re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1], names)
    return names["pairs"]


def test_the_card_names_teacher_prompts_and_rates_and_its_code_runs(run, teacher, out, tmp_path, monkeypatch):
    teacher.model = str(tmp_path / "checkpoint-9")
    teacher.script = lambda call: error(400) if "caption 0" in call.text else None
    run(build={"seed": 4})
    card = (out / "README.md").read_text()
    assert "written by `checkpoint-9`" in card and "shuffled by seed 4" in card
    assert all(call.opening in card for call in teacher.calls)
    assert "| `MSCOCO_t2i` | 6 | 5 | 1 | 0 | 100.0% | 100.0% | 91.7% |" in card
    assert not any(private in card + (out / "origin.json").read_text() for private in (str(tmp_path), teacher.url))
    assert run_the_cards_code(out, monkeypatch).to_list() == shard_rows(out, "mixed-boundary")


def test_a_subsets_name_cannot_act_in_the_card(run, out, tmp_path):
    run(source=write_lines(tmp_path / "t.jsonl", [row("a", "", "b", subset="<script>`x` | {{ 7 * 7 }}\n# title")]))
    assert "\n| `` <script>`x` ¦ {{ 7 * 7 }} # title `` | 1 | 1 |" in (out / "README.md").read_text()


def test_a_readme_of_the_users_own_is_never_replaced(run, out, tmp_path):
    run()
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/README.md").write_text("My notes")
    with pytest.raises(UsageError, match=r"README\.md, which is not from an export"):
        distill.export(out, tmp_path / "mine", format="parquet")
    distill.build(out, out=tmp_path / "mine")
    assert (tmp_path / "mine/README.md").read_text() == "My notes"


def test_parquet_has_a_config_for_each_variant_with_the_rows_of_its_shards(run, out, tokenizer, tmp_path, monkeypatch):
    run(build={"tokenizer": tokenizer, "max_shard_mb": 0.008})
    hub = tmp_path / "hub"
    assert distill.export(out, hub, format="parquet") == 6
    assert len(run_the_cards_code(hub, monkeypatch)) == 6
    assert sorted(get_dataset_config_names(str(hub))) == sorted(VARIANTS)
    for variant in VARIANTS:
        assert load_dataset(str(hub), variant, split="train").to_list() == shard_rows(out, variant)
    assert load_dataset(str(hub), split="train").to_list() == shard_rows(out)
    assert len(list((hub / "mixed-boundary").iterdir())) > 1


def test_a_new_export_replaces_the_last_and_keeps_images_and_origin(run, out, tmp_path, cli):
    run()
    hub = tmp_path / "hub"
    distill.export(out, hub, format="parquet")
    (hub / "LICENSE").write_text("mine")
    distill.build(out, out=tmp_path / "k3", schema="k3", embed_images=True)
    shutil.rmtree(out)
    assert "6 pairs" in cli("export", "k3", "--format", "parquet", "--to", hub, "--variant", "mixed-boundary").stdout
    assert sorted(path.name for path in hub.iterdir()) == ["LICENSE", "README.md", "mixed-boundary"]
    assert load_dataset(str(hub), split="train", cache_dir=tmp_path / "cache")[0]["pos_image"].size == (64, 48)
    card = (hub / "README.md").read_text()
    assert "written by `teacher`" in card and "only the units of `k3`" in card


def test_an_export_that_is_refused_or_fails_changes_nothing(run, out, tmp_path):
    run()
    distill.export(out, tmp_path / "hub", format="parquet")
    before = contents(tmp_path / "hub")
    with pytest.raises(UsageError, match="a folder of its own"):
        distill.export(out, out, format="parquet")
    with pytest.raises(UsageError, match="not from an export"):
        distill.export(out, out / "shards", format="parquet")
    (file,) = (out / "shards/semantic-trailing").glob("*.arrow")
    file.write_bytes(file.read_bytes()[:-8])
    with pytest.raises(UsageError, match="cut short"):
        distill.export(out, tmp_path / "hub", format="parquet")
    assert contents(tmp_path / "hub") == before


def test_shards_from_before_the_card_can_be_exported(tmp_path):
    old = ROOT / "tests/data/run-v1"
    assert distill.export(old, tmp_path / "hub", format="parquet") == 3
    assert load_dataset(str(tmp_path / "hub"), split="train", cache_dir=tmp_path / "cache").to_list() == shard_rows(old)


def test_an_export_carries_the_sources_licence_files_and_the_users_licence(run, source, out, tmp_path, caplog):
    run(build={"embed_images": True})
    distill.export(out, hub := tmp_path / "hub", format="parquet")
    assert caplog.text.count("holds images and no licence") == 1
    distill.export(out, hub, format="parquet", license="CC-BY-4.0")
    assert "\nlicense: cc-by-4.0\n" in (hub / "README.md").read_text().split("---")[1]
    for name in ("LICENSE", "LICENCES.tsv", "license_plate.jpg"):
        (source / name).write_text(f"terms in {name}")
    run()
    distill.build(out, out=tmp_path / "other")
    shutil.rmtree(source)
    distill.export(tmp_path / "other", hub, format="parquet")
    assert {path.name for path in hub.iterdir() if path.is_file()} == {"README.md", "LICENSE", "LICENCES.tsv"}
    assert (hub / "LICENSE").read_text() == "terms in LICENSE" and caplog.text.count("no licence") == 1
    with pytest.raises(UsageError, match="one of the hub's ids"):
        distill.export(out, hub, format="parquet", license="mit\ntags: []")
    (own := tmp_path / "own").mkdir()
    (own / "LICENSE").write_text("mine")
    with pytest.raises(UsageError, match="LICENSE, which is not from an export"):
        distill.export(out, own, format="parquet")
