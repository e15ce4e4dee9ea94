"""A student in other hands: sentence-transformers, mteb, Parquet files, and vLLM's API."""

import json
import re
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from samples import ROOT, contents, row, write_lines
from sentence_transformers import SentenceTransformer
from standins.student_server import serving
from transformers.models.auto.video_processing_auto import get_video_processor_config

import distill
from distill.runtime.tether import free_port
from distill.student import Embedder
from student.pairs import ROWS, inputs_of, rows_of


def close(a, b):
    return np.allclose(a, b, atol=1e-4)


def embedded(folder):
    return {each["id"]: each for each in pq.read_table(folder).to_pylist()}


def test_sentence_transformers_gives_the_embedders_vectors_for_every_kind_of_input(student, home, tmp_path):
    path = home / "0.jpg"
    ours = ["a fox", Image.open(path), {"image": path, "text": "a lamp"}, {"image": path}, "no-such-file.jpg"]
    expected = Embedder.from_pretrained(student()).encode(ours)
    model = SentenceTransformer(str(student()), trust_remote_code=True)
    theirs = [*ours[:2], {"image": str(path), "text": "a lamp"}, str(path), ours[4]]
    assert close(model.encode(theirs), expected) and model.get_embedding_dimension() == expected.shape[1]
    assert all(close(model.encode(each), vector) for each, vector in zip(theirs, expected, strict=True))
    assert close(model.encode("fox", prompt="a "), expected[0])
    model.save(str(tmp_path))
    assert close(SentenceTransformer(str(tmp_path), trust_remote_code=True).encode(theirs), expected)
    card = (student() / "README.md").read_text()
    assert "| `semantic-boundary` |" in card and "| 150 of 150 |" in card and str(home) not in card


def test_adapters_and_a_student_of_format_1_open_there_too(call, built, base, tmp_path):
    call("train", built, "--model", base(), "--out", tmp_path / "adapters", "--lora-rank", 2)
    assert "Adapters of rank 2" in (tmp_path / "adapters/README.md").read_text()
    Embedder.from_pretrained(old := ROOT / "tests/data/student-v1").save_pretrained(tmp_path / "upgraded")
    for folder, original in ((tmp_path / "adapters", tmp_path / "adapters"), (tmp_path / "upgraded", old)):
        vectors = SentenceTransformer(str(folder), trust_remote_code=True).encode(["a fox"])
        assert close(vectors, Embedder.from_pretrained(original).encode(["a fox"]))


def test_the_documented_mteb_task_sees_the_images_and_agrees_with_evaluate(call, student, home, tmp_path, monkeypatch):
    pytest.importorskip("mteb")
    photos = [{"image": f"{n}.jpg", "caption": each["qry"]} for n, each in enumerate(ROWS[:7])]
    for each in photos:
        shutil.copy(home / each["image"], tmp_path)
    source = write_lines(tmp_path / "captions.jsonl", photos)
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/how-to/mteb.md").read_text(), re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    exec(code.replace("outputs/student", str(student())).replace("photos/", ""), names := {})
    ours = call("evaluate", student(), source, "--columns", "qry=caption,pos_image_path=image", "--json")
    scores = names["scores"]
    assert scores["recall_at_1"] == pytest.approx(ours["recall_at_1"], abs=1e-4)
    embedder = Embedder.from_pretrained(student())
    cosines = (
        embedder.encode([each["caption"] for each in photos])
        @ embedder.encode([{"image": each["image"]} for each in photos]).T
    )
    assert scores["mrr_at_10"] == pytest.approx(
        np.mean(1 / (cosines >= cosines.diagonal()[:, None]).sum(axis=1)), abs=1e-4
    )


def test_embed_writes_each_input_once_under_the_shards_id_and_resumes(call, student, built, pairs, home, tmp_path):
    rows, to = rows_of(built), tmp_path / "vectors"
    first = int(call("embed", student(), pairs, "--to", to, "--limit", 4).split()[1])
    assert f"{23 - first} new, {first} stored, 0 unreadable" in call("embed", student(), pairs, "--to", to)
    before, found = contents(to), embedded(to)
    assert "0 new, 23 stored" in call("embed", student(), pairs, "--to", to) and contents(to) == before
    sides = [(each[f"{role}_id"], role, each[f"{role}_target"]) for role in ("qry", "pos") for each in rows]
    assert pq.read_table(to).num_rows == 23
    assert [(key, found[key]["side"], found[key]["evidence"]) for key, _, _ in sides] == sides
    assert close(
        [found[key]["vector"] for key, _, _ in sides], Embedder.from_pretrained(student()).encode(inputs_of(rows, home))
    )
    call("embed", student(), pairs, "--to", to, "--readouts", "SUM", status=2)
    call("embed", student("qwen2"), pairs, "--to", to, status=2)
    assert contents(to) == before


def test_embed_names_what_it_cannot_read_and_keeps_the_rest(call, student, home, tmp_path, caplog):
    shutil.copy(home / "0.jpg", tmp_path)
    (tmp_path / "broken.jpg").write_bytes(b"words")
    source = write_lines(
        tmp_path / "pairs.jsonl", [row(name, "", "", f"{name}.jpg") for name in ("0", "broken", "gone")]
    )
    assert "4 new, 0 stored, 2 unreadable" in call("embed", student(), source, "--to", tmp_path / "to")
    assert "broken.jpg" in caplog.text and "gone.jpg" in caplog.text


@pytest.mark.parametrize("family", ["qwen3", "smolvlm"])
def test_a_served_student_gives_the_vectors_of_transformers(call, student, pairs, tmp_path, family):
    folder = student(family)
    with serving(folder, pools=True) as pooling, serving(folder, pools=False) as generating:
        for name, limit in (("whole", ()), ("cut", ("--max-new-tokens", 9))):
            command = ["embed", folder, pairs, "--limit", 3, *limit, "--to"]
            call(*command, tmp_path / name)
            call(*command, tmp_path / f"served-{name}", "--endpoint", pooling, "--endpoint", generating)
            local, served = embedded(tmp_path / name), embedded(tmp_path / f"served-{name}")
            assert close(*([each[key].pop("vector") for key in sorted(each)] for each in (local, served)))
            assert local == served
        command = ["evaluate", folder, pairs, "--subsets", "notes", "--cache", tmp_path / "cache", "--json"]
        assert call(*command)["tasks"] == call(*command, "--endpoint", pooling, "--endpoint", generating)["tasks"]
        assert len(list((tmp_path / "cache").iterdir())) == 2


def test_the_wrong_servers_are_named(call, student, pairs, tmp_path, caplog):
    command = ["embed", student(), pairs, "--to", tmp_path, "--limit", 1, "--endpoint"]
    with serving(student(), pools=True, system="Be brief. ") as pooling, serving(student(), pools=False) as generating:
        for urls, status, message in [
            ([generating], 2, "--runner pooling"),
            ([pooling], 2, "No endpoint generates"),
            ([pooling, "--endpoint", generating], 2, "no flag that changes its prompts"),
            ([f"http://127.0.0.1:{free_port()}"], 3, "connection refused"),
        ]:
            call(*command, *urls, status=status)
            assert message in caplog.text
    assert not list(tmp_path.glob("*.parquet"))


@pytest.mark.parametrize("tokenizes", [True, False])
def test_a_server_with_another_seeds_folder_of_the_same_name_is_refused(
    call, built, base, pairs, tmp_path, caplog, tokenizes
):
    """A server on another machine says which weights it has. For one that cannot, its folder is looked at."""
    ours, other = (tmp_path / seed / "student" for seed in "01")
    distill.build(built, out=tmp_path / "built", variants=["none-trailing"], progress=False)
    for folder, start in ((other, base()), (ours, other)):
        call("train", tmp_path / "built", "--images", pairs.parent, "--model", start, "--out", folder, "--max-steps", 1)
    for folder, status in ((other, 2), (ours, 0)):
        with serving(folder, pools=True, root="/far/student" * tokenizes, tokenizes=tokenizes) as url:
            call("embed", ours, pairs, "--limit", 1, "--to", tmp_path / "to", "--endpoint", url, status=status)
        assert caplog.text.count("has loaded") == caplog.text.count("has loaded other weights") == 1
        assert bool(list(tmp_path.glob("to/*.parquet"))) == (folder == ours)


@pytest.mark.parametrize(("family", "kind"), [("qwen3", "Qwen3VLVideoProcessor"), ("qwen2", "Qwen2VLVideoProcessor")])
def test_a_qwen_student_holds_the_settings_that_the_stock_processor_needs(student, tmp_path, family, kind):
    """Opening it there takes torchvision, and so is a live test. Saving mends a student that lacks them."""
    old = shutil.copytree(student(family), tmp_path / "old")
    settings = json.loads((old / "processor_config.json").read_text())
    del settings["video_processor"]
    (old / "processor_config.json").write_text(json.dumps(settings))
    Embedder.from_pretrained(old).save_pretrained(tmp_path / "new")
    for folder in (student(family), tmp_path / "new"):
        assert get_video_processor_config(folder).items() >= {"video_processor_type": kind, "patch_size": 16}.items()


def test_embed_counts_the_vectors_that_fell_back_also_when_it_resumes(call, built, student, pairs, tmp_path):
    limit = len(rows_of(built)[0]["qry_target_ids"]) + 1  # room for a text's evidence, and not for an image's
    command = ["embed", student(), pairs, "--max-new-tokens", limit, "--to"]
    call(*command, tmp_path / "all", "--limit", 4)
    assert all("8 of 23 vectors fell back" in call(*command, tmp_path / "all") for _ in range(2))
    assert "0 of 23 vectors fell back" in call(*command, tmp_path / "first", "--readouts", "ENT")


def test_a_chat_is_refused(student):
    with pytest.raises(distill.UsageError, match="takes texts, images"):
        SentenceTransformer(str(student()), trust_remote_code=True).encode([{"role": "user", "content": "a fox"}])
