"""A resumed run asks first for the pairs that look open, and checks the others in passing."""

import heapq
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
    read_lines,
    records,
    row,
    snapshot,
    text_rows,
    wait_for,
    write_lines,
)

import distill
from distill.core.ids import digest
from distill.sources.pairs import LEFT_OUT, pairs_in_state, read_pairs
from distill.sources.source import open_source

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


four_marks = st.lists(st.integers(0, 2), min_size=4, max_size=4) | st.integers(0, 2).map(lambda mark: [mark] * 4)


@given(marks=st.fixed_dictionaries(dict.fromkeys("ABC", four_marks.map(bytearray))))
def test_whatever_is_guessed_the_two_passes_meet_each_pair_once_with_its_position_and_id(repeating, marks):
    source, rows = repeating
    seen, expected = Counter(), []
    for subset, number in rows:
        own_row, seen[subset] = seen[subset], seen[subset] + 1
        pair_id = digest("pair", subset, f"question {number}.", "", f"answer {number}.", "", own_row // 3)
        if marks[subset][own_row] != LEFT_OUT:
            expected.append((len(expected), pair_id, subset, own_row))
    passes = [[(at, *pair[:3]) for at, pair in pairs_in_state(source, marks, mark) if pair] for mark in (1, 2)]
    assert list(heapq.merge(*passes)) == expected
    assert all(marks[subset][own_row] == 2 for _, _, subset, own_row in passes[1])


def test_a_row_added_after_the_count_waits_for_the_next_run(tmp_path):
    rows = [each | {"subset": subset} for each, subset in zip(text_rows(3), "AAB", strict=True)]
    source = open_source(str(write_lines(tmp_path / "pairs.jsonl", rows[::2])), None, None, None)
    write_lines(tmp_path / "pairs.jsonl", rows)
    assert [pair.fields.qry for pair in read_pairs(source, None, 0)] == ["question 0.", "question 2."]


@pytest.mark.parametrize("case", ["stopped", "subset added", "limit raised", "retried", "checks changed"])
def test_open_pairs_are_asked_before_a_changed_image_among_the_finished_ones(run, teacher, source, out, case):
    if case in ("stopped", "checks changed"):
        teacher.script = lambda call: setattr(teacher, "key", "changed") if len(teacher.calls) == 8 else None
        with pytest.raises(distill.TeacherError):
            run(concurrency=1)
    else:
        teacher.script = lambda call: "[]" if case == "retried" and "caption 5" in call.text else None
        run(limit=5 if case == "limit raised" else None)
    changes = {"retried": {"retry_failed": True}, "checks changed": {"checks": {"max_unit_words": 90}}}.get(case, {})
    if case == "subset added":
        snapshot(source, {"VisDial": caption_rows(1, "VisDial")})
    (listing,) = (out / "pairs").iterdir()
    assert read_lines(listing)[0]["row"] == 0
    (source / "images/MSCOCO_t2i/Train/0.jpg").write_bytes(picture("new"))
    teacher.key, teacher.script = None, lambda call: None
    teacher.calls.clear()
    assert run(concurrency=1, **changes)["pairs"]["pending"] == 0
    changed = next(pair for path in out.glob("pairs/*") for pair in read_lines(path) if pair["position"] == 0)
    new = [record["input"] for record in records(out)[-len(teacher.calls) :]]
    assert new.index(changed["pos"]["id"]) > 0


@pytest.mark.parametrize("others", [[], ["1/2"]])
def test_a_partition_guesses_by_its_own_sides_whether_or_not_others_have_listed_them(teacher, tmp_path, out, others):
    paths = [[f"images/CIRR/Train/{n}{side}.jpg" for side in "ab"] for n in range(40)]
    rows = [row(f"query {n}.", qry, f"answer {n}.", pos if n % 2 else "") for n, (qry, pos) in enumerate(paths)]
    source = snapshot(tmp_path / "cirr", {"CIRR": rows})

    def ask(partition):
        config = distill.Config(source=source, out=out, endpoints=[teacher.url], partition=partition, concurrency=1)
        distill.ask(config, progress=False)

    ask("0/2")
    (journal,) = out.glob("replies/*")
    replies = journal.read_bytes().splitlines(keepends=True)
    lost = {record["input"] for record in records(out)[-10:]}
    journal.write_bytes(b"".join(replies[:-10]))
    for partition in [*others, "0/2"]:
        ask(partition)
    lacking = [
        {not lost.isdisjoint((pair["qry"]["id"], pair["pos"]["id"])) for pair in read_lines(listing)}
        for listing in out.glob("pairs/*-0of2.jsonl")
    ]
    assert sorted(map(sorted, lacking)) == [[False], [True]]  # each pass has a file of its own


def test_rows_that_moved_are_guessed_wrongly_and_come_out_right(run, teacher, source, out, tmp_path):
    run()
    rows = caption_rows(10)
    snapshot(source, {"MSCOCO_t2i": rows[6:] + rows[:6] + rows[8:9]})
    run()
    assert len(teacher.calls) == 20
    run(out=tmp_path / "unbroken")
    assert contents(out / "shards") == contents(tmp_path / "unbroken/shards")


def test_while_the_teacher_is_full_the_finished_pairs_are_checked_and_the_old_listing_goes(run, teacher, tmp_path, out):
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
    listed = sorted(path.read_bytes().count(b"\n") for path in out.glob("pairs/*"))
    assert len(listed) == 2 and 20 in listed and sum(listed) < len(rows)
    assert distill.build(out)["pairs"] == {"read": 220, "written": 20, "dropped": 0, "pending": 200}
