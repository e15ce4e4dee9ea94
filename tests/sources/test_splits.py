"""Which split is read for training, and which for an evaluation."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import picture, write_lines

from distill import UsageError
from distill.sources.opening import open_source
from distill.sources.pairs import read_pairs


def read(path, purpose, split=None):
    """The name of the split, and the texts, which here are the rows' splits."""
    source = open_source(str(path), None, split, None, purpose=purpose)
    texts = [pair.fields.pos_text for pair in read_pairs(source, None, 0)]
    assert sum(source.sizes.values()) == len(texts)
    return source.split_name, " ".join(texts)


def with_column(path, splits):
    rows = [{"qry": "q", "pos_text": each, "Split": each} for each in splits.split()]
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".csv":
        path.write_text("qry,pos_text,Split\n" + "".join(",".join(each.values()) + "\n" for each in rows))
    else:
        write_lines(path, rows)
    return path


@pytest.mark.parametrize("name", ["t.jsonl", "t.csv", "t.parquet"])
@pytest.mark.parametrize(
    ("splits", "training", "evaluation"),
    [
        ("test train val train", "train train", "test"),
        ("dev Training", "Training", "dev"),
        ("restval train2017 test_a test_b val", "restval train2017", "test_a test_b"),
        ("train extra", "train", "train"),
        ("test test", "test test", "test test"),
        ("north south", "north south", "north south"),
    ],
)
def test_a_column_gives_its_training_rows_or_its_held_out_ones(tmp_path, name, splits, training, evaluation):
    path = with_column(tmp_path / name, splits)
    for purpose, expected in (("training", training), ("evaluation", evaluation), ("any", splits)):
        assert read(path, purpose)[1] == expected and read(path, purpose, "ALL")[1] == splits
    assert read(path, "evaluation")[0] == ",".join(dict.fromkeys(evaluation.split()))


def test_a_named_split_wins_and_held_out_rows_alone_are_not_trained_on_unasked(tmp_path, caplog):
    assert read(with_column(tmp_path / "t.jsonl", "train test"), "training", "test") == ("test", "test")
    assert read(with_column(tmp_path / "t.jsonl", "all some"), "training", "all") == ("all", "all")
    with pytest.raises(UsageError, match="has no training rows"):
        read(with_column(tmp_path / "t.jsonl", "val test"), "training")
    read(with_column(tmp_path / "t.jsonl", "test"), "training")
    assert "is read for training" in caplog.text


def test_an_evaluation_prefers_the_files_of_test_and_then_of_validation(tmp_path, caplog):
    for name in ("train", "validation", "test"):
        write_lines(tmp_path / f"{name}.jsonl", [{"qry": "q", "pos_text": name}])
    assert (
        read(tmp_path, "training")
        == read(tmp_path, "any")
        == read(tmp_path, "evaluation", "train")
        == ("train", "train")
    )
    assert read(tmp_path, "evaluation", "all")[1] == "test train validation"
    for name in ("test", "validation", "train"):
        assert "read for evaluation" not in caplog.text
        assert read(tmp_path, "evaluation") == read(tmp_path / f"{name}.jsonl", "evaluation") == (name, name)
        if name != "train":
            (tmp_path / f"{name}.jsonl").unlink()
    assert "read for evaluation" in caplog.text
    write_lines(tmp_path / "held-out.jsonl", [{"qry": "q", "pos_text": "p"}])
    with pytest.raises(UsageError, match=r"held-out\.jsonl beside the split train"):
        read(tmp_path, "evaluation")


def test_karpathys_file_gives_its_test_images_to_an_evaluation(tmp_path):
    splits = "train val restval test"
    (tmp_path / "a.jpg").write_bytes(picture(0))
    images = [{"filename": "a.jpg", "split": each, "sentences": [{"raw": each}]} for each in splits.split()]
    (path := tmp_path / "dataset.json").write_text(json.dumps({"images": images}))
    assert read(path, "evaluation") == ("test", "test") and read(path, "any", "all")[1] == splits
    assert read(path, "training")[1] == read(path, "any")[1] == "train restval"
