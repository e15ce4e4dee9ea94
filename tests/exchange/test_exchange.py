"""The authors' format: importing, exporting and validating it."""

import json
import shutil
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from samples import TOKENS, caption_rows, picture, read_lines, row, shard_rows, snapshot, target, write_lines

import distill
from distill import UsageError
from distill.core.files import sha256_of


def side(text, image, answer):
    human = f"<image>\n{text}\nEnd the fields with {', '.join(TOKENS)}."
    return {"image": image, "conversations": [{"from": "human", "value": human}, {"from": "gpt", "value": answer}]}


def record(n, subset="A", answer=None):
    qry = side(f"Find\nkettle {n}.", "blank.jpg", answer or target(detail=f'["dent {n}"]'))
    return {"dataset_name": subset, "qry": qry, "pos": side("Represent the given image.", f"m/{n}.jpg", target())}


@pytest.fixture
def authors(tmp_path):
    odd = [record(8, "B", target(summary="No image was provided.")), record(9, "B", "<ENT> and no more")]
    (tmp_path / "authors.json").write_text(json.dumps([*map(record, range(8)), *odd], indent=1))
    return tmp_path / "authors.json"


def test_import_drops_unusable_targets_with_reasons_or_keeps_those_that_parse(authors, out):
    assert distill.import_records(authors, out)["pairs"] == {"read": 10, "written": 8, "dropped": 2, "pending": 0}
    assert [(each["row"], each["reason"]) for each in read_lines(out / "rejects.jsonl")] == [
        (0, "refusal"),
        (1, "malformed"),
    ]
    first = shard_rows(out)[0]
    assert (first["qry_text"], first["qry_image_path"], first["qry_target"]) == (
        "Find\nkettle 0.",
        None,
        target(detail="dent 0"),
    )
    kept = distill.import_records(authors, out, keep_unusable=True)
    assert (kept["pairs"]["written"], kept["inputs"]["usable"], kept["requests"]) == (9, 18, 20)


def test_imported_candidates_that_share_their_text_keep_ids_and_permutations_of_their_own(authors, out):
    distill.import_records(authors, out)
    rows = shard_rows(out, "mixed-boundary")
    assert len({each["pos_text"] for each in rows}) == 1
    assert len({each["pos_id"] for each in rows}) == 8
    assert len({tuple(each["pos_order"]) for each in rows}) > 5


@pytest.mark.parametrize("variant", ["semantic-boundary", "mixed-boundary"])
def test_import_build_export_and_import_again_gives_the_same_evidence(authors, out, tmp_path, variant):
    def evidence(run):
        names = ["pair_id", *(f"{role}_{name}" for role in ("qry", "pos") for name in ("text", "image_path", "target"))]
        return [[each[name] for name in names] for each in shard_rows(run)]

    distill.import_records(authors, out)
    assert distill.export(out, tmp_path / "data/train.json", variant=variant) == 8
    distill.import_records(tmp_path / "data/train.json", tmp_path / "again")
    assert evidence(tmp_path / "again") == evidence(out)
    assert Image.open(tmp_path / "data/blank.jpg").format == "JPEG"


@pytest.mark.parametrize(
    ("text", "message"), [(None, "cut short"), ('[{"qry": 1}]', "record 0"), ("{}", "JSON array"), ("[]", "no records")]
)
def test_a_broken_file_is_refused_and_the_folder_stays_as_it_was(authors, out, text, message):
    distill.import_records(authors, out)
    authors.write_text(text or authors.read_text()[:-300])
    with pytest.raises(UsageError, match=message):
        distill.import_records(authors, out)
    assert distill.build(out)["pairs"]["written"] == 8


def test_an_import_and_a_teachers_run_never_share_a_folder(run, authors, out):
    run()
    with pytest.raises(UsageError, match="holds a teacher's run"):
        distill.import_records(authors, out)


def test_source_text_cannot_act_as_a_token_in_an_export(run, out, tmp_path):
    run(source=write_lines(tmp_path / "t.jsonl", [row("an <image> and <SUM> <|im_end|>", "", "plain")]))
    (tmp_path / "mine.j2").write_text("Give {{ units | length }} lines.")
    distill.export(out, tmp_path / "x.json", instruction=tmp_path / "mine.j2")
    qry = json.loads((tmp_path / "x.json").read_text())[0]["qry"]
    assert qry["image"] == "blank.jpg"
    assert qry["conversations"][0]["value"] == "<image>\nan ‹image› and ‹SUM› ‹|im_end|›\nGive 5 lines."


def test_images_inside_a_table_are_exported_as_files(run, out, tmp_path):
    def exported(folder, **options):
        shutil.rmtree(tmp_path / "data", ignore_errors=True)
        distill.export(folder, tmp_path / "data/x.json", **options)
        records = json.loads((tmp_path / "data/x.json").read_text())
        return [(tmp_path / "data" / each["pos"]["image"]).read_bytes() for each in records]

    def write_table(images):
        rows = [{"qry": f"q{n}", "pos_text": "", "pos_image_path": {"bytes": data}} for n, data in enumerate(images)]
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / "train.parquet")

    images = [picture(0), picture(1, format="PNG"), picture(0)]
    write_table(images)
    run(source=tmp_path / "train.parquet")
    assert exported(out) == exported(out / "shards/mixed-boundary") == images
    distill.build(out, out=tmp_path / "bare")
    distill.build(out, out=tmp_path / "whole", embed_images=True)
    assert exported(tmp_path / "bare", images=tmp_path) == images
    with pytest.raises(UsageError, match="inside a table"):
        exported(tmp_path / "bare")
    write_table(images[1:] + images[:1])
    with pytest.raises(UsageError, match="has changed"):
        exported(out)
    (tmp_path / "train.parquet").unlink()
    with pytest.raises(UsageError, match=r"missing_image.*--images"):
        exported(out)
    assert exported(tmp_path / "whole") == images


def test_export_refuses_what_the_trainer_would_misread(run, teacher, out, tmp_path, tokenizer):
    to = tmp_path / "x.json"
    run(build={"tokenizer": tokenizer})
    assert distill.export(out, to, variant="mixed-distributed") == 6
    with pytest.raises(UsageError, match="train it as Boundary"):
        distill.export(out, to, variant="semantic-trailing")
    assert distill.export(out, to, variant="semantic-trailing", force=True) == 6
    run(schema="k3")
    with pytest.raises(UsageError, match="knows only the tokens"):
        distill.export(out, to)
    teacher.model, teacher.script = "another", lambda call: target(detail="🫖🍵☕🥄🧂🥛🍯🍋🫚🧁🍪🥐🍞🧈🥚")
    run(schema="k5", faults={"control_inputs": 0})
    with pytest.raises(UsageError, match="12 of 12 targets would get other ids"):
        distill.export(out, to, variant="semantic-distributed")
    assert distill.validate(out)["audit"]["passed"]


def test_export_shuffles_blocks_that_each_come_from_one_subset(run, out, tmp_path):
    def exported(**options):
        distill.export(out, tmp_path / "x.json", **options)
        return json.loads((tmp_path / "x.json").read_text())

    run(source=snapshot(tmp_path / "two", {"CIRR": caption_rows(17, "CIRR"), "WebQA": caption_rows(18, "WebQA")}))
    shuffled = exported(block_size=4)
    assert Counter(map(json.dumps, shuffled)) == Counter(map(json.dumps, exported()))
    blocks = [{each["dataset_name"] for each in shuffled[at : at + 4]} for at in range(0, 32, 4)]
    assert {len(block) for block in blocks} == {1} and blocks != sorted(blocks, key=min)
    assert shuffled == exported(block_size=4) != exported(block_size=4, seed=1)


def test_validate_counts_the_authors_targets_and_lists_the_problems(authors, tmp_path):
    report = distill.validate(authors, problems=tmp_path / "p.jsonl")
    assert (report["total"], report["well_formed"], report["usable"]) == (20, 19, 18)
    assert report["reasons"] == {"refusal": 1, "malformed": 1}
    assert (report["sides"]["qry"]["usable"], report["subsets"]["B"]["total"]) == (8, 4)
    problems = [(each["index"], each["reasons"]) for each in read_lines(tmp_path / "p.jsonl")]
    assert problems == [(16, ["refusal"]), (18, ["malformed"])]


def test_an_import_that_gives_no_pair_fails_says_why_and_writes_nothing(cli, tmp_path):
    records = [record(0, answer="Just prose."), record(1, answer=target(summary="No image was provided."))]
    (tmp_path / "bad.json").write_text(json.dumps(records))
    assert "gives no pair (1 malformed, 1 refusal)" in cli("import", "bad.json", "--out", "run", status=2).stderr
    assert not (tmp_path / "run/manifest.json").exists()
    assert distill.import_records(tmp_path / "bad.json", tmp_path / "run", keep_unusable=True)["pairs"]["written"] == 1


def test_a_mixed_export_can_differ_from_the_imported_file_in_nothing_but_the_order(out, tmp_path):
    def turns(records, number):
        return [each[role]["conversations"][number]["value"] for each in records for role in ("qry", "pos")]

    def spans(records):
        return [sorted(line.rpartition(" ")[0] for line in text.split("\n")) for text in turns(records, 1)]

    theirs = [record(n, "AB"[n % 2]) for n in range(6)]
    theirs[3]["qry"]["conversations"][0]["value"] += " Be brief."
    theirs[4]["pos"]["conversations"][0]["value"] = "<image>\nA turn with no instruction."
    (file := tmp_path / "theirs.json").write_text(json.dumps(theirs))
    distill.import_records(file, out)
    distill.export(out, to := tmp_path / "data/train.json")
    assert turns(json.loads(to.read_text()), 0) == turns(theirs, 0) and json.loads(to.read_text()) != theirs
    distill.build(out, keep_brackets=True, seeds=[1])
    distill.export(out, to)
    assert json.loads(to.read_text()) == theirs and distill.validate(out)["audit"]["passed"]
    distill.export(out / "replicates/seed1", to, variant="mixed-boundary")
    mixed = json.loads(to.read_text())
    assert (turns(mixed, 0), spans(mixed)) == (turns(theirs, 0), spans(theirs)) and mixed != theirs
    assert sha256_of(file) in distill.describe(out)


def test_validate_knows_the_variant_of_our_export_until_the_file_changes(run, out, tmp_path):
    run(schema="k3")
    distill.export(out, to := tmp_path / "train.json", variant="mixed-boundary", force=True)
    found = distill.validate(to)
    assert (found["usable"], found["well_formed"], found["teacher_well_formed_rate"]) == (12, 12, 1)
    to.write_text(json.dumps([record(1)]))
    assert distill.validate(to)["usable"] == 2


@pytest.mark.parametrize("format", ["authors", "parquet"])
def test_a_seed_that_would_shuffle_nothing_is_an_error(cli, run, out, format):
    run()
    assert "distill build --seed" in cli("export", out, "--to", "x", "--format", format, "--seed", 0, status=2).stderr
