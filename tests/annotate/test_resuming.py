"""A resumed run reads the source again, and asks only for what is lacking."""

from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import (
    api_process,
    caption_rows,
    contents,
    picture,
    records,
    row,
    shard_rows,
    snapshot,
    text_rows,
    wait_for,
    write_lines,
)

import distill
from distill.core.ids import digest
from distill.sources.opening import open_source
from distill.sources.pairs import read_pairs

ROWS = [(subset, number % 3) for number in range(4) for subset in ("A", "B", "C")]  # the last of each is a repeat


@pytest.fixture(scope="module", params=["table", "snapshot"])
def repeating(request, tmp_path_factory):
    """A source and its rows in order: one table with its subsets interleaved, or two tables for each subset."""
    root, texts = tmp_path_factory.mktemp("repeating"), text_rows(3)
    if request.param == "table":
        table = write_lines(root / "pairs.jsonl", [texts[number] | {"subset": subset} for subset, number in ROWS])
        return open_source(str(table), None, None, None), ROWS
    for subset in "ABC":
        (root / subset).mkdir()
        for part, numbers in enumerate([(0, 1), (2, 0)]):
            table = pa.Table.from_pylist([texts[number] for number in numbers])
            pq.write_table(table, root / subset / f"original-0000{part}-of-00002.parquet")
    return open_source(str(root), None, None, None), sorted(ROWS, key=lambda each: each[0])


@given(limit=st.integers(1, 13), seed=st.integers(0, 3))
def test_a_pair_has_its_row_and_id_whichever_others_are_sampled(repeating, limit, seed):
    source, rows = repeating
    seen, expected = Counter(), []
    for subset, number in rows:
        own_row, seen[subset] = seen[subset], seen[subset] + 1
        expected.append(
            (digest("pair", subset, f"question {number}.", "", f"answer {number}.", "", own_row // 3), subset, own_row)
        )
    found = [pair[:3] for pair in read_pairs(source, limit, seed)]
    assert len(found) == min(limit, 12) and found == [each for each in expected if each in found]


def test_a_row_added_after_the_count_waits_for_the_next_run(tmp_path):
    rows = [each | {"subset": subset} for each, subset in zip(text_rows(3), "AAB", strict=True)]
    source = open_source(str(write_lines(tmp_path / "pairs.jsonl", rows[::2])), None, None, None)
    write_lines(tmp_path / "pairs.jsonl", rows)
    assert [pair.fields.qry for pair in read_pairs(source, None, 0)] == ["question 0.", "question 2."]


def test_rows_that_moved_come_out_right(run, teacher, source, out, tmp_path):
    run()
    rows = caption_rows(10)
    snapshot(source, {"MSCOCO_t2i": rows[6:] + rows[:6] + rows[8:9]})
    run()
    assert len(teacher.calls) == 20
    run(out=tmp_path / "unbroken")
    assert contents(out / "shards") == contents(tmp_path / "unbroken/shards")


def test_while_the_teacher_is_full_the_old_listing_goes_once_the_new_one_has_passed_it(run, teacher, tmp_path, out):
    """The texts are so long that the feeder cannot hand over them all before the teacher has answered some."""
    rows = text_rows(20) + [
        row(f"query {n}" + " lorem" * 15_000, "", f"pos {n}" + " ipsum" * 15_000) for n in range(200)
    ]
    source = write_lines(tmp_path / "pairs.jsonl", rows)
    config = {"source": source, "out": out, "endpoints": [teacher.url], "concurrency": 1}

    def stopped_once(condition):
        with api_process("ask", **config) as process:
            try:
                wait_for(condition)
            finally:
                process.kill()

    teacher.delay_s = lambda call: 3600 if "lorem" in call.text else 0
    stopped_once(lambda: len(teacher.calls) > 40 and len(records(out)) == 40)
    (old,) = out.glob("pairs/*")
    lines = old.read_bytes().splitlines(keepends=True)
    old.unlink()  # the feeder may outlive its owner by a moment
    old.write_bytes(b"".join(lines[:21]))
    stopped_once(lambda: not old.exists())
    (listing,) = out.glob("pairs/*")
    assert 20 < listing.read_bytes().count(b"\n") < len(rows)
    assert distill.build(out)["pairs"] == {"read": 220, "written": 20, "dropped": 0, "pending": 200}


def test_new_pairs_that_are_asked_while_the_old_ones_are_checked_are_asked_once(run, teacher, tmp_path, out):
    """Touched images are decoded again, which holds the feeder up among the pairs that are done."""
    old, large = [row(f"photo {n}.", "", "", f"{n}.png") for n in range(6)], picture(0, (2500, 2500), "PNG")
    for number in range(6):
        (tmp_path / f"{number}.png").write_bytes(large + bytes([number]))
    run(source=write_lines(tmp_path / "pairs.jsonl", old))
    for number in range(6):
        (tmp_path / f"{number}.png").write_bytes(large + bytes([number or 99]))
    summary = run(source=write_lines(tmp_path / "pairs.jsonl", [*old, *text_rows(300), *text_rows(2)]))
    assert summary["pairs"]["written"] == 308 and len(teacher.calls) == 12 + 600 + 1
    assert [each["qry_text"] for each in shard_rows(out)] == [
        each["qry"] for each in (*old, *text_rows(300), *text_rows(2))
    ]
