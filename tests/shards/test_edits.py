"""`build --edits`."""

import re

import pytest
from samples import contents, read_lines, shard_rows, write_lines
from standins.server import evidence_for

import distill
from distill import UsageError
from distill.targets.variants import VARIANTS

NEW = "a chipped blue rim"


@pytest.fixture
def edits(tmp_path):
    return lambda *lines: write_lines(tmp_path / "edits.jsonl", lines)


def test_an_edit_reaches_every_variant_and_changes_no_id_or_order(run, out, edits, tokenizer):
    run(build={"tokenizer": tokenizer})
    before = {variant: shard_rows(out, variant) for variant in VARIANTS}
    rows = before["semantic-boundary"]
    path = edits({"input": rows[1]["pos_id"], "units": {"detail": NEW}}, {"pair": rows[5]["pair_id"], "exclude": True})
    summary = distill.build(out, edits=path)
    assert summary["edits"] == {"inputs": 1, "units": 1, "excluded_pairs": 1} and summary["reasons"] == {"excluded": 1}
    assert summary["pairs"] == {"read": 6, "written": 5, "dropped": 1, "pending": 0}
    for variant, old in before.items():
        new = shard_rows(out, variant)
        assert new[:1] + new[2:] == old[:1] + old[2:5]
        assert NEW in re.sub("<[A-Z]{3}>", "", new[1]["pos_target"])
        assert all(new[1][name] == old[1][name] for name in ("pair_id", "qry_id", "pos_id", "pos_order", "qry_target"))
    assert distill.validate(out)["audit"]["passed"]
    assert "1 unit" in (out / "README.md").read_text()
    path.unlink()
    assert run()["edits"] == summary["edits"]
    assert not distill.build(out, edits="none").get("edits") and shard_rows(out) == rows


def test_an_edit_answers_for_its_unit_under_min_support(run, verify, teacher, out, edits):
    teacher.script = lambda call: evidence_for(call, detail="a unicorn") if "caption 2 " in call.text else None
    run()
    query = shard_rows(out)[2]["qry_id"]
    verify()
    assert distill.build(out, min_support=0.5)["pairs"]["written"] == 5
    assert distill.build(out, edits=edits({"input": query, "units": {"Entity": NEW}}))["pairs"]["written"] == 5
    assert distill.build(out, edits=edits({"input": query, "units": {"Detail": NEW}}))["pairs"]["written"] == 6
    assert not read_lines(out / "rejects.jsonl")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ({"input": "feed", "units": {"Detail": NEW}}, "has no input with the id 'feed'"),
        ({"pair": "feed", "exclude": True}, "has no pair with the id 'feed'"),
        ({"pair": "feed", "exclude": "no"}, "expected"),
        ({"units": {"Colour": NEW}}, "no unit 'Colour'"),
        ({"units": {"Detail": None}}, "must be a text"),
        ({"units": {"Summary": ""}}, "refused as empty"),
        ({"units": {"Detail": "a rim <SUM> and more"}}, "refused as"),
        ({"units": {"Detail": "I cannot help with that."}}, "refused as refusal"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_built(run, out, edits, line, said):
    run(limit=2)
    rows, before = shard_rows(out), contents(out / "shards")
    line = {"input": rows[1]["qry_id"]} | line if "units" in line else line
    with pytest.raises(UsageError, match=f"line 2: .*{said}"):
        distill.build(out, edits=edits({"pair": rows[0]["pair_id"], "exclude": True}, line))
    assert contents(out / "shards") == before and distill.build(out)["pairs"]["written"] == 2
