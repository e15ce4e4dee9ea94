"""One format rate, and tables in the four formats."""

import csv
import io
import json
import shutil

import pytest
from samples import ROOT, contents, shard_rows
from standins.server import evidence_for

import distill
from distill import UsageError
from distill.core.tables import formatted, share

NAMES = ["=1+1", "a|b_c <i>*", "[1] 50% & \\x", "two\nlines"]


@pytest.fixture
def sloppy(run, teacher, out):
    """Three of the twelve first tries lack a token, and are usable all the same."""
    teacher.script = lambda call: evidence_for(call).replace(" <DET>", "") if len(teacher.calls) <= 3 else None
    run(concurrency=1)
    return out


def test_the_teachers_rate_goes_wherever_the_shards_go(sloppy, tmp_path):
    distill.build(sloppy, out=tmp_path / "other", seed=1, max_rung=0, seeds=[2])
    distill.export(tmp_path / "other", tmp_path / "hub", format="parquet")
    alone = shutil.copytree(sloppy / "shards/mixed-boundary", tmp_path / "alone")
    assert distill.validate(sloppy)["counted"] == "inputs"
    for path in (
        sloppy,
        alone,
        *(tmp_path / name for name in ("other", "other/replicates/seed2", "hub", "hub/mixed-boundary")),
    ):
        report = distill.validate(path)
        assert report["teacher_well_formed_rate"] == 0.75, path
        assert (report["counted"], report["well_formed"]) == (("inputs", 9) if path == sloppy else ("targets", 12))
    assert "`teacher_well_formed_rate`: 0.75" in (tmp_path / "hub/README.md").read_text()


def test_released_shards_get_it_from_their_summary_and_imported_ones_have_none(tmp_path):
    old = shutil.copytree(ROOT / "tests/data/run-v1", tmp_path / "old")
    rate = distill.validate(old)["teacher_well_formed_rate"]
    assert 0 < rate == distill.validate(old / "shards")["teacher_well_formed_rate"]
    distill.export(old, tmp_path / "records.json", force=True)
    distill.import_records(tmp_path / "records.json", tmp_path / "imported")
    for path in ("imported", "imported/shards"):
        assert distill.validate(tmp_path / path)["teacher_well_formed_rate"] is None


def test_a_failed_first_try_counts_while_its_repair_is_pending(run, teacher, out):
    teacher.script = lambda call: None if call.image or call.rung or "caption 0 " not in call.text else "no"
    run()
    (journal,) = out.glob("replies/*.jsonl")  # as if the run had been killed before the repair came
    journal.write_text("".join(line for line in journal.read_text().splitlines(True) if '"rung":0' in line))
    report = distill.validate(out)
    assert (report["total"], report["well_formed"], report["well_formed_of"]) == (11, 11, 12)
    assert report["teacher_well_formed_rate"] == 11 / 12


def test_seeds_make_the_mixed_replicates_that_single_builds_would(run, cli, out, tokenizer, tmp_path):
    run(build={"tokenizer": tokenizer})
    before = contents(out / "shards")
    assert "replicates/seed2" in cli("build", out, "--seeds", "1, 2,1").stdout
    assert contents(out / "shards") == before
    for seed in (1, 2):
        mixed = ["mixed-trailing", "mixed-distributed", "mixed-boundary"]
        distill.build(out, out=tmp_path / str(seed), seed=seed, variants=mixed)
        assert contents(out / f"replicates/seed{seed}") == {
            name: data for name, data in contents(tmp_path / str(seed)).items() if not name.startswith(".")
        }
    assert shard_rows(out / "replicates/seed1", "mixed-boundary") != shard_rows(out, "mixed-boundary")
    with pytest.raises(UsageError, match="--variants has none"):
        distill.build(out, seeds=[1], variants=["semantic-boundary"])
    assert "whole numbers" in cli("build", out, "--seeds", "1;2", status=2).stderr


def test_validate_and_compare_print_one_table(sloppy, cli, tmp_path):
    distill.build(sloppy, seeds=[1])
    paths = "run", "run/replicates/seed1"
    first, second = csv.DictReader(io.StringIO(cli("validate", *paths, "--format", "CSV").stdout))
    rate = "Teacher's first tries well-formed"
    assert [first[rate + part] for part in ("", ": count", ": of", ": low")] == ["0.75", "9", "12", "0.467695"]
    assert (second[rate], second["Stored targets well-formed"], first["Stored targets well-formed"]) == (
        "0.75",
        "1.0",
        "",
    )
    assert cli("validate", *paths).stdout.count("75.00% (46.77–91.11), 9 of 12") == 2
    assert [each["path"] for each in json.loads(cli("validate", *paths, "--json").stdout)] == list(paths)
    assert "not both" in cli("validate", "run", "--json", "--format", "latex", status=2).stderr
    shutil.copytree(sloppy, tmp_path / "=copy")
    rows = {
        row["Measure"]: row
        for row in csv.DictReader(io.StringIO(cli("compare", "run", "=copy", "--format", "csv").stdout))
    }
    assert rows["First tries well-formed"]["'=copy: count"] == "9"
    assert rows["Generated tokens for a pair"]["run"] == "120.0"


def test_names_stay_text_in_every_format():
    table = [("Name", "Rate"), *((name, share(1, 2)) for name in NAMES)]
    assert [row[0] for row in csv.reader(io.StringIO(formatted(table, "csv")))][1:] == [
        "'=1+1",
        *NAMES[1:3],
        "two lines",
    ]
    markdown, latex = (formatted(table, format).split("\n") for format in ("markdown", "latex"))
    assert markdown[:2] == ["| Name | Rate |", "| --- | ---: |"] and len(markdown) == 6
    assert markdown[3] == r"| a\|b\_c \<i\>\* | 50.00% (9.45–90.55), 1 of 2 |"
    assert latex[:4] == [r"\begin{tabular}{lr}", r"\toprule", r"Name & Rate \\", r"\midrule"]
    assert latex[6] == r"{[}1{]} 50\% \& \textbackslash{}x & 50.00\% (9.45--90.55), 1 of 2 \\"
    assert latex[8:] == [r"\bottomrule", r"\end{tabular}"]
