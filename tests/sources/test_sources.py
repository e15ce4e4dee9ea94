import json
import sys
import zipfile
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import (
    CHANGE,
    FIND,
    P,
    R,
    all_kinds,
    caption_rows,
    contents,
    evaluation_set,
    picture,
    read_lines,
    row,
    shard_rows,
    snapshot,
    write_lines,
)

import distill
from distill import DiskError, UsageError
from distill.sources.marks import without_placeholder
from distill.sources.opening import open_source
from distill.sources.pairs import quotas, read_pairs
from distill.sources.retrieval_tasks import Item, read_tasks
from distill.sources.texts import kind_of, shown_text


def pairs(root, limit=None, seed=0, subsets=None, split=None):
    return list(read_pairs(open_source(str(root), subsets, split, None), limit, seed))


def test_zipped_and_unzipped_images_give_the_same_shards(run, tmp_path):
    for name, zipped in (("plain", False), ("zipped", True)):
        run(source=snapshot(tmp_path / name, all_kinds(), zipped), out=tmp_path / f"{name}-run")
    assert len(shard_rows(tmp_path / "zipped-run")) == 2
    assert contents(tmp_path / "plain-run/shards") == contents(tmp_path / "zipped-run/shards")
    assert not (tmp_path / "zipped/images").exists()


def test_one_split_of_the_retrieval_subsets_is_read(tmp_path):
    snapshot(tmp_path, {"CIRR": caption_rows(2, "CIRR"), "VOC2007": caption_rows(3, "VOC2007")})
    snapshot(tmp_path, {"CIRR": caption_rows(5, "CIRR")}, split="train")
    (tmp_path / "CIRR/._original-00000-of-00001.parquet").write_bytes(b"\0\5\x16\7")
    assert [len(pairs(tmp_path, **choice)) for choice in ({}, {"split": "train"}, {"subsets": ["VOC2007"]})] == [
        2,
        5,
        3,
    ]
    with pytest.raises(UsageError, match=r"has no subset WebQA\. It has CIRR, VOC2007"):
        pairs(tmp_path, subsets=["WebQA"])
    with pytest.raises(UsageError, match="no split 'test', only original, train"):
        pairs(tmp_path, split="test")


def test_a_sample_is_seeded_in_proportion_and_inside_every_larger_one(tmp_path):
    snapshot(tmp_path, {"CIRR": caption_rows(10, "CIRR"), "WebQA": caption_rows(30, "WebQA")})
    samples = [pairs(tmp_path, limit) for limit in range(1, 43)]
    assert all(set(small) <= set(large) for small, large in pairwise(samples))
    assert Counter(pair.subset for pair in samples[19]) == {"CIRR": 5, "WebQA": 15}
    assert samples[19] == pairs(tmp_path, 20) != pairs(tmp_path, 20, seed=1)
    assert samples[-1] == pairs(tmp_path)


@given(st.lists(st.integers(1, 60), min_size=1, max_size=8), st.integers(1, 300))
def test_no_quota_falls_as_the_limit_grows(sizes, limit):
    sizes = {str(n): size for n, size in enumerate(sizes)}
    smaller, larger = quotas(sizes, limit), quotas(sizes, limit + 1)
    assert sum(smaller.values()) == min(limit, sum(sizes.values()))
    assert all(quota <= larger[name] <= sizes[name] for name, quota in smaller.items())


def test_the_same_row_twice_is_two_pairs_and_one_call_per_input(run, teacher, tmp_path, out):
    summary = run(source=snapshot(tmp_path / "twice", {"MSCOCO_t2i": caption_rows(1) * 3}))
    assert len({each["pair_id"] for each in shard_rows(out)}) == 3
    assert len(teacher.calls) == summary["inputs"]["total"] == 2


@pytest.mark.parametrize("zipped", [False, True])
def test_a_faulty_side_drops_its_pair_with_the_reason_and_costs_nothing(run, teacher, tmp_path, out, zipped):
    rows = [*caption_rows(5), row(FIND, "", R, "images/MSCOCO_t2i/Train/0.jpg"), row("a cat", "", P, None)]
    root = snapshot(tmp_path / "faulty", {"MSCOCO_t2i": rows}, zipped)
    files = {
        "0.jpg": picture(0, format="PNG"),
        "._1.jpg": b"junk",
        "2.jpg": b"",
        "3.jpg": picture(3)[:-200],
        "4.jpg": b"<html>",
    }
    if zipped:
        with zipfile.ZipFile(root / "images_zip/MSCOCO_t2i.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(f"images/MSCOCO_t2i/Train/{name}", data)
    else:
        (root / "images/MSCOCO_t2i/Train/1.jpg").unlink()
        for name, data in files.items():
            (root / "images/MSCOCO_t2i/Train" / name).write_bytes(data)
    assert run(source=root)["pairs"] == {"read": 7, "written": 1, "dropped": 6, "pending": 0}
    assert [(each["row"], each["side"], each["reason"]) for each in read_lines(out / "rejects.jsonl")] == [
        (1, "pos", "missing_image"),
        (2, "pos", "empty_image"),
        (3, "pos", "unreadable_image"),
        (4, "pos", "unreadable_image"),
        (5, "qry", "empty_side"),
        (6, "pos", "empty_side"),
    ]
    assert len(teacher.calls) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file whose reads fail with EIO")
def test_a_failing_disk_stops_the_run_and_is_not_taken_for_a_bad_image(run, source):
    image = source / "images/MSCOCO_t2i/Train/3.jpg"
    image.unlink()
    image.symlink_to("/proc/self/mem")
    with pytest.raises(DiskError, match=r"while reading .*3\.jpg"):
        run()


def test_absent_or_cut_archives_get_one_message_before_any_request(run, teacher, tmp_path):
    root = snapshot(
        tmp_path / "partial", {"CIRR": caption_rows(2, "CIRR"), "WebQA": caption_rows(2, "WebQA")}, zipped=True
    )
    archive = root / "images_zip/WebQA.zip"
    archive.write_bytes(archive.read_bytes()[:-40])
    with pytest.raises(UsageError, match=r"WebQA\.zip is cut short"):
        run(source=root)
    archive.unlink()
    with pytest.raises(UsageError, match=r"looked for .*images/WebQA/Train/0\.jpg and .*images_zip/WebQA\.zip"):
        run(source=root)
    assert teacher.calls == teacher.probes == []


@pytest.mark.parametrize(
    ("text", "has_image", "expected"),
    [
        (R, True, "Represent the given image."),
        (P + "find a match\n", True, "find a match"),
        ("Find a caption for <|image_1|>\n that fits.", True, "Find a caption for the image that fits."),
        ("<|image_1|> what is this called?", True, "what is this called?"),
        ("Describe <|image_1|>.", True, "Describe the image."),
        ("Look at this photo <|image_1|> and reply.", True, "Look at this photo and reply."),
        ("<|image_1|> shows a scene; name it.", True, "The image shows a scene; name it."),
        ("Name the scene. <|image_1|>\n", True, "Name the scene."),
        ("Find <|image_1|> that answers this.", False, "Find an image that answers this."),
    ],
)
def test_a_text_still_reads_without_its_placeholder(text, has_image, expected):
    assert without_placeholder(text, has_image) == expected


@pytest.mark.parametrize(
    ("subset", "role", "text", "has_image", "expected"),
    [
        ("VisDial", "pos", P + "Represent the given image\n", True, ("image", "")),
        ("NIGHTS", "qry", P + "Show me a look-alike.", True, ("image", "")),
        ("Mine", "qry", CHANGE + "Add a dog.\n", True, ("change", "Add a dog.")),
        ("CIRR", "qry", P + "Alter it so: add a dog.", True, ("change", "Alter it so: add a dog.")),
        ("WebQA", "qry", P + "Find a Wikipedia image that answers this question: Who?\n", False, ("text", "Who?")),
        (
            "OK-VQA",
            "qry",
            P + "Represent the given image with the following question: Why?",
            True,
            ("question", "Why?"),
        ),
        ("EDIS", "qry", "Find a news image that matches the provided caption: A flood.", False, ("text", "A flood.")),
        ("Wiki-SS-NQ", "qry", "Find the document image that can answer the given query: Who?", False, ("text", "Who?")),
        (
            "OVEN",
            "qry",
            P
            + "Retrieve a Wikipedia image-description pair that provides evidence for the question of this image: Who?",
            True,
            ("image_text", "Who?"),
        ),
        ("MSCOCO_i2t", "pos", "A dog.", False, ("text", "A dog.")),
    ],
)
def test_each_side_is_of_its_kind(subset, role, text, has_image, expected):
    text = without_placeholder(text, has_image)
    kind = kind_of(subset, role, text, has_image)
    assert (kind, shown_text(text, kind)) == expected


def test_subsets_go_by_any_letter_case_and_a_typo_is_offered_the_nearest(tmp_path):
    snapshot(tmp_path, {name: caption_rows(1, name) for name in ("MSCOCO", "MSCOCO_t2i", "OK-VQA")})
    snapshot(tmp_path, {"OK-VQA": caption_rows(2, "OK-VQA")}, split="diverse_instruction")
    assert [pair.subset for pair in pairs(tmp_path, subsets=["ok-vqa", "mscoco"])] == ["MSCOCO", "OK-VQA"]
    assert len(pairs(tmp_path, subsets=["OK_VQA"], split="diverse_instruction")) == 2
    with pytest.raises(UsageError, match=r"no subset COCO_t2i\. Did you mean MSCOCO_t2i\?"):
        pairs(tmp_path, subsets=["COCO_t2i"])


def test_a_split_that_lacks_one_of_its_files_is_refused(tmp_path):
    table = snapshot(tmp_path, {"CIRR": caption_rows(1, "CIRR")}) / "CIRR/original-00000-of-00001.parquet"
    table.rename(table.with_name("original-00000-of-00002.parquet"))
    with pytest.raises(UsageError, match="holds 1 files of 'original', whose names say 2"):
        pairs(tmp_path)


def test_one_image_and_text_that_are_of_two_kinds_are_two_inputs(run, tmp_path, out):
    rows = [row(P + "make it red", "images/a.jpg", "b")]
    assert run(source=snapshot(tmp_path / "both", {"CIRR": rows, "WebQA": rows}))["inputs"]["total"] == 3
    first, second = shard_rows(out)
    assert first["qry_id"] != second["qry_id"] and first["qry_target"] != second["qry_target"]
    assert distill.validate(out)["audit"]["passed"] and distill.check(tmp_path / "both")["inputs"]["total"] == 3


@pytest.mark.parametrize("instruct", [False, True])
def test_mmeb_eval_gives_each_query_with_its_positive_and_the_distinct_candidates(run, tmp_path, out, instruct):
    root = evaluation_set(tmp_path / "eval", instruct)
    run(source=root)
    rows = shard_rows(out)
    assert [rows[1][name] for name in ("qry_text", "pos_text", "pos_image_path")] == [
        FIND + "caption 1.",
        "Represent the given image.",
        "MSCOCO_t2i/1.jpg",
    ]
    assert [rows[5][name] for name in ("qry_text", "qry_image_path", "pos_text")] == [
        "Answer: who 2?",
        "OVEN/2.jpg",
        "entity 2",
    ]
    _, oven = read_tasks(open_source(str(root), None, None, None), None, 0, tuple)
    assert oven.queries[2] == Item("Answer: who 2?", "OVEN/2.jpg") and len(oven.candidates) == 4
    assert [[oven.candidates[n].text[-1] for n in pool] for pool in oven.pools] == [
        list("013"),
        list("123"),
        list("23"),
    ]
    assert [oven.candidates[n].text for (n,) in oven.right] == ["entity 0", "entity 1", "entity 2"]


def task_of(tmp_path, rows):
    (task,) = read_tasks(open_source(str(write_lines(tmp_path / "t.jsonl", rows)), None, None, None), None, 0, tuple)
    return task


def test_plain_pairs_share_their_candidates_even_one_without_a_query_and_a_query_counts_once(tmp_path):
    task = task_of(
        tmp_path, [row(q, "", p) for q, p in ("ax", "by", ("", "z"), "cx", "ay", "ax", ("b", ""), ("d", ""))]
    )
    assert ([each.text for each in task.queries], [each.text for each in task.candidates]) == (list("abc"), list("xyz"))
    assert (task.pools, task.right, task.unreadable, task.size) == (None, [[0, 1], [1], [0]], 1, 4)
    assert task.chance() == pytest.approx((2 + 1 + 1) / 3 / 4)


def test_a_query_that_cannot_miss_is_left_out_and_one_that_cannot_be_read_is_not(tmp_path):
    lists = [("a", "xy"), ("b", "x"), ("c", "yy"), ("a", "xy"), ("a", "xz"), ("", "xy")]
    task = task_of(tmp_path, [{"qry_text": query, "tgt_text": list(pool)} for query, pool in lists])
    assert [pool.tolist() for pool in task.pools] == [[0, 1], [0, 2]]
    assert (task.without_rival, task.unreadable) == (2, 1)
    task = task_of(tmp_path, [row(q, "", p) for q, p in ("ax", "ay", "by")])
    assert (task.queries, task.without_rival) == ([Item("b", None)], 1)


def test_check_names_every_bad_image_and_counts_as_a_run_does(run, cli, tmp_path):
    root = snapshot(tmp_path / "mmeb2", all_kinds() | {"MSCOCO_t2i": [*caption_rows(5), *caption_rows(1)]})
    (root / "images/MSCOCO_t2i/Train/1.jpg").unlink()
    for path in ("MSCOCO_t2i/Train/2.jpg", "CIRR/Train/a.jpg", "CIRR/Train/b.jpg"):
        (root / "images" / path).write_bytes(picture(0)[:-100])
    (root / "images/MSCOCO_t2i/Train/4.jpg").write_bytes((root / "images/MSCOCO_t2i/Train/3.jpg").read_bytes())
    found = json.loads(cli("check", root, "--json", status=1).stdout)
    assert found == distill.check(root, progress=False)
    assert [(each["dataset_name"], each["row"], each["side"], each["reason"]) for each in found["problems"]] == [
        ("CIRR", 0, "qry", "unreadable_image"),
        ("CIRR", 0, "pos", "unreadable_image"),
        ("MSCOCO_t2i", 1, "pos", "missing_image"),
        ("MSCOCO_t2i", 2, "pos", "unreadable_image"),
    ]
    assert found["inputs"] == {"total": 7, "kinds": {"text": 4, "image": 2, "image_text": 1}}
    summary = run(source=root)
    assert (summary["pairs"]["written"], summary["inputs"]["total"]) == (found["pairs"]["usable"], 7)
    assert summary["reasons"] == found["reasons"]
    assert "images/MSCOCO_t2i/Train/1.jpg" in cli("check", root, "--min-usable", 0.5).stdout


def test_check_goes_on_past_a_subset_without_images(cli, tmp_path):
    root = snapshot(tmp_path / "partial", all_kinds(), zipped=True)
    (root / "images_zip/CIRR.zip").unlink()
    done = cli("check", root, status=2)
    assert "images_zip/CIRR.zip" in done.stderr and "WebQA" in done.stdout
