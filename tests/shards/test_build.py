import json
import shutil
from pathlib import Path

import pytest
from datasets import load_from_disk
from samples import FIND, TOKENS, caption_rows, contents, picture, read_lines, shard_rows, snapshot, target
from standins.server import error
from transformers import AutoTokenizer

import distill
from distill import UsageError
from distill.shards.variant_folder import COLUMNS
from distill.targets.variants import VARIANTS


def test_all_six_variants_open_with_datasets_and_agree_with_transformers(run, out, tokenizer):
    assert run(build={"tokenizer": tokenizer})["variants"] == list(VARIANTS)
    student = AutoTokenizer.from_pretrained(tokenizer)
    student.add_tokens(list(TOKENS))
    for variant in VARIANTS:
        pairs = load_from_disk(out / "shards" / variant)
        assert pairs.column_names == [
            name for name in COLUMNS if not name.endswith(("_image", "_image_paths", "_is_clip", "_images", "neg_ids"))
        ]
        assert list(pairs["qry_text"]) == [f"{FIND}caption {n} of MSCOCO_t2i." for n in range(6)]
        first = pairs[0]
        assert (first["qry_image_path"], first["pos_image_path"]) == (None, "images/MSCOCO_t2i/Train/0.jpg")
        assert student.decode(first["pos_target_ids"]) == first["pos_target"]
        read = student.convert_ids_to_tokens([first["pos_target_ids"][at] for at in first["pos_readout_positions"]])
        assert tuple(read) == (TOKENS[-1:] if variant.endswith("trailing") else TOKENS)
    assert not any(str(Path(tokenizer).parent).encode() in data for data in contents(out / "shards").values())


def test_a_new_seed_changes_mixed_and_leaves_semantic_byte_for_byte(run, out, tokenizer):
    run(build={"tokenizer": tokenizer})
    before = {variant: contents(out / "shards" / variant) for variant in VARIANTS}
    distill.build(out, seed=1)
    for variant in VARIANTS:
        after = contents(out / "shards" / variant)
        assert (after == before[variant]) == variant.startswith("semantic")
        assert (after["state.json"] == before[variant]["state.json"]) == variant.startswith("semantic")


def test_options_keep_their_last_values_and_a_build_elsewhere_changes_none(run, out, tmp_path):
    assert run()["variants"] == ["semantic-trailing", "semantic-boundary", "mixed-trailing", "mixed-boundary"]
    distill.build(out, seed=5, variants=["mixed-boundary"])
    folder = contents(out)
    distill.build(out, out=tmp_path / "replicate", seed=6)
    assert contents(out) == folder
    assert shard_rows(tmp_path / "replicate", "mixed-boundary") != shard_rows(out, "mixed-boundary")
    shards = contents(out / "shards")
    run()
    assert contents(out / "shards") == shards
    assert [path.name for path in (out / "shards").iterdir()] == ["mixed-boundary"]


def test_the_other_readings_of_the_paper_are_options(run, out, tokenizer, tmp_path):
    options = {"tokenizer": tokenizer, "share_order": True, "allow_identity": False, "trailing_keeps_tokens": False}
    run(source=snapshot(tmp_path / "more", {"MSCOCO_t2i": caption_rows(30)}), schema="k3", build=options)
    for each in shard_rows(out, "mixed-trailing"):
        assert each["qry_order"] == each["pos_order"] != [0, 1, 2]
        assert each["qry_target"].count("<") == 1
    assert distill.validate(out)["audit"]["passed"]
    assert distill.validate(out / "shards/mixed-trailing")["well_formed"] == 60


def test_shards_are_bounded_in_size(run, out):
    run()
    rows = shard_rows(out)
    distill.build(out, max_shard_mb=0.005)
    sizes = [path.stat().st_size for path in (out / "shards/semantic-boundary").glob("*.arrow")]
    assert len(sizes) > 1 and max(sizes) <= 5000
    assert load_from_disk(out / "shards/semantic-boundary").to_list() == rows


def test_a_build_with_no_usable_pair_still_opens(run, teacher, out):
    teacher.script = lambda call: "I cannot help with that."
    assert run()["pairs"]["dropped"] == 6
    assert len(load_from_disk(out / "shards/mixed-boundary")) == 0


def test_embedded_images_are_those_that_the_teacher_saw(run, source, out, tmp_path):
    run(build={"embed_images": True})
    first = load_from_disk(out / "shards/mixed-boundary")[0]
    assert (first["qry_image"], first["pos_image"].size) == (None, (64, 48))
    shards, moved = contents(out / "shards"), shutil.move(source, tmp_path / "moved")
    with pytest.raises(UsageError, match="missing_image"):
        distill.build(out)
    distill.build(out, images=moved)
    (Path(moved) / "images/MSCOCO_t2i/Train/4.jpg").write_bytes(picture("new"))
    with pytest.raises(UsageError, match=r"4\.jpg has changed"):
        distill.build(out)
    assert contents(out / "shards") == shards


def test_evidence_that_holds_a_special_token_of_the_student_is_dropped(run, teacher, out, tokenizer):
    teacher.script = lambda call: target(detail="a [STOP] sign") if "caption 0" in call.text else None
    assert run(build={"tokenizer": tokenizer})["reasons"] == {"reserved_token": 1}
    assert "[STOP]" in read_lines(out / "rejects.jsonl")[0]["detail"]


def test_the_summary_accounts_for_each_subset(run, teacher, tmp_path, out):
    teacher.script = lambda call: error(400) if "caption 0 of WebQA" in call.text else None
    summary = run(
        source=snapshot(tmp_path / "two", {"CIRR": caption_rows(2, "CIRR"), "WebQA": caption_rows(3, "WebQA")})
    )
    assert summary == json.loads((out / "summary.json").read_text())
    web = summary["subsets"]["WebQA"]
    assert web["pairs"] == {"read": 3, "written": 2, "dropped": 1, "pending": 0}
    assert (web["reasons"], web["requests"], web["tokens"]) == ({"rejected": 1}, 5, {"prompt": 1000, "completion": 300})
    assert (summary["inputs"]["total"], summary["inputs"]["usable"], summary["requests"]) == (10, 9, 9)


def test_a_build_never_replaces_what_it_did_not_make(run, out, tmp_path):
    run()
    (tmp_path / "mine/shards").mkdir(parents=True)
    (tmp_path / "mine/shards/precious.tar").write_text("weeks of work")
    with pytest.raises(UsageError, match=r"precious\.tar is not from a build"):
        distill.build(out, out=tmp_path / "mine")


@pytest.mark.parametrize("name", ["summary.json", "origin.json", "rejects.jsonl", "report.html"])
def test_a_users_file_with_the_name_of_one_of_ours_is_kept(run, teacher, out, tmp_path, name):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / name).write_text("{}")
    with pytest.raises(UsageError, match=f"{name} is not from a run or a build"):
        run(out=tmp_path / "mine")
    assert not teacher.calls
    run()
    with pytest.raises(UsageError, match=f"{name} is not from a run or a build"):
        distill.build(out, out=tmp_path / "mine")
    assert (tmp_path / "mine" / name).read_text() == "{}"
    assert distill.build(out, out=tmp_path / "copy") == distill.build(out, out=tmp_path / "copy")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variants": ["mixed-distributed"]}, "needs the student's --tokenizer"),
        ({"variants": ["mixed"]}, "no variant mixed"),
        ({"tokenizer": "./nowhere"}, "No tokenizer folder"),
        ({"sed": 1}, "sed: no such setting"),
    ],
)
def test_wrong_build_options_are_found_before_the_teacher_is_asked(run, teacher, options, message):
    with pytest.raises(UsageError, match=message):
        run(build=options)
    assert teacher.calls == []
