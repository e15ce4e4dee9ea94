"""An input with several images, and a clip, through every command that needs no model."""

import base64
import json
import re
from pathlib import Path

import pytest
from datasets import load_from_disk
from PIL import Image
from samples import picture, pictures, read_lines, row, shard_rows, write_lines
from standins.server import completion, evidence_for

import distill
from distill import TeacherError, UsageError

FRAMES = [f"clip/{n}.jpg" for n in range(3)]
LISTS = [["a.jpg", "b.jpg"], ["b.jpg", "a.jpg"], FRAMES, ["a.jpg"]]
ROWS = [
    *(row("<|image_1|><|image_2|> What differs?", paths, f"Answer {at}.") for at, paths in enumerate(LISTS[:2])),
    row("", "clip", "Speak of the <video> and <gen_emb> tags."),
    row("", "a.jpg", "One image."),
]


@pytest.fixture
def source(tmp_path):
    return write_lines(pictures(tmp_path / "data", "a.jpg", "b.jpg", *FRAMES) / "pairs.jsonl", ROWS)


def names(call):
    known = {picture(name): name for name in ("a.jpg", "b.jpg", *FRAMES)}
    return [known.get(base64.b64decode(url.partition(",")[2])) for url in call.images]


def seen(server):
    return sorted(map(list, {tuple(names(call)) for call in server.calls if call.images}))


def test_the_teacher_the_judge_and_the_shards_get_them_in_order(run, verify, teacher, judge, source, out):
    run(build={"embed_images": True})
    verify()
    assert seen(teacher) == seen(judge) == sorted(LISTS)
    rows = load_from_disk(str(out / "shards/mixed-boundary"))
    assert list(rows["qry_image_paths"]) == LISTS and list(rows["qry_image_path"]) == [paths[0] for paths in LISTS]
    assert list(rows["qry_is_clip"]) == [False, False, True, False] and len(set(rows["qry_id"])) == 4
    assert [image.size for image in rows[2]["qry_images"]] == [(64, 48)] * 3 and rows[3]["qry_images"] is None
    assert distill.validate(out)["audit"]["passed"] and "at most 8 evenly spaced frames" in distill.describe(out)
    again = distill.check(out / "shards/mixed-boundary", images=source.parent, progress=False)
    assert again["inputs"]["kinds"] == {"text": 4, "images": 2, "clip": 1, "image": 1}

    run(source=write_lines(source, ROWS[3:]), out=(alone := out.with_name("alone")))
    assert shard_rows(alone)[0].items() < shard_rows(out)[3].items() and "qry_image_paths" not in shard_rows(alone)[0]


def test_a_repeat_asks_only_for_an_input_with_a_changed_image_and_a_damaged_one_drops_its_pair(
    run, teacher, source, out
):
    for partition in ("0/2", "1/2"):
        distill.ask(
            distill.Config(source=str(source), out=out, endpoints=[teacher.url], partition=partition), progress=False
        )
    assert run()["pairs"]["written"] == 4 and len(teacher.calls) == 8
    (source.parent / FRAMES[2]).write_bytes(picture("another"))
    assert run()["pairs"]["written"] == 4 and [names(call) for call in teacher.calls[8:]] == [[*FRAMES[:2], None]]
    (source.parent / "b.jpg").write_bytes(picture("b.jpg")[:-200])
    assert run()["reasons"] == {"unreadable_image": 2} and len(teacher.calls) == 9
    assert all(each["detail"].startswith("b.jpg: ") for each in read_lines(out / "rejects.jsonl"))


def test_a_server_that_takes_too_few_images_stops_the_run_and_costs_no_pair(run, teacher, cli):
    teacher.most_images = 2
    with pytest.raises(TeacherError, match=r"refuses 3 images in one request.*--limit-mm-per-prompt"):
        run()
    teacher.most_images = json.loads(
        re.search(r"'(\{\"image.*?)'", cli("serve", "--teacher", "smolvlm", "--print").stdout)[1]
    )["image"]
    assert run()["pairs"]["written"] == 4


def test_the_pages_show_each_image(run, out, browser):
    run()
    for page in (out / "report.html", distill.write_review(out)):
        for width in (1280, 390):
            browser.open(page, width=width)
            assert browser.run("document.documentElement.scrollWidth") <= width and not browser.errors()
        assert sorted(browser.each(".several", "e.querySelectorAll('img').length")) == [2, 2, 3]


def test_a_label_sheet_has_each_image_and_one_picture_of_all_and_is_a_file_of_claims(run, verify, judge, out, tmp_path):
    run()
    distill.draw_sample(out, sample=40, to=(sheet := tmp_path / "sheet.jsonl"))
    clip = next(line for line in read_lines(sheet) if line.get("kind") == "clip")
    assert [Path(path).read_bytes() for path in clip["images"]] == list(map(picture, FRAMES))
    assert Image.open(clip["image"]).width > 2 * 64
    verify(write_lines(tmp_path / "claims.jsonl", [clip]), scores=tmp_path / "scores.jsonl")
    assert (
        seen(judge) == [FRAMES] and "frames of one video" in judge.calls[0].text and "{text}" not in judge.calls[0].text
    )


def test_the_authors_format_has_a_mark_for_each_and_is_imported_whole(run, out, tmp_path):
    run()
    distill.export(out, to := tmp_path / "export/t.json")
    sides = [record["qry"] for record in json.loads(to.read_text())]
    assert [side["image"] for side in sides] == [*LISTS[:3], "a.jpg"]
    assert [side["conversations"][0]["value"].count("<image>") for side in sides] == [2, 2, 3, 1]
    distill.import_records(to, tmp_path / "imported")
    columns = "qry_text", "qry_image_paths", "qry_target"
    assert [list(map(each.get, columns)) for each in shard_rows(tmp_path / "imported")] == [
        list(map(each.get, columns)) for each in shard_rows(out)
    ]


def test_the_ume_format_has_the_thinking_then_the_evidence_and_leaves_the_run_as_it_is(
    run, teacher, out, tmp_path, cli
):
    run(out=(thoughtless := tmp_path / "thoughtless"))
    with pytest.raises(UsageError, match="teacher's thinking"):
        distill.export(thoughtless, tmp_path / "none/t.json", format="ume")
    teacher.script = lambda call: completion(evidence_for(call), reasoning="I look twice.\n\nIt is </think> plain.")
    run()
    cli("export", out, "--format", "ume", "--to", to := tmp_path / "ume/t.jsonl")
    assert [path.name for path in to.parent.iterdir()] == [to.name] and not (
        out / "shards/cot-semantic-boundary"
    ).exists()
    records, media = read_lines(to), ["image", "image", "video", "image"]
    assert [each["qry"][key] for each, key in zip(records, media, strict=True)] == [*LISTS[:3], "a.jpg"]
    for record, shard in zip(records, shard_rows(out), strict=True):
        for role in ("qry", "pos"):
            human, gpt = (turn["value"] for turn in record[role]["conversations"])
            images = record[role].get("image", [])
            assert human.count("<image>") == (1 if isinstance(images, str) else len(images))
            assert human.count("<video>") == ("video" in record[role]) and human.count("<disc_emb>") == 1
            evidence = re.sub(r" <[A-Z]{3}>", "", shard[f"{role}_target"])
            assert gpt == f"<think>I look twice.\n\nIt is plain.</think><answer>{evidence}<gen_emb>"
    assert "<gen_emb> tags" not in str(records) and records[2]["pos"].keys() == {"conversations"}
    distill.build(out, variants=["cot-semantic-boundary"])
    distill.export(out / "shards/cot-semantic-boundary", tmp_path / "t.json", format="ume")
    assert json.loads((tmp_path / "t.json").read_text()) == records
