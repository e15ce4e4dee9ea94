"""Format rates, and the audit of the controls."""

import shutil

import pyarrow as pa
import pytest
from samples import shard_rows, write_lines

import distill
from distill import UsageError
from distill.core.shares import wilson


def test_validate_checks_generations_by_their_variant_and_schema(run, out, tmp_path, tokenizer):
    run(schema="k3", build={"tokenizer": tokenizer, "allow_identity": False})
    for variant in ("mixed-boundary", "mixed-distributed", "semantic-distributed"):
        file = write_lines(tmp_path / "g.jsonl", [{"said": each["qry_target"]} for each in shard_rows(out, variant)])
        report = distill.validate(file, field="said", variant=variant, schema="k3")
        assert (report["well_formed"], report["usable"]) == (6, 6)
        if variant.startswith("mixed"):
            assert distill.validate(file, field="said", schema="k3")["usable"] == 0
        assert distill.validate(file, field="said", variant=variant)["well_formed"] == 0
    with pytest.raises(UsageError, match=r"line 1, has no field 'text'\. It has said"):
        distill.validate(file)


def test_validate_gives_a_runs_first_try_and_final_rates_apart(run, teacher, out):
    teacher.script = lambda call: "no" if call.image and not call.rung else None
    run()
    report = distill.validate(out)
    assert (report["total"], report["well_formed"], report["usable"], report["inputs"]["usable_first_try"]) == (
        12,
        6,
        12,
        6,
    )


def test_wilson_intervals_match_known_values():
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)


def nudge_first_token(rows):
    ids, at = rows[0]["qry_target_ids"], rows[0]["qry_readout_positions"][0]
    ids[at], ids[at + 1] = ids[at + 1], ids[at]
    rows[0]["qry_readout_positions"][0] += 1


def change_text(change):
    return lambda rows: rows[0].update(qry_target=change(rows[0]["qry_target"]))


TAMPERING = [
    ("same_pairs", "mixed-trailing", list.pop),
    ("same_pairs", "semantic-boundary", list.reverse),
    ("same_spans", "mixed-boundary", change_text(lambda text: text.replace("kettle", "nettle"))),
    ("same_spans", "mixed-distributed", lambda rows: rows[0]["qry_target_ids"].__setitem__(0, 3)),
    (
        "token_order",
        "mixed-boundary",
        change_text(lambda t: t.replace("<ENT>", "#").replace("<ATT>", "<ENT>").replace("#", "<ATT>")),
    ),
    ("readout_positions", "semantic-distributed", nudge_first_token),
    ("readout_positions", "semantic-trailing", lambda rows: rows[0]["qry_readout_positions"].insert(0, 1)),
    ("permutations", "mixed-boundary", lambda rows: rows[0]["qry_order"].reverse()),
]


def test_the_audit_finds_each_kind_of_broken_control(run, out, tokenizer, tmp_path):
    run(build={"tokenizer": tokenizer})
    assert distill.validate(out)["audit"]["passed"]
    for number, (control, variant, tamper) in enumerate(TAMPERING):
        copy = shutil.copytree(out, tmp_path / str(number))
        (file,) = (copy / "shards" / variant).glob("*.arrow")
        table = pa.ipc.open_stream(file.read_bytes()).read_all()
        rows = table.to_pylist()
        tamper(rows)
        with pa.ipc.new_stream(file, table.schema) as writer:
            writer.write(pa.Table.from_pylist(rows, table.schema))
        audit = distill.validate(copy)["audit"]
        assert audit["failures"][control] and not audit["passed"], (control, variant)


def test_a_shard_that_is_cut_short_is_named(run, out):
    run()
    (file,) = (out / "shards/mixed-boundary").glob("*.arrow")
    file.write_bytes(file.read_bytes()[:-8])
    with pytest.raises(UsageError, match=r"data-00000-of-00001\.arrow is cut short"):
        distill.validate(out)
