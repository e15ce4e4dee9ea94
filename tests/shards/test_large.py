"""Work that is large enough for worker processes gives what one process gives."""

import json
import os
from contextlib import contextmanager

import pytest
from samples import contents, target

import distill
from distill.core.records import Reply
from distill.runtime.workers import MANY_PAIRS, worker_count
from distill.store.replies import Key, ReplyIndex, ReplyWriter

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not hasattr(os, "sched_setaffinity") or not worker_count(True, 2), reason="needs two cores"),
]


@contextmanager
def one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def side(number, text):
    detail = "" if number % 97 == 0 else f"dent number {number % 1500} near the door of the small café"
    answer = target(detail=detail) if number % 89 else "not evidence"
    return {"conversations": [{"from": "human", "value": f"{text} {number % 3000}"}, {"from": "gpt", "value": answer}]}


def test_a_build_and_its_audit_are_the_same_on_one_core_and_on_several(tmp_path, out, tokenizer):
    pairs = [{"dataset_name": "s", "qry": side(n, "ask"), "pos": side(n + 1, "say")} for n in range(MANY_PAIRS)]
    (tmp_path / "train.json").write_text(json.dumps(pairs))
    variants = ["semantic-boundary", "mixed-distributed"]
    summary = distill.import_records(tmp_path / "train.json", out, progress=False, variants=variants[:1])
    assert 0 < summary["pairs"]["dropped"] < MANY_PAIRS / 10

    def build(name):
        distill.build(out, out=tmp_path / name, tokenizer=tokenizer, variants=variants, seeds=[7], progress=False)
        return contents(tmp_path / name), distill.validate(tmp_path / name)

    with one_core():
        alone = build("alone")
    assert build("shared") == alone
    assert sum(len(data) for name, data in alone[0].items() if name.startswith("shards")) > 10 << 20
    assert alone[1]["audit"]["passed"] and alone[1]["audit"]["rows"] == summary["pairs"]["written"]


def test_a_large_file_of_replies_is_indexed_whole_and_its_damage_is_told(out, caplog):
    recipe, ids = "a" * 32, [f"{number * 2**100 + 1:032x}" for number in range(700)]
    with ReplyWriter(out, "all") as writer:
        for input_id in ids:
            writer.reply(Key(recipe, input_id, 0, 0, None), Reply(input_id, ',"reply":' * 11_000), {})
    data = bytearray(writer.path.read_bytes())
    data[data.index(ids[400].encode()) + 5000] ^= 1
    writer.path.write_bytes(data)
    with ReplyIndex(out, [recipe]) as index:
        found = [[paid.reply.answer for paid in index.history(index.entries(recipe, each)).paid] for each in ids]
    assert found == [[] if each == ids[400] else [each] for each in ids]
    assert "skipped 1 damaged record" in caplog.text
