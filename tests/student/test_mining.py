import shutil
from collections import defaultdict

import numpy as np
import pytest
import torch
from PIL import Image
from samples import picture, row, shard_rows, write_lines
from transformers import AutoModel, AutoProcessor

import distill
from distill.core.ids import digest_bytes
from distill.encoders.frozen import load_encoder
from distill.encoders.stored import Picture, StoredVectors
from distill.images.folder import ImageFolder
from distill.metrics.recall import unit
from distill.negatives.search import CandidateIndex, ceiling
from student.pairs import THINGS


@pytest.fixture
def photos(tmp_path, run):
    """Twenty photographs in two subsets. The first query has three positives, in both."""
    rows = [row(f"a {THINGS[n % 8]}, {n}", "", "", f"{n}.jpg", subset="ab"[n > 15]) for n in range(20)]
    rows += [rows[0] | {"pos_image_path": "1.jpg"}, rows[0] | {"pos_image_path": "2.jpg", "subset": "b"}]
    for number in range(20):
        (tmp_path / f"{number}.jpg").write_bytes(picture(number))
    run(source=write_lines(tmp_path / "pairs.jsonl", rows))


@pytest.mark.parametrize("family", ["clip", "siglip"])
def test_the_negatives_are_those_that_a_plain_search_finds(photos, out, tmp_path, encoder, family):
    before = shard_rows(out)
    report = distill.mine(out, encoder(family), negatives=3)
    assert shard_rows(out) == before
    summary, rows = distill.build(out), shard_rows(out)
    assert [each["neg_ids"] for each in shard_rows(out, "mixed-trailing")] == [each["neg_ids"] for each in rows]

    model, processor = AutoModel.from_pretrained(encoder(family)), AutoProcessor.from_pretrained(encoder(family))
    images, texts = (
        [Image.open(tmp_path / each["pos_image_path"]) for each in rows],
        [each["qry_text"] for each in rows],
    )
    with torch.no_grad():
        output = model(**processor(text=texts, images=images, padding="max_length", max_length=48, return_tensors="pt"))
    positives, short = defaultdict(set), set()
    for each in rows:
        positives[each["qry_id"]].add(each["pos_id"])
    for each, line in zip(rows, (output.text_embeds @ output.image_embeds.T).tolist(), strict=True):
        scores = {r["pos_id"]: s for r, s in zip(rows, line, strict=True) if r["dataset_name"] == each["dataset_name"]}
        weakest = min(score for key, score in scores.items() if key in positives[each["qry_id"]])
        under = [key for key, score in scores.items() if score < weakest - 0.05 * abs(weakest)]
        assert each["neg_ids"] == sorted(under, key=scores.get, reverse=True)[:3]
        short |= {(each["dataset_name"], each["qry_id"])} if len(under) < 3 else set()
    assert 0 < len(short) == report["too_few"] == summary["negatives"]["too_few"] < report["queries"] == 21
    assert report["cosines"]["positive"] > report["cosines"]["mined"]
    assert f"{len(short)} have fewer" in (out / "README.md").read_text() and distill.validate(out)["audit"]["passed"]


def test_no_vector_is_made_twice_and_a_text_encoder_reads_the_evidence(photos, out, encoder, call, caplog):
    caplog.set_level("INFO")
    assert [call("mine", out, "--encoder", encoder(), "--json")["new_vectors"] for _ in range(2)] == [40, 0]
    (file,) = out.glob("vectors/*/*.jsonl")
    file.write_bytes(file.read_bytes()[:-9])  # as a kill in mid-write leaves it
    assert distill.mine(out, encoder())["new_vectors"] == 1
    assert "40 new" in call("mine", out, "--encoder", encoder("bert")) and "evidence is encoded" in caplog.text


def test_a_later_build_names_no_candidate_that_it_drops_and_no_new_positive(photos, run, out, tmp_path, encoder):
    distill.mine(out, encoder(), negatives=15, margin=0)
    distill.build(out)
    rows = {each["pos_id"]: each for each in shard_rows(out)}
    query = max(rows.values(), key=lambda each: len(each["neg_ids"]))
    excluded, found_right = [
        rows[key] for key in query["neg_ids"] if rows[key]["pos_image_path"] not in ("1.jpg", "2.jpg")
    ][:2]
    with (tmp_path / "pairs.jsonl").open("a") as file:
        file.write(
            write_lines(
                tmp_path / "new", [row(query["qry_text"], "", "", found_right["pos_image_path"], subset="c")]
            ).read_text()
        )
    run(source=tmp_path / "pairs.jsonl")
    distill.build(out, edits=write_lines(tmp_path / "edits.jsonl", [{"pair": excluded["pair_id"], "exclude": True}]))
    (now,) = [each for each in shard_rows(out) if each["pair_id"] == query["pair_id"]]
    assert now["neg_ids"] == [key for key in query["neg_ids"] if key not in (excluded["pos_id"], found_right["pos_id"])]
    (file,) = out.glob("negatives/*")
    file.write_bytes(b"".join(file.read_bytes().splitlines(keepends=True)[1:]))
    with pytest.raises(distill.UsageError, match=r"has changed\. Run `distill mine` again"):
        distill.build(out)
    distill.mine(out, negatives=0)
    assert "negatives" not in distill.build(out) and "neg_ids" not in shard_rows(out)[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "./nowhere"}, "No model folder"),
        ({"negatives": -1}, "--negatives runs from 0"),
        ({"encoder": ""}, "Name an --encoder"),
        ({"margin": float("nan")}, "--margin from 0"),
        ({"images": "/"}, "If they moved, use --images"),
    ],
)
def test_a_wrong_argument_changes_nothing(built, encoder, tmp_path, options, message):
    folder = shutil.copytree(built, tmp_path / "run")
    with pytest.raises(distill.UsageError, match=message):
        distill.mine(folder, **{"encoder": encoder()} | options)
    assert "neg_ids" not in str(distill.build(folder, variants=["mixed-boundary"])) + str(
        shard_rows(folder, "mixed-boundary")
    )


def test_stored_vectors_are_the_encoders_and_belong_to_its_weights_and_reading(tmp_path, encoder):
    (tmp_path / "a.jpg").write_bytes(data := picture("a"))
    clip, contents = load_encoder(str(encoder())), ["a fox", Picture("a.jpg", digest_bytes(data)), "a tall ladder"]
    with StoredVectors(tmp_path, clip, ImageFolder(tmp_path)) as stored:
        assert stored.make(contents * 2) == 3
    with StoredVectors(tmp_path, load_encoder(str(shutil.copytree(encoder(), tmp_path / "copy")))) as stored:
        assert stored.make(contents) == 0
        expected = [
            *clip.texts(contents[:1]),
            *clip.images([Image.open(tmp_path / "a.jpg")]),
            *clip.texts(contents[2:]),
        ]
        assert np.allclose(stored.read(contents), expected, atol=1e-5)
    mean, first = (load_encoder(str(encoder("bert")), at_cls) for at_cls in (False, True))
    assert len({clip.id, mean.id, first.id}) == 3 and not np.allclose(mean.texts(["a fox"]), first.texts(["a fox"]))


def test_a_search_goes_deeper_for_a_query_whose_near_candidates_all_score_too_high():
    angles = np.linspace(0, 3, 600)
    candidates = unit(np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32))
    index, scores = CandidateIndex(600, lambda numbers: candidates[list(numbers)]), candidates[:, 0]
    ceilings = [ceiling([scores[100], 1], 0), ceiling([scores[598]], 0)]
    found = index.nearest_under(candidates[[0, 0]], ceilings, [{102}, set()], 3)
    assert [[number for number, _ in near] for near in found] == [[101, 103, 104], [599]]
    assert (ceiling([0.8], 0.05), ceiling([-0.2], 0.05)) == pytest.approx((0.76, -0.21))


def test_training_uses_the_negatives_only_on_request(call, mined, built, base, tmp_path):
    def trained(name, run, *flags):
        call("train", run, "--model", base(), "--out", tmp_path / name, "--max-steps", 1, *flags)
        return (tmp_path / name / "model.safetensors").read_bytes()

    assert trained("plain", built) == trained("unused", mined) != trained("used", mined, "--negatives", 2)
    call("train", mined, "--model", base(), "--out", tmp_path / "more", "--negatives", 3, status=2)
