"""A kind for each task, and the pixels that each gets."""

import base64
import re
from io import BytesIO

import pytest
from PIL import Image
from samples import P, all_kinds, picture, pictures, row, shard_rows, snapshot, target, task_row, task_rows, write_lines

import distill
from distill.core.kinds import KINDS
from distill.preview.stage import preview
from distill.preview.text import preview_text
from distill.sources.mmeb import TASKS
from distill.sources.opening import open_source


@pytest.fixture
def mmeb(tmp_path):
    return snapshot(tmp_path / "all", all_kinds() | {name: [task_row(name)] for name in task_rows()})


def sizes(call):
    return [Image.open(BytesIO(base64.b64decode(url.partition(",")[2]))).size for url in call.images]


def test_one_word_selects_every_subset_and_each_row_gets_its_kind_without_its_instruction(mmeb, run, teacher, out):
    assert list(distill.check(mmeb)["subsets"]) == ["CIRR", "WebQA"]
    found = distill.check(mmeb, subsets=["All"])["subsets"]
    assert {name: next(iter(found[name]["inputs"]["kinds"])) for name in TASKS} == TASKS and len(found) == 14
    assert run(source=mmeb, subsets=["all"])["pairs"]["written"] == 14
    for name, (instruction, content, label) in task_rows().items():
        sent = base64.b64encode(picture(f"images/{name}/Train/0.jpg")).decode()
        (call,) = (call for call in teacher.calls if call.image and call.image.endswith(sent))
        assert content in call.text and instruction.strip() not in str(call.body) and ": \n" not in call.text
        assert ("Work out its answer" in call.opening) == (TASKS[name] == "question")
        assert not label or (label not in call.text and any(each.text == f"Label: {label}" for each in teacher.calls))
        assert (
            next(each for each in shard_rows(out) if each["dataset_name"] == name)["qry_text"] == instruction + content
        )


def test_a_reworded_query_gets_its_subsets_kind(tmp_path):
    rows = [row(P + "Look, and tell me: who is it?", "a.jpg", "word " * count, subset="OK-VQA") for count in (20, 21)]
    table = write_lines(pictures(tmp_path, "a.jpg") / "t.jsonl", rows)
    assert distill.check(table)["inputs"]["kinds"] == {"question": 1, "label": 1, "text": 1}


@pytest.mark.parametrize("ask", ["all", "units"])
def test_a_table_can_name_every_kind_and_each_has_a_prompt_of_its_own(run, teacher, tmp_path, out, ask):
    rows = [
        row("q", "", "the same", "a.jpg" * (traits.images != "none"), pos_kind=kind) for kind, traits in KINDS.items()
    ]
    run(source=write_lines(pictures(tmp_path, "a.jpg") / "t.jsonl", rows), ask=ask)
    assert len({each["pos_id"] for each in shard_rows(out)}) == len(KINDS)
    asked = [call for call in teacher.calls if not re.search(r": q\b", call.text)]
    assert len(asked) == len(KINDS) * (5 if ask == "units" else 1)
    assert ask == "units" or len({call.opening for call in asked}) == len(KINDS)


def test_a_label_need_fill_only_its_summary_but_a_caption_must_say_more(run, teacher, tmp_path, out):
    def only_a_summary(call):
        if not call.image and (text := call.text.split("\n")[0].partition(": ")[2]):
            return target(entity="[]", attribute="[]", relation="[]", detail="[]", summary=text)
        return None

    teacher.script = only_a_summary
    rows = [row("Is it wet?", "a.jpg", text, qry_kind="question") for text in ("Yes", "No", "0")]
    table = write_lines(pictures(tmp_path, "a.jpg") / "t.jsonl", [*rows, row("", "a.jpg", "Yes")])
    summary = run(source=table, build={"max_rung": 0})
    assert (summary["pairs"]["written"], summary["reasons"]) == (3, {"empty": 1})
    assert shard_rows(out)[1]["pos_target"].endswith("[Summary] No <SUM>")
    distill.export(out, tmp_path / "export/t.json")
    for path in (out / "shards/mixed-boundary", tmp_path / "export/t.json"):
        assert (found := distill.validate(path))["usable"] == found["total"] == 6


def test_a_page_keeps_its_pixels_and_the_images_of_an_input_share_them(run, teacher, tmp_path):
    pictures(tmp_path, "page.jpg", size=(1709, 2293)), pictures(tmp_path, "poster.jpg", size=(2263, 4013))
    pictures(tmp_path, *(f"clip/{n}.jpg" for n in range(8)), size=(1280, 720))
    Image.new("RGB", (50, 50)).save(tmp_path / "scan.tif", save_all=True, append_images=[Image.new("RGB", (50, 50))])
    rows = [row("", "page.jpg", "", "page.jpg", pos_kind="page"), row("", "clip", "", "scan.tif")]
    rows += [row("How many?", "poster.jpg", "<image><image>", ["page.jpg", "poster.jpg"], qry_kind="question")]
    run(source=(table := write_lines(tmp_path / "t.jsonl", rows)))
    assert sorted(map(sizes, teacher.calls)) == [
        [(50, 50)],
        [(884, 1186)],
        [(884, 1186), (768, 1363)],
        [(965, 543)] * 8,
        [(1537, 2727)],
        [(1709, 2293)],
    ]
    expected = {"total": 13, "scaled_down": 11, "median_scale": 0.754, "least_scale": 0.34, "with_further_frames": 1}
    assert distill.check(table)["images"] == expected | {"videos_with_further_frames": 0}
    small = {"image": {"max_pixels": 300_000, "max_input_pixels": 1_000_000}}
    config = distill.Config(source=str(table), out=tmp_path / "preview", endpoints=[teacher.url], teacher=small)
    said = preview_text(preview(config, 3, visible=False))
    assert "12 of 13 images are scaled down, to 37%" in said and "1 images have further frames or pages" in said


@pytest.mark.parametrize("kind", ["photo", "None", "NA", " "])
def test_a_flag_that_names_no_kind_is_refused_although_such_a_cell_may_be_empty(tmp_path, kind):
    source = write_lines(tmp_path / "t.jsonl", [row("q", "", "p", qry_kind="NA")])
    assert distill.check(source, progress=False)["pairs"]["usable"] == 1
    with pytest.raises(distill.UsageError, match="must be one of image, text"):
        distill.check(source, qry_kind=kind)
    with pytest.raises(distill.UsageError, match="--pos-kind must be one of image, text"):
        open_source(str(source), None, None, None, pos_kind=kind)
