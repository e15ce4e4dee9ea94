"""The paper's other arms, and builds that project a schema or match another run."""

import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import (
    LABELS,
    TOKENS,
    UNITS,
    caption_rows,
    contents,
    read_lines,
    shard_rows,
    snapshot,
    target,
    text_rows,
    write_lines,
)
from standins.server import completion, error, evidence_for
from transformers import AutoTokenizer

import distill
from distill import UsageError
from distill.evidence.text import CONTROL_TOKEN
from distill.shards.variant_folder import read_card
from distill.store.journal import encode, scan
from distill.targets.thought import ThoughtCleaner
from distill.targets.variants import ALL_VARIANTS, OTHER_ARMS, VARIANTS

THINKING = f"A kettle [STOP] stands there.\n\nA draft:\n{target(entity='a pot')}\n\nIt is red, so <SUM> says that."
THOUGHT = "A kettle stands there.\n\nA draft:\n\nIt is red, so says that."
SPANS = "\n".join(f"[{label}] {text}" for label, text in zip(LABELS, UNITS, strict=True))
EXPECTED = {
    "cot-trailing": f"{THOUGHT} <SUM>",
    "cot-semantic-boundary": f"{THOUGHT}\n{target()}",
    "semantic-trailing5": f"{SPANS} <ENT><ATT><REL><DET><SUM>",
    "none-trailing5": "<ENT><ATT><REL><DET><SUM>",
    "none-trailing": "<SUM>",
}
clean = ThoughtCleaner(LABELS, TOKENS, ["[STOP]"]).clean


@pytest.fixture
def arms(run, teacher, out, tokenizer):
    """All eleven variants, from a teacher that thinks about every input but the first query."""
    teacher.script = lambda call: completion(target(), reasoning=None if "caption 0" in call.text else THINKING)
    return run(build={"tokenizer": tokenizer, "variants": ALL_VARIANTS}, faults={"control_inputs": 0})


def test_each_arm_meets_its_definition_and_is_matched_with_the_six(arms, out, tokenizer):
    student = AutoTokenizer.from_pretrained(tokenizer)
    student.add_tokens(list(TOKENS))
    for variant in ALL_VARIANTS:
        rows, card = shard_rows(out, variant), read_card(out / "shards" / variant)
        assert [each["pair_id"] for each in rows] == [each["pair_id"] for each in shard_rows(out)]
        text, ids, positions = (rows[1][f"qry_{name}"] for name in ("target", "target_ids", "readout_positions"))
        assert card.read_tokens == (TOKENS[-1:] if variant.endswith("trailing") else TOKENS)
        assert card.read_tokens == tuple(student.convert_ids_to_tokens([ids[at] for at in positions]))
        assert card.written_tokens == tuple(token for token in TOKENS if token in text)
        if variant in OTHER_ARMS:
            assert (text, ids) == (EXPECTED[variant], student.encode(text, add_special_tokens=False))
            assert rows[1]["qry_order"] == ([0, 1, 2, 3, 4] if "semantic" in variant else [])
        report = distill.validate(out / "shards" / variant)
        assert (report["well_formed"], report["usable"]) == (12, 12)
    audit = distill.validate(out)["audit"]
    assert audit["passed"] and sorted(audit["variants"]) == sorted(ALL_VARIANTS)
    six = {variant: contents(out / "shards" / variant) for variant in VARIANTS}
    distill.build(out, variants=None)
    assert {path.name: contents(path) for path in (out / "shards").iterdir()} == six


def test_an_input_without_thinking_has_an_empty_chain_of_thought_and_is_counted(arms, out):
    assert arms["chains_of_thought"] == {"inputs": 12, "empty": 1}
    assert shard_rows(out, "cot-trailing")[0]["qry_target"] == "<SUM>"
    assert shard_rows(out, "cot-semantic-boundary")[0]["qry_target"] == target()


def test_the_chain_of_thought_is_that_of_the_attempt_that_counts(run, teacher, out):
    teacher.script = lambda call: f"<think>Try {call.rung}.</think>{evidence_for(call) if call.rung else 'no'}"
    run(build={"variants": ["cot-trailing"]})
    assert {each["pos_target"] for each in shard_rows(out, "cot-trailing")} == {"Try 1. <SUM>"}


def test_a_run_without_thinking_refuses_the_cot_arms_and_keeps_its_shards(run, out):
    run()
    before = contents(out)
    with pytest.raises(UsageError, match=r"teacher's thinking, and .* has none"):
        distill.build(out, variants=["semantic-boundary", "cot-trailing"])
    assert contents(out) == before


@pytest.mark.parametrize(
    ("thinking", "thought"),
    [
        ("<think>It is a kettle.</think>", "It is a kettle."),
        ("Good.\n1. **Entity**: a pot\n- Summary: A pot\nEntities: a hob\n### Detail\nDone.", "Good.\nDone."),
        ("So: [Entity] a pot <ENT> [Detail] [] <DET> Or not.", "So: Or not."),
        ("Perhaps this: [Summary] A pot on a hob", "Perhaps this:"),
        ("It is red. A red pot. <SUM>\nindoors <ATT>\n<REL> on a stove", "It is red."),
        ('```json\n{\n  "entity": "a pot",\n  "summary": "A pot"\n}\n```\nNo.', "No."),
        ("Try <answer>a pot\non a hob</answer> or better.", "Try or better."),
        ("For [Entity] I see a pot, in some detail: 2 < 3.", "For Entity I see a pot, in some detail: 2 < 3."),
        ("a<|image_pad|>b\x00c\ufffd <E<ENT>NT> d", "a b c <E NT> d"),
    ],
)
def test_tokens_and_drafts_go_and_the_prose_stays(thinking, thought):
    assert clean(thinking) == thought


PIECES = [*TOKENS, "[Entity]", "[Summary] ", "[STOP]", "<think>", "<|", "|>", "ENT", "Entity", *"<>[]:. \n\r\x00a"]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_no_token_or_label_is_ever_left_in_a_chain_of_thought(thinking):
    thought = clean(thinking)
    assert not any(mark in thought for mark in (*TOKENS, "[STOP]", "[Entity]", "[Summary]", "\r", "\x00"))
    assert not CONTROL_TOKEN.search(thought) and thought == thought.strip()


@pytest.mark.parametrize(
    ("control", "variant", "old", "new"),
    [
        ("same_spans", "cot-trailing", "kettle", "nettle"),
        ("same_spans", "semantic-trailing5", "kettle", "nettle"),
        ("token_order", "cot-trailing", "A draft:", "[Entity] a pot <ENT>"),
        ("token_order", "semantic-trailing5", "<ENT><ATT>", "<ENT> <ATT>"),
        ("token_order", "none-trailing", "<SUM>", "kettle <SUM>"),
        ("token_order", "none-trailing5", "<ENT>", ""),
    ],
)
def test_the_audit_finds_a_broken_arm(arms, out, control, variant, old, new):
    (file,) = (out / "shards" / variant).glob("*.arrow")
    table = pa.ipc.open_stream(file.read_bytes()).read_all()
    rows = [each | {"pos_target": each["pos_target"].replace(old, new)} for each in table.to_pylist()]
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write(pa.Table.from_pylist(rows, table.schema))
    assert distill.validate(out)["audit"]["failures"][control] == 6


@pytest.mark.parametrize("variant", OTHER_ARMS)
def test_generations_are_checked_by_their_arm(tmp_path, variant):
    right = EXPECTED[variant]
    lines = [{"text": right}, {"text": right, "finish_reason": "length"}, {"text": "A kettle."}]
    report = distill.validate(write_lines(tmp_path / "g.jsonl", lines), variant=variant)
    assert (report["well_formed"], report["usable"], report["reasons"]) == (2, 1, {"cut_off": 1, "malformed": 1})


def test_only_arms_that_read_all_five_tokens_are_exported_for_the_authors_trainer(arms, out, tmp_path):
    for variant, text in EXPECTED.items():
        if variant.endswith("trailing"):
            with pytest.raises(UsageError, match="hold only <SUM>"):
                distill.export(out, tmp_path / "x.json", variant=variant)
        else:
            distill.export(out, tmp_path / "x.json", variant=variant)
            assert json.loads((tmp_path / "x.json").read_text())[1]["qry"]["conversations"][1]["value"] == text


def test_a_smaller_schema_is_projected_by_label_with_no_teacher(run, teacher, out, tokenizer, tmp_path):
    run(schema="k7", build={"tokenizer": tokenizer})
    calls, whole = len(teacher.calls), shard_rows(out)
    for schema, kept in (("k1", [6]), ("k3", [0, 2, 6]), ("k5", [0, 1, 2, 3, 6])):
        distill.build(out, schema=schema, out=tmp_path / schema)
        for small, large in zip(shard_rows(tmp_path / schema), whole, strict=True):
            lines = large["qry_target"].split("\n")
            assert (small["pair_id"], small["qry_target"]) == (large["pair_id"], "\n".join(lines[at] for at in kept))
        assert read_card(tmp_path / schema / "shards/mixed-boundary").token_ids == tuple(
            read_card(out / "shards/mixed-boundary").token_ids[: len(kept)]
        )
        assert distill.validate(tmp_path / schema)["audit"]["passed"]
    assert len(teacher.calls) == calls


def test_evidence_that_holds_a_token_of_the_projected_schema_is_dropped(run, teacher, out, tmp_path):
    teacher.script = lambda call: target(summary="A key marked <Esc>") if "caption 0" in call.text else None
    assert run()["pairs"]["written"] == 6
    (tmp_path / "mine.toml").write_text('[[units]]\nlabel = "Summary"\ntoken = "<Esc>"\ndescription = "the gist"')
    assert distill.build(out, schema=tmp_path / "mine.toml", out=tmp_path / "mine")["reasons"] == {"reserved_token": 1}
    assert distill.validate(tmp_path / "mine")["audit"]["passed"]


def test_a_projection_needs_its_units_and_a_folder_of_its_own(run, out, tmp_path):
    run()
    with pytest.raises(UsageError, match="k7 needs Context, Emotion"):
        distill.build(out, schema="k7", out=tmp_path / "k7")
    with pytest.raises(UsageError, match="need --out"):
        distill.build(out, schema="k3")
    assert not (tmp_path / "k7").exists()


@pytest.mark.parametrize(("options", "kept"), [({}, [2, 3, 4, 5]), ({"max_rung": 0}, [3, 4, 5])])
def test_matched_builds_hold_the_same_pairs_from_either_side(run, teacher, out, tmp_path, options, kept):
    teacher.script = lambda call: error(400) if "caption 0" in call.text else None
    run()
    teacher.script = lambda call: (
        error(400) if "caption 1" in call.text else "no" if "caption 2" in call.text and not call.rung else None
    )
    other = tmp_path / "other"
    run(out=other, source=snapshot(tmp_path / "more", {"MSCOCO_t2i": caption_rows(8)}))
    summary = distill.build(out, match=other, out=tmp_path / "a", **options)
    distill.build(other, match=[out], out=tmp_path / "b", **options)
    a, b = (
        [(r["pair_id"], r["qry_text"], r["qry_order"]) for r in shard_rows(tmp_path / n, "mixed-boundary")]
        for n in "ab"
    )
    assert a == b and [int(text.split()[-3]) for _, text, _ in a] == kept
    assert summary["pairs"] == {"read": 6, "written": len(kept), "dropped": 6 - len(kept), "pending": 0}
    assert [each["reason"] for each in read_lines(tmp_path / "a/rejects.jsonl")][:2] == ["rejected", "unmatched"]


def test_a_match_that_would_not_hold_is_warned_of(run, out, tmp_path, caplog):
    run(source=write_lines(tmp_path / "t.jsonl", text_rows(3)))
    run(source=write_lines(tmp_path / "t.jsonl", text_rows(3)[::-1]), out=tmp_path / "other")
    (replies,) = (tmp_path / "other/replies").iterdir()
    replies.write_text("".join(replies.read_text().splitlines(keepends=True)[:-1]))
    assert distill.build(out, match=tmp_path / "other", out=tmp_path / "a")["reasons"] == {"unmatched": 1}
    assert "has yet to finish 1 of" in caplog.text and "in another order" in caplog.text


def test_runs_that_share_no_pair_cannot_be_matched(run, out, tmp_path):
    run()
    run(out=tmp_path / "other", source=snapshot(tmp_path / "web", {"WebQA": caption_rows(2, "WebQA")}))
    with pytest.raises(UsageError, match="share no pair"):
        distill.build(out, match=tmp_path / "other", out=tmp_path / "a")


def test_a_side_that_its_partition_has_not_reached_leaves_its_pair_pending(run, teacher, out):
    teacher.script = lambda call: error(400) if "caption 0" in call.text else None
    run()
    (listing,) = (out / "pairs").iterdir()
    pairs = [{name: value for name, value in record.items() if name != "crc"} for _, _, record in scan(listing)]
    for pair in pairs[:2]:
        pair["pos"]["id"] = None
    listing.write_bytes(b"".join(map(encode, pairs)))
    summary = distill.build(out)
    assert summary["pairs"] == {"read": 6, "written": 4, "dropped": 1, "pending": 1}
    assert summary["inputs"]["total"] == 10
