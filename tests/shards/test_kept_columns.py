import json
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import ClassLabel, Dataset, load_from_disk
from samples import records, shard_rows, target, text_rows, write_lines
from standins.server import completion

import distill
from distill import UsageError
from distill.shards.variant_folder import COLUMNS
from distill.store.kept_columns import OUR_NAMES

OWN = {
    "sku": pa.array(["007", None, "=1+1"]),
    "sort_order": pa.array([3, 1, 2], pa.int8()),
    "price": pa.array([Decimal("1.50"), None, Decimal("20.00")]),
    "sold": pa.array([date(2020, 1, 2)] * 3),
    "tags": pa.array([["a"], [], None]),
    "blob": pa.array([b"\xff", b"", None]),
    "shelf": pa.array(["top", "low", "top"]).dictionary_encode(),
}


def test_parquet_columns_reach_every_variant_and_export_with_their_types(run, teacher, out, tmp_path, caplog):
    teacher.script = lambda call: completion("no" if "question 1" in json.dumps(call.body) else target())
    pq.write_table(pa.table(pa.Table.from_pylist(text_rows(3)).to_pydict() | OWN), source := tmp_path / "pairs.parquet")
    summary = run(source=source, keep_columns=list(OWN))
    assert summary["pairs"]["dropped"] == 1 and "not used" not in caplog.text
    source.unlink()
    distill.build(out, seeds=[1])
    distill.export(out, tmp_path / "hub", format="parquet")
    expected = pa.table(OWN | {"shelf": OWN["shelf"].dictionary_decode()}).take([0, 2])
    tables = [load_from_disk(folder).data.table for folder in out.glob("**/shards/*")]
    tables += [pq.read_table(folder) for folder in (tmp_path / "hub").glob("*-*")]
    assert len(tables) == 10 and all(table.select(list(OWN)).equals(expected) for table in tables)
    distill.export(out, tmp_path / "train.json")
    first = json.loads((tmp_path / "train.json").read_text())[0]
    assert [first[name] for name in OWN] == ["007", 3, "1.50", "2020-01-02", ["a"], "/w==", "top"]
    assert distill.validate(out)["audit"]["passed"]


def test_a_class_label_keeps_its_names_even_where_it_is_the_candidate_too(run, out, tmp_path):
    pairs = Dataset.from_dict({"qry": ["it barks", "it purrs"], "label": [1, 0]})
    pairs.cast_column("label", ClassLabel(names=["cat", "dog"])).to_parquet(tmp_path / "pets.parquet")
    run(source=tmp_path / "pets.parquet", columns={"pos_text": "label"}, keep_columns=["label"])
    rows = load_from_disk(out / "shards/mixed-boundary")
    assert (list(rows["pos_text"]), list(rows["label"])) == (["dog", "cat"], [1, 0])
    assert rows.features["label"].names == ["cat", "dog"]


def test_each_pair_of_a_record_gets_its_values_in_any_subset_and_sample(run, teacher, out, tmp_path):
    lines = [{"qry": f"q {n}", "pos_text": [f"a {n}", f"b {n}"], "subset": "xy"[n % 2], "N": n} for n in range(6)]
    del lines[3]["N"]
    run(source=write_lines(tmp_path / "pairs.jsonl", lines), limit=9)
    paid = len(records(out))
    run(source=tmp_path / "pairs.jsonl", limit=9, keep_columns=["n"])
    found = [(each["n"], int(each["qry_text"][2:])) for each in shard_rows(out)]
    assert len(found) == 9 and all(kept == (None if n == 3 else n) for kept, n in found) and len(records(out)) == paid


def test_a_cell_of_a_csv_stays_the_text_that_it_is(cli, teacher, out, tmp_path):
    (tmp_path / "pairs.csv").write_text("Shop export\nqry;pos_text;Product ID\nred;a kettle;007\n\nblue;a cup;1e3\n")
    cli("run", "pairs.csv", "--out", out, "--endpoint", teacher.url, "--keep-columns", "product_id")
    assert [each["product_id"] for each in shard_rows(out)] == ["007", "1e3"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Pos_ID", "have a column Pos_ID of their own"),
        ("neg_ids", "of their own"),
        ("lable", "no column lable to keep. Did you mean label"),
        ("label", "label cannot be kept: its values have no one type"),
    ],
)
def test_a_column_that_cannot_be_kept_is_refused_before_anything_is_asked(run, out, tmp_path, name, message):
    rows = [each | {"label": label, "pos_id": 1} for each, label in zip(text_rows(2), (1, "b"), strict=True)]
    with pytest.raises(UsageError, match=message):
        run(source=write_lines(tmp_path / "pairs.jsonl", rows), keep_columns=[name])
    assert not records(out)


def test_a_type_that_datasets_cannot_load_is_refused(run, tmp_path):
    sizes = pa.array([[("width", 1)]], pa.map_(pa.string(), pa.int8()))
    pq.write_table(pa.table({"qry": ["a"], "pos_text": ["b"], "sizes": sizes}), tmp_path / "pairs.parquet")
    with pytest.raises(UsageError, match="cannot load its type"):
        run(source=tmp_path / "pairs.parquet", keep_columns=["sizes"])


def test_every_column_of_ours_is_reserved():
    assert {*COLUMNS, "qry", "pos"} == OUR_NAMES


@pytest.mark.parametrize(
    ("column", "exported"),
    [
        (pa.array(["a", None], pa.string_view()), "a"),
        (pa.array([["a"], None], pa.list_(pa.string_view())), ["a"]),
        (pa.array([1_000_000_001, None], pa.time64("ns")), "00:00:01.000000001"),
        (pa.array([{"at": 7}, None], pa.struct({"at": pa.time64("ns")})), {"at": "00:00:00.000000007"}),
        (pa.array([1_000_000_001, None], pa.timestamp("ns")), "1970-01-01 00:00:01.000000001"),
        (pa.array([1_000_000_001, None], pa.duration("ns")), "0 days 00:00:01.000000001"),
        (pa.array([bytes(16), None], pa.uuid()), None),
        (pa.array([{}, {}]), None),
    ],
)
def test_a_rare_type_is_carried_whole_or_refused_before_anything_is_asked(
    run, teacher, out, tmp_path, column, exported
):
    table = pa.Table.from_pylist(text_rows(2)).append_column("own", column)
    with pa.ipc.new_file(source := tmp_path / "pairs.arrow", table.schema) as writer:
        writer.write(table)
    if exported is None:
        with pytest.raises(UsageError, match="own cannot be kept"):
            run(source=source, keep_columns=["own"])
        assert not teacher.calls
        return
    run(source=source, keep_columns=["own"])
    distill.export(out, tmp_path / "hub", format="parquet")
    for found in (
        load_from_disk(out / "shards/mixed-boundary").data.table,
        pq.read_table(tmp_path / "hub/mixed-boundary"),
    ):
        assert found["own"].combine_chunks().equals(column.cast(found["own"].type))
    distill.export(out, tmp_path / "train.json")
    assert [each["own"] for each in json.loads((tmp_path / "train.json").read_text())] == [exported, None]


def test_an_empty_object_in_json_is_refused(run, teacher, tmp_path):
    with pytest.raises(UsageError, match="own cannot be kept"):
        run(
            source=write_lines(tmp_path / "p.jsonl", [each | {"own": {}} for each in text_rows(2)]),
            keep_columns=["own"],
        )
    assert not teacher.calls
