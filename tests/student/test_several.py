"""A student trains on, embeds and is evaluated with inputs of several images, and with a corpus."""

import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from datasets import load_from_disk
from PIL import Image
from samples import picture, pictures, row, write_lines

from distill.student import Collator, Embedder
from distill.student.data.images import fitted
from distill.student.record import read_record

FRAMES = [f"clip/{n}.jpg" for n in range(3)]


@pytest.fixture
def source(tmp_path):
    rows = [row("fox", "", "<image><image>", paths) for paths in (["a.jpg", "b.jpg"], ["b.jpg", "a.jpg"])]
    rows += [row("lamp", "", "", "clip"), row("tram", "", "", "a.jpg")]
    return write_lines(pictures(tmp_path / "data", "a.jpg", "b.jpg", *FRAMES) / "pairs.jsonl", rows)


@pytest.mark.parametrize(("family", "embed_images"), [("qwen3", True), ("smolvlm", False)])
def test_a_batch_holds_every_image_and_trains(run, base, call, source, out, tmp_path, caplog, family, embed_images):
    run(build={"tokenizer": str(base()), "embed_images": embed_images})
    shards = out / "shards/semantic-boundary"
    collator, rows = Collator(shards, base(family)), list(load_from_disk(str(shards)))
    marks = (collator(rows)["input_ids"] == collator.processor.image_token_id).sum(dim=1).tolist()
    assert marks == [0, 0, 0, 0, *(count * marks[-1] for count in (2, 2, 3, 1))] and marks[-1]
    call("train", out, "--model", base(family), "--out", tmp_path / "student", "--max-steps", 2)
    report = call("evaluate", tmp_path / "student", source, "--max-new-tokens", 4, "--json")
    assert report["trained_on"] == {"queries": 3, "candidates": 4} and "not the one that the teacher" not in caplog.text


@pytest.mark.parametrize(("kind", "pixels", "side"), [("page", 2**22, 1536), ("image", 2**20, 1024)])
def test_a_student_gets_the_pixels_that_its_teacher_had(run, base, call, out, tmp_path, kind, pixels, side):
    pictures(tmp_path, "a.jpg", "b.jpg", size=(1536, 1536))
    table = write_lines(tmp_path / "t.jsonl", [row(name, "", "", f"{name}.jpg", pos_kind=kind) for name in "ab"])
    run(source=table, build={"tokenizer": str(base()), "embed_images": True})
    shards = shutil.copytree(out / "shards/semantic-boundary", tmp_path / "away")
    collator = Collator(shards, base())
    collator.processor.image_processor.size = {"shortest_edge": 32 * 32, "longest_edge": 2**24}  # Qwen3-VL's own
    assert collator([load_from_disk(str(shards))[0]])["image_grid_thw"].tolist() == [[1, side // 16, side // 16]]
    with pytest.raises(ValueError, match="max_pixels"):
        Collator(shards, base(), max_pixels=0)([load_from_disk(str(shards))[0]])
    command = ["train", shards, "--model", base(), "--max-steps", 0, "--batch-size", 2, "--out"]
    call(*command, usual := tmp_path / "usual"), call(*command, own := tmp_path / "own", "--max-pixels", 2**16)
    assert [read_record(each).settings.max_pixels for each in (usual, own)] == [pixels, 2**16]


@pytest.mark.parametrize(("most", "side"), [(2**18, 256), (2**20, 512), (2**22, 512), (2**24, 1024)])
def test_room_for_a_page_gives_a_clip_no_more_than_its_teacher_had(most, side):
    assert {each.size for each in fitted([Image.new("RGB", (1100, 1100))] * 16, most, "a clip")} == {(side, side)}


def test_embed_gives_the_runs_ids_and_the_embedders_vectors_which_depend_on_the_order(run, student, call, source, out):
    run()
    call("embed", student(), source, "--to", to := out.with_name("vectors"))
    found = {each["id"]: each for each in pq.read_table(to).to_pylist()}
    rows = [found[each["pos_id"]] for each in load_from_disk(str(out / "shards/semantic-boundary"))]
    assert [each["image_paths"] for each in rows] == [["a.jpg", "b.jpg"], ["b.jpg", "a.jpg"], FRAMES, ["a.jpg"]]
    inputs = [{"image": list(map(picture, each["image_paths"]))} for each in rows]
    vectors = Embedder.from_pretrained(student()).encode(inputs)
    assert np.allclose(vectors, [each["vector"] for each in rows], atol=1e-4)
    assert not np.allclose(vectors[0], vectors[1], atol=1e-4)


def test_evaluate_and_embed_take_the_whole_corpus(student, call, tmp_path):
    corpus = write_lines(
        tmp_path / "c.jsonl", [{"id": at, "text": text} for at, text in enumerate(["fox", "lamp", "tram"])]
    )
    table = write_lines(tmp_path / "q.jsonl", [{"qry": "fox", "pos_id": 0}, {"qry": "lamp", "pos_id": [0]}])
    report = call("evaluate", student(), table, "--corpus", corpus, "--cache", tmp_path / "cache", "--json")
    assert (report["queries"], report["candidates"], report["recall_at_1"]) == (2, 3, 0.5)
    assert "5 new, 0 stored, 0 unreadable" in call(
        "embed", student(), table, "--corpus", corpus, "--to", tmp_path / "v"
    )
