"""`label`: the sheet, the labels that come back, and where their figures appear."""

import csv
import io
import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image
from samples import LABELS, ROOT, all_kinds, caption_rows, read_lines, shard_rows, snapshot, wait_for, write_lines
from standins.labeller import label_sample, labels_of
from standins.server import evidence_for

import distill
from distill import UsageError


@pytest.fixture
def made(run, teacher, out):
    """12 inputs and 60 units. The Detail of each of the 6 images is false."""
    teacher.script = lambda call: evidence_for(call, detail=f"a unicorn {call.key[:6]}") if call.image else None
    run()
    return out


def sheet_of(*runs, sample, name="sheet", **options):
    distill.draw_sample(*runs, sample=sample, to=(sheet := runs[0].parent / f"{name}.jsonl"), **options)
    return sheet


def take(run, lines):
    return distill.label(run, labels=write_lines(run.parent / "labels.jsonl", lines), progress=False)[0]


def test_a_sheet_is_blind_spread_seeded_and_extended(made, run, teacher, tmp_path):
    teacher.model, teacher.script = "rival-model", lambda call: None
    run(out=(rival := tmp_path / "rival"), limit=4)
    small = read_lines(sheet := sheet_of(made, rival, sample=6))
    assert all(line.keys() == {"item", "image", "text", "unit", "claim"} for line in small)
    assert list(Counter((line["image"], line["text"], line["unit"]) for line in small).values()) == [2] * 6
    assert len({(line["image"], line["text"]) for line in small}) == 6
    assert all(Image.open(line["image"]).size == (64, 48) for line in small if line["image"])
    shown = (sheet.read_text() + sheet.with_suffix(".html").read_text()).replace(str(tmp_path), "")
    assert "rival" not in shown and "MSCOCO_t2i/Train" not in shown
    assert (
        read_lines(sheet_of(rival, made, sample=6))
        == small
        != read_lines(sheet_of(made, rival, sample=6, sample_seed=1))
    )
    larger = read_lines(sheet_of(made, rival, sample=21))
    assert len(larger) == 42 and all(line in larger for line in small)
    assert distill.draw_sample(made, rival, sample=99, to=sheet)["units"] == 40


def test_the_share_is_printed_in_every_format_and_reaches_report_card_and_describe(made, cli, tmp_path):
    distill.build(made, seeds=[1], progress=False)
    rows, card = shard_rows(made), (made / "README.md").read_text()
    assert "no labels have checked" in card
    cli("label", made, "--sample", 60, "--to", "sheet.jsonl")
    labels = write_lines(tmp_path / "labels.jsonl", labels_of(tmp_path / "sheet.jsonl", by="model `x` | 50%"))
    (found,) = json.loads(cli("label", made, "--from", labels, "--json").stdout)
    assert (found["labels"], found["false_share"]) == (60, 0.1) and found["interval"][0] < 0.1 < found["interval"][1]
    assert {name: each["false_share"] for name, each in found["units"].items()} == dict.fromkeys(LABELS, 0) | {
        "Detail": 0.5
    }
    assert {name: each["false_share"] for name, each in found["kinds"].items()} == {"image": 0.2, "text": 0}
    table = {row[0]: row for row in csv.reader(io.StringIO(cli("label", made, "--format", "csv").stdout))}
    assert table["kind image"][1:3] == ["0.2", "30"] and r"| 50\%" not in cli("label", made, "--format", "latex").stdout
    sentence = "60 of the teacher's own units, labelled by model `x` | 50%, 10.0% were false"
    assert sentence in distill.describe(made) and sentence in distill.describe(made / "replicates/seed1")
    assert "10.0% were false" in (card := (made / "README.md").read_text()) and "no labels have" not in card
    assert "<b>10.0%</b>of the units are false" in (made / "report.html").read_text()
    assert distill.status(made)["built"]
    distill.build(made, progress=False)
    assert (made / "README.md").read_text() == card and shard_rows(made) == rows


def test_inputs_with_few_units_do_not_count_for_more(run, teacher, tmp_path, out):
    def script(call):
        empty = dict.fromkeys(("attribute", "relation", "detail"), "[]")
        return (
            None if call.image else evidence_for(call, **empty, entity="unicorn", summary=f"A unicorn {call.key[:6]}")
        )

    teacher.script = script
    run()
    assert label_sample(out, sample=12)[0]["false_share"] == pytest.approx(2 / 7, abs=1e-5)  # half of the labels are


def test_picked_units_and_a_cherry_picked_sheet_give_no_share(made):
    lines, row = labels_of(sheet_of(made, sample=60)), shard_rows(made)[0]
    claim = row["pos_target"].split("[Detail] ")[1].split(" <")[0]
    found = take(made, [{"input": row["pos_id"], "claim": claim, "label": False, "by": "me"}])
    assert (found["labels"], found["false_share"], found["picked"]) == (0, None, {"labels": 1, "false": 1})
    found = take(made, [line for line in lines[1:] if not line["label"]])
    assert found["labels"] == 0 and found["picked"]["false"] >= 5
    found = take(made, lines[:30])
    assert 30 <= found["labels"] <= 33 and found["labels"] + found["picked"]["labels"] == 30 + sum(
        not x["label"] for x in lines[30:]
    )


def test_two_labellers_get_their_agreement_and_cannot_tell_is_left_out(made):
    sheet = sheet_of(made, sample=60)
    first = labels_of(sheet, "Ann")
    second = labels_of(sheet, "a model", lambda line: line["unit"] != "Detail")
    found = take(made, first + second)
    # Both call 6 false and 48 true. The model calls 6 more false, so by chance they would agree on 74%.
    assert found["agreement"] == [{"labellers": ("Ann", "a model"), "units": 60, "agreement": 0.9, "kappa": 0.6154}]
    assert (found["labels"], found["false_share"]) == (60, 0.15)
    unsure = [line | {"label": None} for line in first + second if line["unit"] == "Detail"]
    found = take(made, unsure)
    assert (found["labels"], found["cannot_tell"], found["false_share"]) == (48, 12, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"item": "0" * 32}, "line 3: the item '000"),
        ({"claim": "another claim"}, "line 3: its claim is not that of its item"),
        ({"label": "maybe"}, 'line 3: "label" must be'),
        ({"by": " "}, 'line 3: "by" must say'),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_stored(made, change, message):
    lines = labels_of(sheet_of(made, sample=5))
    with pytest.raises(UsageError, match=message):
        take(made, [*lines[:2], lines[2] | change, *lines[3:]])
    assert distill.label(made)[0]["labels"] == 0


def test_labels_as_people_save_them(made, tmp_path):
    lines = labels_of(sheet_of(made, sample=60))
    typed = [{"Item": f" {x['item'].upper()}", "LABEL": "Yes" if x["label"] else "FALSE", "By": "me"} for x in lines]
    (path := tmp_path / "typed.jsonl").write_text("\r\n\r\n".join(map(json.dumps, typed)), "utf-16")
    assert distill.label(made, labels=path, progress=False)[0]["false_share"] == 0.1


def test_a_sheet_replaces_no_labels_and_nothing_of_the_users(made, tmp_path):
    write_lines(sheet := sheet_of(made, sample=5), labels_of(sheet))
    (tmp_path / "mine.html").write_text("notes")
    for to, message in (
        (sheet, "holds labels"),
        (tmp_path / "mine.jsonl", "would replace"),
        (made / "rejects.jsonl", "part of"),
    ):
        with pytest.raises(UsageError, match=message):
            distill.draw_sample(made, sample=5, to=to)


def test_labels_outlive_edits_and_a_move_but_not_another_teacher(made, run, teacher, tmp_path):
    label_sample(made, sample=60)
    mended = [{"input": row["pos_id"], "units": {"Detail": "a dent"}} for row in shard_rows(made)]
    distill.build(made, edits=write_lines(tmp_path / "edits.jsonl", mended), progress=False)
    assert distill.label(shutil.copytree(made, tmp_path / "moved"))[0]["false_share"] == 0.1
    teacher.model, teacher.script = "another", lambda call: evidence_for(call)
    run(teacher="another")
    found = distill.label(made)[0]
    assert (found["labels"], found["outdated"]) == (0, 60) and "were false" not in distill.describe(made)


def test_a_sample_of_a_smaller_run_says_so(run, out, tmp_path):
    run(source=(source := snapshot(tmp_path / "many", {"A": caption_rows(20, "A")})), limit=5)
    label_sample(out, sample=10)
    run(source=source)
    assert "drawn from 25.0% of the run's pairs" in distill.describe(out)
    assert label_sample(out, sample=8)[0]["drawn_from"] == 1


def test_a_projection_an_import_and_a_preview(made, cli, teacher, source, tmp_path):
    distill.build(made, schema="k3", out=(three := tmp_path / "three"), progress=False)
    (found,) = label_sample(three, sample=99)
    assert found["labels"] == 36 and len(found["units"]) == 3 and "36 of the teacher's own" in distill.describe(three)
    assert distill.label(made)[0]["labels"] == 0  # three of five units give no rate for all
    with pytest.raises(UsageError, match="labels are kept with its run"):
        distill.label(shutil.copytree(three, tmp_path / "a/b/c/away"))

    distill.export(made, to=(records := tmp_path / "records.json"))
    distill.import_records(records, imported := tmp_path / "imported", progress=False)
    with pytest.raises(UsageError, match="--images"):
        sheet_of(imported, sample=60)
    assert label_sample(imported, sample=60, images=source)[0]["false_share"] == 0.1
    assert [each["labels"] for each in label_sample(imported, made, sample=7)] == [60, 7]

    cli("preview", source, "--endpoint", teacher.url, "--limit", 3, "--out", made)
    assert label_sample(made / "preview", sample=30)[0]["false_share"] == 0.1


def test_the_page_takes_labels_by_keyboard_and_outlives_a_reload(run, teacher, browser, out, tmp_path):
    markup = "</script><img src=x onerror='harmed = 1'>"
    teacher.script = lambda call: evidence_for(call, detail=f"{markup} {call.key[:6]}")
    run(source=snapshot(tmp_path / "kinds", all_kinds()))
    lines = read_lines(sheet := sheet_of(out, sample=20, name="my sheet #1"))
    browser.open(page := sheet.with_suffix(".html"))
    browser.press(*"Ann Stocks", "Enter")
    assert browser.each("#count") == ["0 of 20 labelled"]
    meanings = {}
    for line in lines[:19]:
        assert browser.each("#claim", "e.textContent") == [line["claim"]]
        assert browser.each("#picture", "e.clientWidth > 700") == [True] * bool(line["image"])
        meanings[line.get("kind") or bool(line["image"])] = browser.each("#meaning")[0]
        browser.press("t")
    assert len(set(meanings.values())) == 4
    browser.press("b", "b", "f")
    browser.open(page, width=390)
    assert (
        browser.each("#count") == ["19 of 20 labelled"] and browser.run("document.documentElement.scrollWidth") <= 390
    )
    browser.press("c")
    assert browser.each("#done") and not browser.errors() and browser.run("window.harmed") is None
    saved = browser.download("s", tmp_path / "my sheet #1-labels-ann-stocks.jsonl")
    labels = [True] * 17 + [False, True, None]
    assert read_lines(saved) == [x | {"label": y, "by": "Ann Stocks"} for x, y in zip(lines, labels, strict=True)]
    assert distill.label(out, labels=saved, progress=False)[0]["labels"] == 19
    at = next(n for n, line in enumerate(lines[::-1], 1) if line["image"])
    browser.press(*"b" * at)
    assert Path(lines[-at]["image"]).name in browser.each("#picture", "e.src")[0]
    wait_for(lambda: browser.each("#picture", "e.naturalWidth") == [64])


def test_stored_labels_still_count_and_a_released_folder_takes_some(tmp_path):
    assert distill.label(ROOT / "tests/data/run-v3")[0]["labels"] == 30
    old = shutil.copytree(ROOT / "tests/data/run-v2-full", tmp_path / "old")
    rows = shard_rows(old)
    assert label_sample(old, sample=9, images=old / "source")[0]["labels"] == 9
    assert "9 of the teacher's own" in distill.describe(old) and "9 of the" in (old / "README.md").read_text()
    assert distill.build(old, progress=False) and shard_rows(old) == rows
