"""Data as people have it: lists of positives, caption files, WebDataset, chat rows, splits and kinds of query."""

import gzip
import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import picture, shard_rows, write_lines

import distill
from distill import UsageError
from distill.core.text_files import MAX_LINE_CHARACTERS
from distill.images.folder import ImageFolder
from distill.sources.inputs import sides_of
from distill.sources.opening import open_source
from distill.sources.pairs import read_pairs

CAPTIONED = [("", "a.jpg", "a cat", ""), ("", "a.jpg", "a grey cat", ""), ("", "b.jpg", "a dog", "")]


@pytest.fixture
def folder(tmp_path):
    for name in ("a.jpg", "b.jpg"):
        (tmp_path / name).write_bytes(picture(name))
    return tmp_path


def read(path, split=None, **columns):
    """Each pair as its four fields, or as its fault."""
    source = open_source(str(path), None, split, None, columns)
    pairs = [(sides_of(pair), pair.fields.fault) for pair in read_pairs(source, None, 0)]
    assert len(pairs) == sum(source.sizes.values())
    return [fault or (qry.text, qry.image_path or "", pos.text, pos.image_path or "") for (qry, pos), fault in pairs]


def table(path, records):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
        return path
    return write_lines(path, records)


def tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            about = tarfile.TarInfo(name)
            about.size = len(data)
            archive.addfile(about, io.BytesIO(data))
    return path


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet"])
def test_a_list_gives_a_pair_for_each_item(folder, name):
    records = [{"image": "a.jpg", "captions": ["a cat", "a grey cat"]}, {"image": "b.jpg", "captions": ["a dog"]}]
    path = table(folder / name, records)
    assert read(path, qry_image_path="image", pos_text="captions") == CAPTIONED
    assert read(path, qry="captions", pos_image_path="image") == [(c, "", "", i) for _, i, c, _ in CAPTIONED]
    path = table(folder / name, [{"qry": "pets", "pos_text": ["x", "y"], "pos_image_path": ["a.jpg", "b.jpg"]}])
    assert read(path) == [("pets", "", "x", "a.jpg"), ("pets", "", "y", "b.jpg")]
    path = table(folder / name, [{"qry_image_path": ["a.jpg", "b.jpg"], "pos_text": "a pet"}])
    assert read(path) == [("", "a.jpg", "a pet", ""), ("", "b.jpg", "a pet", "")]


def test_a_list_that_is_unclear_or_empty_is_a_dropped_pair(folder):
    records = [
        {"qry": "q", "pos_text": "p"},
        {"qry_image_path": ["a.jpg", "b.jpg"], "pos_text": ["x", "y"]},
        {"qry": "q", "pos_text": ["x", "y", "z"], "pos_image_path": ["a.jpg", "b.jpg"]},
        {"qry": "q", "pos_text": []},
    ]
    assert distill.check(table(folder / "t.jsonl", records))["reasons"] == {"bad_row": 2, "empty_side": 1}


def test_a_list_written_into_a_csv_cell_is_warned_of(folder, caplog):
    (folder / "t.csv").write_text("qry,pos_text\nq,\"['x', 'y']\"\n")
    assert len(read(folder / "t.csv")) == 1 and "look like lists" in caplog.text


def test_a_list_of_embedded_images_gives_each(folder):
    images = [{"bytes": picture(n), "path": None} for n in range(2)]
    pairs = read(table(folder / "t.parquet", [{"qry": "q", "pos_image": images}]))
    assert [ImageFolder(folder).read(pair[3]) for pair in pairs] == [picture(0), picture(1)]


def test_cocos_captions_are_read_in_either_direction(folder, caplog):
    images = [{"id": n, "file_name": name} for n, name in enumerate(["a.jpg", "b.jpg", "c.jpg"])]
    notes = [{"image_id": n, "caption": text} for n, text in [(0, "a cat"), (0, "a grey cat"), (1, "a dog"), (9, "x")]]
    (folder / "t.json").write_text(json.dumps({"info": {}, "images": images, "annotations": notes}, indent=1))
    assert read(folder / "t.json") == [*CAPTIONED, "t.json, record 4: no image has the id '9'"]
    assert "1 images have no caption" in caplog.text
    assert read(folder / "t.json", qry="caption", pos_image_path="file_name")[0] == ("a cat", "", "", "a.jpg")
    (folder / "t.json").write_text(json.dumps({"images": images, "annotations": [{"image_id": 0, "bbox": []}]}))
    with pytest.raises(UsageError, match=r"give captions_\*\.json"):
        read(folder / "t.json")


def test_karpathys_file_gives_its_training_images_unless_a_split_is_named(folder):
    def image(name, split, *captions):
        return {"filepath": "", "filename": name, "split": split, "sentences": [{"raw": text} for text in captions]}

    images = [
        image("a.jpg", "train", "a cat", "a grey cat"),
        image("b.jpg", "restval", "a dog"),
        image("b.jpg", "test", "z"),
    ]
    (folder / "t.json").write_text(json.dumps({"dataset": "coco", "images": images}))
    assert read(folder / "t.json") == read(folder / "t.json", "train") == CAPTIONED
    assert read(folder / "t.json", "test") == [("", "b.jpg", "z", "")]


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet"])
def test_split_picks_rows_by_their_column(folder, caplog, name):
    splits = [None, "train", "Test", "test"]
    path = table(folder / name, [{"qry": f"q{n}", "pos_text": "p", "Split": each} for n, each in enumerate(splits)])
    assert [pair[0] for pair in read(path, "test")] == ["q2", "q3"] and not caplog.text
    assert len(read(path)) == 4 and "choose one with --split" in caplog.text
    with pytest.raises(UsageError, match=r"has the split 'val'. The splits are .*train, Test"):
        read(path, "val")


def test_a_run_of_another_split_of_the_same_size_gives_its_own_pairs(run, folder, out):
    path = table(folder / "t.jsonl", [{"qry": split, "pos_text": "p", "split": split} for split in ("train", "test")])
    for split in ("train", "test"):
        run(source=path, split=split)
        assert [each["qry_text"] for each in shard_rows(out)] == [split]


def test_webdataset_tars_run_in_place_and_export_their_images(run, tmp_path, out, caplog):
    (source := tmp_path / "shards").mkdir()
    long = "d" * 120 + "/0"
    tar(
        source / "00000.tar",
        {f"{long}.jpg": picture(0), f"{long}.txt": b"a cat\n", f"{long}.json": b"{}", "._0.jpg": b""},
    )
    tar(
        source / "00001.tar",
        {
            "1.depth.png": picture(9),
            "1.json": b'{"caption": "a dog"}',
            "1.PNG": picture(1, format="PNG"),
            "2.jpg": picture(2),
        },
    )
    (source / "00000_stats.json").write_text("{}")
    assert run(source=source)["pairs"] == {"read": 3, "written": 2, "dropped": 1, "pending": 0}
    rows = shard_rows(out)
    assert [each["pos_text"] for each in rows] == ["a cat", "a dog"] and "not used: json" in caplog.text
    assert ImageFolder(source).read(rows[0]["qry_image_path"]) == picture(0)
    assert rows[1]["qry_image_path"].endswith("/1.PNG")
    assert distill.export(out, tmp_path / "data/train.json") == len(list(tmp_path.glob("data/embedded/*/*"))) == 2


def test_a_tar_that_is_cut_or_compressed_is_refused_and_one_beside_a_table_is_not_read(folder):
    data = tar(folder / "images.tar", {"0.jpg": picture(0), "0.txt": b"a cat"}).read_bytes()
    table(folder / "pairs.jsonl", [{"qry": "q", "pos_text": "p"}])
    assert read(folder) == [("q", "", "p", "")]
    broken = [data[:700], data[:2048], data[: data.index(b"0.txt")], data + data, data + bytes(1 << 20)]
    for name, content, message in [
        *(("t.tar", b, "cut short") for b in broken),
        ("t.tar.gz", gzip.compress(data), "gunzip"),
    ]:
        (folder / name).write_bytes(content)
        with pytest.raises(UsageError, match=message):
            read(folder / name)


def said(*contents, keys=("role", "content"), roles=("user", "assistant")):
    return [dict(zip(keys, (roles[n % 2], content), strict=True)) for n, content in enumerate(contents)]


TURNS = ("What is it?", "A cat.", "Its colour?", "Grey.")
PICTURE_PARTS = {
    "openai": {"type": "image_url", "image_url": {"url": "a.jpg"}},
    "qwen": {"type": "image", "image": "file://a.jpg"},
}
CHATS = {
    "sharegpt": {
        "image": "a.jpg",
        "conversations": said("What is it?\n<image>", *TURNS[1:], keys=("from", "value"), roles=("human", "gpt")),
    },
    "marked": {
        "images": ["a.jpg"],
        "messages": [{"role": "system", "content": "Be kind."}, *said("<image>What is it?", *TURNS[1:])],
    },
    "unmarked": {"images": ["a.jpg"], "messages": said(*TURNS)},
    "hub": {"images": ["a.jpg"], "messages": said([{"type": "image"}, {"type": "text", "text": TURNS[0]}], *TURNS[1:])},
    **{
        name: {"messages": said([part, {"type": "text", "text": TURNS[0]}], *TURNS[1:])}
        for name, part in PICTURE_PARTS.items()
    },
}


@pytest.mark.parametrize(("form", "name"), [*((form, "t.jsonl") for form in CHATS), ("marked", "t.parquet")])
def test_each_exchange_of_a_chat_is_a_pair(folder, form, name):
    expected = [("What is it?", "a.jpg", "A cat.", ""), ("Its colour?", "a.jpg", "Grey.", "")]
    assert read(table(folder / name, [CHATS[form]])) == expected


def test_a_chat_that_gives_no_clear_pair_is_a_bad_row(folder):
    records = [
        {"messages": said("Hello", "Hi")},
        {"messages": said("<image><image>Which?", "The first."), "images": ["a.jpg"]},
        {"messages": said("Which?", "The first."), "images": ["a.jpg", "b.jpg"]},
        {"messages": said("Anyone?")},
        {"messages": said("<image>What is it?", "A cat."), "img": "a.jpg"},
    ]
    assert distill.check(table(folder / "t.jsonl", records))["reasons"] == {"bad_row": 4}
    assert read(folder / "t.jsonl", qry_image_path="img")[-1] == ("What is it?", "a.jpg", "A cat.", "")


def test_a_query_gets_the_kind_that_its_row_or_the_flag_names(run, teacher, folder, out):
    (path := folder / "t.csv").write_text(
        "qry,qry_image_path,pos_text,qry_kind\nat night,a.jpg,p,Change\nat night,a.jpg,p,image text\nby day,a.jpg,p,\n"
        "no picture,,p,change\nx,a.jpg,p,edit\n"
    )
    assert distill.check(path)["inputs"]["kinds"] == {"image_text": 2, "text": 2, "change": 1}
    assert distill.check(path, qry_kind="change")["inputs"]["kinds"] == {"image_text": 1, "text": 2, "change": 2}
    assert run(source=path, qry_kind="change")["reasons"] == {"bad_row": 1}
    assert sorted(call.text[-6:] for call in teacher.calls if "wanted result" in call.opening) == [" night", "by day"]
    named, usual = shard_rows(out)[:2]
    assert named["qry_id"] != usual["qry_id"] and named["qry_target"] != usual["qry_target"]
    assert run(source=path)["requests"] == len(teacher.calls) == 5
    run(source=path, qry_kind="image_text")
    assert shard_rows(out)[:2] == [named, usual] and len(teacher.calls) == 6


def test_check_and_run_name_the_columns_that_they_do_not_use(run, cli, folder, caplog):
    (folder / "t.csv").write_text("sku,qry,pos_text,price\n1,q,p,2\n")
    assert distill.check(folder / "t.csv")["unused_columns"] == ["sku", "price"]
    assert "These columns are not used: sku, price." in cli("check", folder / "t.csv").stderr
    caplog.clear()
    run(source=folder / "t.csv")
    assert caplog.text.count("not used: sku, price.") == 1


@pytest.mark.parametrize(
    ("name", "head", "line"), [("t.csv", "qry,pos_text\n", "{},p\n"), ("t.jsonl", "", '{{"qry":"{}","pos":"p"}}\n')]
)
def test_a_line_past_the_limit_costs_its_row(tmp_path, name, head, line):
    (tmp_path / name).write_text(head + line.format("x" * (MAX_LINE_CHARACTERS + 9)) + line.format("q"))
    fault, pair = read(tmp_path / name)
    assert "longer than the limit of 10,000,000 characters" in fault and pair == ("q", "", "p", "")


def test_a_json_record_without_end_is_refused_at_the_limit(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"qry": "' + "x" * (2 * MAX_LINE_CHARACTERS))
    with pytest.raises(UsageError, match="over the limit of 10,000,000 characters"):
        read(tmp_path / "t.jsonl")
