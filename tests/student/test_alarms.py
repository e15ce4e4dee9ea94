"""Training says when it is not working, and is silent when it is."""

import shutil

import pytest
from samples import picture, row, write_lines

import distill
from distill.student.data.collator import Collator
from distill.student.data.feed import Feed
from distill.student.data.shards import Shards, find_variant
from distill.student.model import load_base
from distill.student.settings import TrainSettings
from distill.student.training.plan import plan_training
from distill.training.batches import batch_order
from student.pairs import THINGS, evidence


@pytest.fixture
def texts(run, teacher, base, out, tmp_path):
    """A run of these pairs of texts."""

    def make(pairs):
        teacher.script = evidence
        run(source=write_lines(tmp_path / "t.jsonl", [row(query, "", positive) for query, positive in pairs]))
        distill.build(out, tokenizer=str(base()), variants=["none-trailing"], progress=False)
        return out

    return make


@pytest.mark.parametrize(("rate", "warns"), [(1e-9, True), (3e-3, False)])
def test_a_contrastive_loss_that_stays_at_chance_is_told(call, texts, base, tmp_path, caplog, rate, warns):
    run = texts([(f"Find a {thing}.", f"It is by the {THINGS[n - 1]}.") for n, thing in enumerate(THINGS)])
    flags = ["--max-steps", 60, "--accumulation", 1, "--learning-rate", rate, "--temperature", 0.2]
    call("train", run, "--model", base(), "--out", tmp_path / "student", *flags)
    assert ("has not left chance" in caplog.text) == ("guessing gives 1.39" in caplog.text) == warns
    assert "--mask-equal" not in caplog.text


@pytest.mark.parametrize("side", [1, -1])
def test_pools_that_hold_an_input_twice_are_told_unless_it_is_masked(call, texts, base, tmp_path, caplog, side):
    run = texts([(f"Find a {thing}.", f"It is number {n % 4}.")[::side] for n, thing in enumerate(THINGS)])
    command = ["train", run, "--model", base(), "--max-steps", 1, "--out"]
    call(*command, tmp_path / "masked", "--mask-equal")
    assert "--mask-equal" not in caplog.text
    call(*command, tmp_path / "plain")
    assert "same query or candidate twice" in caplog.text and "Add --mask-equal" in caplog.text


def test_an_image_that_the_teacher_did_not_see_is_told(call, built, base, home, tmp_path, caplog):
    images = shutil.copytree(
        home, tmp_path / "images", ignore=lambda _, names: [name for name in names if not name.endswith(".jpg")]
    )
    distill.build(built, out=tmp_path / "embedded", variants=["semantic-boundary"], embed_images=True, progress=False)
    distill.export(built, format="authors", to=tmp_path / "authors.json")
    call("import", tmp_path / "authors.json", "--out", tmp_path / "imported", "--tokenizer", base())
    flags = ["--model", base(), "--images", images, "--out"]
    for shards in (built, tmp_path / "embedded", tmp_path / "imported"):
        call("train", shards, *flags, tmp_path / f"of-{shards.name}")
    assert "teacher saw" not in caplog.text
    (images / "3.jpg").write_bytes(picture("another"))
    call("train", built, *flags, tmp_path / "changed")
    assert caplog.text.count("(3.jpg) is not the one that the teacher saw") == 1


def test_a_mined_negative_is_masked_for_a_query_whose_positive_it_is_in_another_pair(texts, base):
    """Each query has two candidates, and its pool holds one of them. The other comes as its neighbour's negative."""
    shards = Shards(
        find_variant(texts([(query, query + end) for query in ("a fox", "a tram") for end in ".!"]), None), None
    )
    candidates = list(shards.rows["pos_id"])
    shards.rows = shards.rows.add_column("neg_ids", [[candidates[n]] for n in (3, 2, 1, 0)])
    plan = plan_training(shards, str(base()), TrainSettings(batch_size=2, negatives=1, epochs=6), None, 1)
    collator = Collator(shards.folder, base())
    model, mixed = load_base(plan, collator.processor.tokenizer, "float32")[0], 0
    for batch in Feed(shards, collator, plan, 0):
        batch["pool"].loss(model, 0, 1, False)
        choices = round((2 * batch["pool"].chance).exp().item() / 2)  # a candidate chooses between two queries
        assert choices in (3, 4)
        mixed += choices == 3
    pools = zip(range(12), batch_order(shards.subsets, 2, 0), strict=False)
    assert 0 < mixed == sum(first // 2 != second // 2 for _, (first, second) in pools)
