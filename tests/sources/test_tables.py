"""The user's own pairs, in every form in which people save them."""

import csv
import gzip
import io
import json
import unicodedata

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import picture, read_lines, row, shard_rows, write_lines

import distill
from distill import UsageError
from distill.core.text_files import read_text
from distill.images.folder import ImageFolder
from distill.sources.opening import open_source
from distill.sources.pairs import read_pairs

ROWS = [
    row("Café “noir”, 5 € ; très chaud", "", "", "photos/1.jpg"),
    row("007", "photos/2.jpg", "NA", ""),
    row('two\nlines, one "quote"', "", "null", ""),
]
NAMES = list(ROWS[0])


def read(path, subsets=None, split=None, **columns):
    return list(read_pairs(open_source(str(path), subsets, split, None, columns), None, 0))


def delimited(rows=ROWS, header=NAMES, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *(each.values() for each in rows)])
    return text.getvalue()


CSV = delimited()
LINES = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in ROWS)
FORMS = {
    "plain.csv": CSV.encode(),
    "mark.csv": CSV.encode("utf-8-sig"),
    "utf16.tsv": delimited(delimiter="\t").replace("\n", "\r\n").encode("utf-16"),
    "utf16-unmarked.txt": delimited(delimiter="\t").encode("utf-16-be"),
    "utf32.csv": CSV.encode("utf-32"),
    "windows.csv": delimited(delimiter=";").replace("\n", "\r\n").encode("cp1252"),
    "old-mac.csv": CSV.replace("\n", "\r").encode(),
    "tabs.csv": delimited(delimiter="\t").encode(),
    "all-quoted.CSV": delimited(quoting=csv.QUOTE_ALL).encode(),
    "separator-line.csv": ("sep=|\n" + delimited(delimiter="|")).encode(),
    "header.csv": delimited(header=[" QRY", "Qry Image Path ", "Pos-Text", "POS  image path"]).encode(),
    "title.csv": ('"My pairs, second try",,,\n\n# qry is the query\n' + CSV).encode(),
    "empty-rows.csv": CSV.replace("007", "\n,,,\n  \n007").encode() + b",,,\n\n",
    "padded.csv": CSV.replace("007,", " 007 , ").replace("_path\n", "_path,,\n").encode(),
    "short-row.csv": CSV.replace("NA,", "NA").encode(),
    "joined.csv": delimited(ROWS[:1]).encode("utf-8-sig") + delimited(ROWS[1:]).encode("utf-8-sig"),
    "joined-unlike.csv": delimited(ROWS[:1]).encode()
    + delimited(
        [dict(reversed(each.items())) for each in ROWS[1:]], map(str.upper, NAMES[::-1]), quoting=csv.QUOTE_ALL
    ).encode("utf-8-sig"),
    "header-of-two-lines.csv": delimited([{"": ""} | each for each in ROWS], ["notes\n(optional)", *NAMES]).encode(),
    "from-r.csv": CSV.replace("NA,", "NA,NA").encode(),
    "index.csv": delimited([{"": n} | each for n, each in enumerate(ROWS)], ["", *NAMES]).encode(),
    "backslashes.csv": CSV.replace("photos/", "photos\\").encode(),
    "zipped.csv.gz": gzip.compress(CSV.encode("cp1252")),
    "zipped.jsonl.gz": gzip.compress(LINES.encode()),
    "windows.jsonl": LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
    "sparse.jsonl": "".join(json.dumps({k: v for k, v in each.items() if v}) + "\n" for each in ROWS).encode(),
    "nan.ndjson": LINES.replace(': ""', ": NaN").encode(),
    "decomposed.jsonl": unicodedata.normalize("NFD", LINES).replace("5 €", "5\xa0€").encode(),
    "pasted.jsonl": f"```json\n# mine\n{LINES}```".encode(),
    "pasted.csv": f"```csv\n{CSV}```".encode(),
    "lines.json": LINES.encode(),
    "array.json": json.dumps(ROWS, indent=2).encode(),
    "array.jsonl": json.dumps(ROWS).encode("utf-8-sig"),
    "array-by-line.json": ("[\n" + ",\n".join(map(json.dumps, ROWS)) + "\n]").encode(),
    "indented.jsonl": "\n".join(json.dumps(each, indent=1) for each in ROWS).encode(),
    "wrapped.json": json.dumps({"dataset_name": "x", "data": ROWS}).encode(),
    "pandas-split.json": json.dumps({"columns": NAMES, "data": [list(each.values()) for each in ROWS]}).encode(),
    "pandas-index.json": json.dumps(dict(enumerate(ROWS))).encode(),
    "columns.json": json.dumps({name: [each[name] for each in ROWS] for name in NAMES}).encode(),
    "pandas.json": json.dumps({name: dict(enumerate(each[name] for each in ROWS)) for name in NAMES}).encode(),
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "photos").mkdir()
    for name in ("1.jpg", "2.jpg"):
        (tmp_path / "photos" / name).write_bytes(picture(name))
    return tmp_path


@pytest.fixture
def clean(folder):
    pq.write_table(pa.Table.from_pylist(ROWS), folder / "pairs.parquet")
    pairs = read(folder / "pairs.parquet")
    assert [list(pair.fields[1:5]) for pair in pairs] == [list(each.values()) for each in ROWS]
    (folder / "pairs.parquet").unlink()
    return pairs


@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_file_gives_the_pairs_of_a_clean_one(folder, clean, form):
    path = folder / f"pairs.{form.partition('.')[2]}"
    path.write_bytes(FORMS[form])
    assert read(path) == clean


CELLS = st.text('ab ,;"\t\n|é', min_size=1).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4), st.sampled_from(",;|"))
def test_whatever_a_csv_writer_wrote_is_read_back(tmp_path, cells, delimiter):
    (tmp_path / "t.csv").write_text(delimited([row(a, "", b) for a, b in cells], delimiter=delimiter))
    assert [(pair.fields.qry, pair.fields.pos_text) for pair in read(tmp_path / "t.csv")] == cells


def test_an_array_longer_than_one_read_is_read_whole(tmp_path):
    (tmp_path / "t.json").write_text(json.dumps([row(f"{n} " + "é" * 700, "", "b") for n in range(1000)], indent=1))
    assert [pair.fields.qry.split()[0] for pair in read(tmp_path / "t.json")] == list(map(str, range(1000)))


@pytest.mark.parametrize("plain_lines", [0, 20_000])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [(text, encoding) for text in ("dog’s", "5 €", "é", "“a” – b…", "Größe") for encoding in ("cp1252", "utf-8")]
    + [("黑色的狗", "utf-8"), ("a", "utf-8")],
)
def test_one_odd_character_anywhere_is_read_rightly(tmp_path, text, encoding, plain_lines):
    whole = "qry,pos_text\n" + "plain,text\n" * plain_lines + f"see {text},b\n"
    (tmp_path / "t.csv").write_bytes(whole.encode(encoding))
    assert read_text(tmp_path / "t.csv") == whole


def test_the_whole_file_decides_its_encoding_and_not_its_start(tmp_path):
    (tmp_path / "t.csv").write_bytes(b"qry,pos_text\n" + b"plain,text\n" * 9000 + "crème,brûlée\n".encode("cp1252"))
    assert read(tmp_path / "t.csv")[-1].fields.pos_text == "brûlée"


def test_a_tsv_written_without_quoting_keeps_its_quotes(tmp_path):
    texts = ['"Stop" says the sign', '"never closed', "plain", 'a nail of 3"']
    (tmp_path / "t.tsv").write_text("qry\tpos_text\n" + "".join(f"{text}\tb\n" for text in texts))
    assert [pair.fields.qry for pair in read(tmp_path / "t.tsv")] == texts


def test_own_columns_are_mapped_in_any_case_and_either_way_round(folder, clean):
    (folder / "pairs.csv").write_text("Title\n" + delimited(header=["Caption", "Source Photo", "answer", "photo"]))
    names = {"qry": "caption", "qry_image_path": "source photo", "answer": "pos_text", "pos_image_path": "PHOTO"}
    assert read(folder / "pairs.csv", **names) == clean


@pytest.mark.parametrize(
    ("name", "data", "columns", "message"),
    [
        ("t.csv", b"caption,photo\na,b\n", {}, r"neither qry nor qry_image_path .*\(caption, photo\).*--columns qry="),
        ("t.csv", b"caption,pos_text\na,b\n", {"qry": "captoin"}, "no column captoin. Did you mean caption"),
        ("t.csv", b"qry,pos_text\na,b\n", {"question": "q"}, "the fields are qry, "),
        ("t.csv", b"qry,pos_text,QRY\na,b,c\n", {}, "two columns named"),
        ("t.csv", b"qry,pos_text,pos_imgpath\na,b,c\n", {}, "but has pos_imgpath. Give --columns"),
        ("t.csv", "qry,pos_text\né,a\n".encode() + b"\xe9,b\n", {}, "mixes encodings.* Save"),
        ("t.csv", "qry,pos_text\ncafé,b\n".encode("mac_roman"), {}, "other than Windows-1252"),
        ("t.csv", "qry,pos_text\ndog’s,b\n".encode("mac_roman"), {}, "other than Windows-1252"),
        ("t.csv", "qry,pos_text\nкрасный чайник,b\n".encode("cp1251"), {}, "other than Windows-1252"),
        ("t.csv", "qry,pos_text\n검은 개,b\n".encode("cp949"), {}, "other than Windows-1252"),
        ("t.csv", "qry,pos_text\ncafé,b\n".encode("cp850"), {}, "other than Windows-1252"),
        *(
            ("t.csv", b"qry,pos_text,%b\na,b,c\n" % name, {}, "but has")
            for name in (b"query_image", b"tgt_img", b"Image")
        ),
        ("t.csv", b"query,qry_image_path,pos_text\na,,c\n", {}, "no column qry, but has query"),
        ("t.csv", b"qry,pos_image_path,pos_image\na,,c\n", {}, "has pos_image_path and pos_image. Choose"),
        pytest.param("t.json", b'[{"qry": ' + b"1" * 5000 + b"}]", {}, "line 1, is cut short or not JSON", id="digits"),
        pytest.param("caf\udce9.csv", b"qry,pos_text\na,b\n", {}, "is not UTF-8, or the locale is not", id="name"),
        ("t.csv", b"PK\3\4 a workbook", {}, "is a workbook"),
        ("t.xlsx", b"PK\3\4", {}, "save it as one of .*csv"),
        ("t.csv", b"qry,pos_text\n", {}, "holds no rows"),
        ("t.jsonl", b"", {}, "holds no rows"),
        ("t.csv.gz", gzip.compress(CSV.encode())[:-9], {}, r"t\.csv\.gz is cut short"),
        ("t.json", json.dumps(ROWS, indent=1).encode()[:-40], {}, r"t\.json, line \d+, is cut short"),
        ("t.json", json.dumps(ROWS).encode()[:-1], {}, r"t\.json, line 1, is cut short"),
        ("t.json", b'[{"qry": {"image": "a"}, "pos": {}}]', {}, "No row .* record 1: qry must be text"),
        ("t.parquet", b"PAR1 and no more", {}, r"t\.parquet is cut short"),
    ],
)
def test_an_ambiguous_file_gets_the_cause_the_place_and_the_mend(tmp_path, name, data, columns, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(UsageError, match=message):
        read(tmp_path / name, **columns)


def test_a_column_that_only_looks_like_ours_can_be_turned_down(tmp_path):
    (tmp_path / "t.csv").write_text("qry,pos_text,pos_imgpath,neg_image_path,image_id,qry_id,position\na,b,c,d,e,f,g\n")
    assert read(tmp_path / "t.csv", pos_image_path="")[0].fields.pos_image_path == ""


@pytest.mark.parametrize(
    ("name", "bad", "detail"),
    [
        ("t.csv", b"a, b,c", "line 3: more cells than the header"),
        ("t.csv", b'"left open,c', "line 3: a quote is left open"),
        ("t.jsonl", b'{"qry": "cut sh', "line 2: not JSON"),
        ("t.jsonl", b"[1]", "line 2: not a JSON object"),
        ("t.jsonl", b'{"qry": ["a"], "pos_text": "b"}', "line 2: qry must be text"),
    ],
)
def test_a_bad_row_costs_that_row_alone(run, tmp_path, out, name, bad, detail):
    form = b'"q%d",a\n' if name == "t.csv" else b'{"qry": "q%d", "pos_text": "a"}\n'
    header = b"qry,pos_text\n" if name == "t.csv" else b""
    (tmp_path / name).write_bytes(header + form % 0 + bad + b"\n" + form % 2 + form % 3)
    assert run(source=tmp_path / name)["pairs"] == {"read": 4, "written": 3, "dropped": 1, "pending": 0}
    assert [each["qry_text"] for each in shard_rows(out)] == ["q0", "q2", "q3"]
    (reject,) = read_lines(out / "rejects.jsonl")
    assert (reject["row"], reject["reason"]) == (1, "bad_row") and f"{name}, {detail}" in reject["detail"]


def test_parquet_text_that_is_not_utf8_costs_its_row(tmp_path):
    texts = pa.array([b"fine", b"\xff\xfe"]).view(pa.string())
    pq.write_table(pa.table({"qry": texts, "pos_text": [7, 8]}), tmp_path / "t.parquet")
    first, second = (pair.fields for pair in read(tmp_path / "t.parquet"))
    assert (first.qry, first.pos_text) == ("fine", "7") and "row 1: its text is not UTF-8" in second.fault


def test_rows_name_their_subsets(tmp_path):
    write_lines(tmp_path / "mine.jsonl", [row("a", "", "b", Subset=name) for name in ("Cats", "Dogs", None, "Cats")])
    assert [(pair.subset, pair.row) for pair in read(tmp_path)] == [
        ("Cats", 0),
        ("Dogs", 0),
        (tmp_path.name, 0),
        ("Cats", 1),
    ]
    assert [pair.subset for pair in read(tmp_path / "mine.jsonl", ["cats", "MINE"])] == ["Cats", "mine", "Cats"]


def with_embedded_images(count):
    features = datasets.Features({"photo": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "dog"])})
    photos = [{"bytes": picture(n), "path": "same.jpg"} for n in range(count)]
    return datasets.Dataset.from_dict({"photo": photos, "label": [n % 2 for n in range(count)]}, features)


@pytest.mark.parametrize("form", ["saved", "saved splits", "parquet", "hub layout"])
def test_embedded_images_are_the_inputs_that_their_files_would_be(run, teacher, tmp_path, out, form):
    count, root = 40, tmp_path / "pets"
    data = with_embedded_images(count)
    if form == "saved":
        data.save_to_disk(root, num_shards=3)  # these stay behind
        data.save_to_disk(root, num_shards=2)
    elif form == "saved splits":
        datasets.DatasetDict(test=data.select([0]), train=data).save_to_disk(root)
    elif form == "parquet":
        data.to_parquet(root := tmp_path / "pets.parquet", batch_size=20)
    else:
        data.to_parquet(root / "data/train-00000-of-00001.parquet")
        data.select([0]).to_parquet(root / "data/test-00000-of-00001.parquet")
    run(source=root, columns={"qry_image_path": "photo", "pos_text": "label"}, build={"embed_images": True})
    rows = shard_rows(out)
    assert [each["qry_image"]["bytes"] for each in rows] == list(map(picture, range(count)))
    assert [(each["dataset_name"], each["pos_text"]) for each in rows[:2]] == [("pets", "cat"), ("pets", "dog")]
    asked = len(teacher.calls)
    for n in range(count):
        (tmp_path / f"{n}.jpg").write_bytes(picture(n))
    run(source=write_lines(tmp_path / "files.jsonl", [row("", f"{n}.jpg", "cat") for n in range(count)]))
    assert len(teacher.calls) == asked == count + 2


def test_embedded_images_are_read_in_any_order(tmp_path):
    with_embedded_images(70).to_parquet(tmp_path / "t.parquet", batch_size=40)
    images = ImageFolder(tmp_path)
    order = [69, 3, 39, 40, 2, 33, 33, 0]
    assert [images.read(f"t.parquet#{n}/photo") for n in order] == list(map(picture, order))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a.csv b.csv", "several tables"),
        ("pairs.csv pairs-2024.csv", "several tables"),
        ("pairs.csv test.csv", "holds pairs.csv beside the split test"),
        ("copy/CIRR/train-00000-of-00001.csv", "holds no table"),
        ("train.csv test.csv backup/train.csv", ["train.csv"]),
        ("train.csv train.tsv labels.csv", ["train.csv"]),
        ("train/a.csv train/b.tsv", ["train/a.csv", "train/b.tsv"]),
        ("pairs.csv hub/mixed-boundary/train-00000-of-00001.csv", ["pairs.csv"]),
    ],
)
def test_a_folders_tables_are_not_guessed_at(tmp_path, names, expected):
    for name in names.split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("qry,pos_text\na,b\n")
    if isinstance(expected, str):
        with pytest.raises(UsageError, match=expected):
            read(tmp_path)
    else:
        assert distill.check(tmp_path)["tables"] == [str(tmp_path / name) for name in expected]


def test_a_run_inside_its_source_resumes_and_a_subfolders_table_finds_its_images(run, teacher, tmp_path):
    (tmp_path / "d/train").mkdir(parents=True)
    (tmp_path / "d/train/1.jpg").write_bytes(picture(1))
    (tmp_path / "d/train/metadata.csv").write_text("qry,pos_image_path\na,1.jpg\n")
    for _ in range(2):
        assert run(source=tmp_path / "d", out=tmp_path / "d/run")["pairs"]["written"] == 1
    assert len(teacher.calls) == 2


def test_what_may_be_a_damaged_csv_is_not_passed_in_silence(tmp_path, caplog):
    (tmp_path / "cut.csv").write_text("qry,pos_text,pos_image_path\na,b,\nc,a cat on the m")
    assert "may be cut short" in read(tmp_path / "cut.csv")[1].fields.fault
    (tmp_path / "t.csv").write_text('qry,pos_text\nq1,"a dog\nq2,a cat\nq3,a screen of 15"\nq4\n')
    assert len(read(tmp_path / "t.csv")) == 2
    assert "lines 2 to 4, look like rows" in caplog.text and "line 5, has fewer cells" in caplog.text


def test_a_feather_file_with_pandas_floats_and_a_padded_image_column_is_read(tmp_path):
    table = pa.table({"qry": [1984.0, 2.5], "pos_image ": [picture(0), picture(1)]})
    with pa.ipc.new_file(tmp_path / "t.arrow", table.schema) as file:
        file.write(table)
    assert [pair.fields.qry for pair in read(tmp_path / "t.arrow")] == ["1984", "2.5"]
    assert distill.check(tmp_path / "t.arrow")["pairs"]["usable"] == 2


def test_source_text_is_never_a_template_or_a_control_token(run, teacher, tmp_path, out, tokenizer):
    tokens = ["<think>", "<|image_pad|>", "<ENT>", "<image>"]
    text = "{{ x }} {% if %} " + " ".join(tokens) + " nul\0 half \ud83d end"
    run(source=write_lines(tmp_path / "t.jsonl", [row(text, "", "b")]), build={"tokenizer": tokenizer})
    (sent,) = (call.text for call in teacher.calls if "{{ x }} {% if %}" in call.text)
    assert sent.endswith("nul half \ufffd end") and not any(token in sent for token in tokens)
    assert shard_rows(out)[0]["qry_text"] == text.replace("\0", "").replace("\ud83d", "\ufffd")
    assert distill.validate(out)["audit"]["passed"]
    distill.export(out, tmp_path / "x.json")
    turn = json.loads((tmp_path / "x.json").read_bytes())[0]["qry"]["conversations"][0]["value"]
    assert [turn.count(token) for token in tokens] == [0, 0, 1, 1]  # the instruction's own, and the image's place


def test_a_text_past_the_limit_drops_its_pair(run, tmp_path, out):
    (tmp_path / "t.csv").write_text(f"qry,pos_text\n{'a ' * 50_000},b\n{'a ' * 200_000},b\n")
    assert run(source=tmp_path / "t.csv")["reasons"] == {"text_too_long": 1}
    assert len(shard_rows(out)) == 1
