"""A server's trouble never costs a pair, and inputs that are truly bad still let a run finish."""

import itertools
import random

import pytest
from samples import caption_rows, contents, read_lines, records, row, shard_rows, snapshot, text_rows, write_lines
from standins.server import ENDLESS, HANG, RESET, completion, error, evidence_for

import distill
from distill import TeacherError

NONSENSE = {
    "exclamation marks": lambda call: "!" * 8,
    "in the thinking": lambda call: completion(None, "length", reasoning="!" * 4000),
    "word salad": lambda call: f"ovi {call.key[:9]} 的 portrayedSkip",
    "nothing": lambda call: "",
}


@pytest.fixture
def texts(tmp_path):
    return lambda count: write_lines(tmp_path / f"{count}.jsonl", text_rows(count))


def whole(count):
    return {"read": count, "written": count, "dropped": 0, "pending": 0}


def turns_bad(server, after, script):
    server.script = lambda call: script(call) if len(server.calls) > after else None


@pytest.mark.parametrize(("kind", "ask"), [*((kind, "all") for kind in NONSENSE), ("exclamation marks", "units")])
def test_a_server_that_turns_bad_stops_the_run_and_leaves_no_trace(run, teacher, texts, out, tmp_path, kind, ask):
    per_input = 1 if ask == "all" else 5
    run(source=texts(80), out=tmp_path / "sound", ask=ask)
    teacher.calls.clear()
    turns_bad(teacher, 20 * per_input, NONSENSE[kind])
    with pytest.raises(TeacherError, match="is not sound") as stopped:
        run(source=texts(80), ask=ask, concurrency=8)
    assert ("!!!!" in str(stopped.value)) == (kind in ("exclamation marks", "in the thinking"))
    assert len({record["input"] for record in records(out)}) < 120
    assert distill.build(out)["pairs"]["dropped"] == 0
    teacher.script = lambda call: None
    assert run(source=texts(80), ask=ask)["inputs"]["usable_first_try"] == 160
    assert contents(out / "shards") == contents(tmp_path / "sound/shards")


@pytest.mark.parametrize("kind", NONSENSE)
def test_it_is_noticed_on_the_last_input_and_again_on_resuming(run, teacher, texts, out, kind):
    turns_bad(teacher, 19, NONSENSE[kind])
    for _ in range(2):
        with pytest.raises(TeacherError, match="is not sound"):
            run(source=texts(10), concurrency=1)
        assert distill.build(out)["pairs"] == {"read": 10, "written": 9, "dropped": 0, "pending": 1}


def test_a_server_that_garbles_from_the_start_or_only_images_is_noticed(run, teacher, tmp_path, out):
    source = snapshot(tmp_path / "many", {"MSCOCO_t2i": caption_rows(60)})
    teacher.script = lambda call: "!" * 30 if call.image else None
    with pytest.raises(TeacherError, match="is not sound"):
        run(source=source, concurrency=4)
    assert distill.build(out)["pairs"] == {"read": 60, "written": 0, "dropped": 0, "pending": 60}


@pytest.mark.parametrize("after", [0, 30])
@pytest.mark.parametrize("kind", ["exclamation marks", "word salad"])
def test_a_bad_server_among_several_is_set_aside(run, teacher, second_teacher, texts, caplog, kind, after):
    teacher.delay_s = 0.05
    turns_bad(second_teacher, after, NONSENSE[kind])
    summary = run(source=texts(100), endpoints=[second_teacher.url, teacher.url], concurrency=8)
    assert summary["pairs"] == whole(100) and summary["inputs"]["usable_first_try"] == 200
    assert f"{second_teacher.url} is set aside" in caplog.text and f"{teacher.url} is set aside" not in caplog.text


def test_a_server_that_garbles_one_reply_in_twenty_is_kept(run, teacher, texts):
    count = itertools.count(1)
    teacher.script = lambda call: None if next(count) % 20 else "!" * 30
    assert run(source=texts(100), concurrency=4)["pairs"] == whole(100)


BAD_INPUTS = NONSENSE | {"refusal": lambda call: "I cannot help with that."}
BAD_INPUTS |= {"500": lambda call: error(500), "400": lambda call: error(400)}


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize("kind", ["exclamation marks", "refusal", "500", "400"])
def test_a_broken_subset_is_dropped_and_the_run_finishes(run, teacher, tmp_path, kind, resumed):
    subsets = {"A": text_rows(15), "B": [row(f"broken {n}.", "", f"broken {n}!") for n in range(110)]}
    source = snapshot(tmp_path / "two", subsets)
    teacher.script = lambda call: BAD_INPUTS[kind](call) if "broken" in call.text else None
    if resumed:
        run(source=source, subsets=["A"], schema="k1")
    summary = run(source=source, concurrency=32, faults={"attempts": 2}, schema="k1")
    assert summary["pairs"] == {"read": 125, "written": 15, "dropped": 110, "pending": 0}


def test_with_no_control_inputs_a_server_is_trusted(run, teacher):
    turns_bad(teacher, 6, NONSENSE["exclamation marks"])
    assert run(concurrency=1, faults={"control_inputs": 0})["pairs"]["dropped"] == 3


@pytest.mark.parametrize("pairs", [1, 300])
def test_answers_that_land_in_the_reasoning_field_stop_the_run_with_the_mend(run, teacher, texts, out, pairs):
    teacher.script = lambda call: completion(None, reasoning=evidence_for(call))
    with pytest.raises(TeacherError, match=r"into the reasoning field.*--reasoning-parser"):
        run(source=texts(pairs), concurrency=8)
    assert len(teacher.calls) < 100
    teacher.script = lambda call: None
    assert run(source=texts(pairs))["inputs"]["usable_first_try"] == 2 * pairs


GATEWAYS = {"504": lambda: error(504), "524": lambda: error(524), "502": lambda: error(502), "reset": lambda: RESET}


@pytest.mark.parametrize("after", [0, 10])
@pytest.mark.parametrize("kind", GATEWAYS)
def test_a_gateway_that_passes_only_the_probe_is_an_outage(run, teacher, texts, out, kind, after):
    turns_bad(teacher, after, lambda call: GATEWAYS[kind]())
    with pytest.raises(TeacherError, match="No server has answered for 1 s"):
        run(source=texts(30), concurrency=4, faults={"outage_wait_s": 1})
    assert distill.build(out)["pairs"]["dropped"] == 0
    teacher.script = lambda call: None
    assert run(source=texts(30))["pairs"] == whole(30)


def test_a_server_that_comes_to_refuse_every_real_request_drops_nothing(run, teacher, texts, out):
    turns_bad(teacher, 10, lambda call: error(400, "prompt too long"))
    with pytest.raises(TeacherError, match=r"refuses even inputs.*prompt too long"):
        run(source=texts(30), concurrency=4)
    assert distill.build(out)["pairs"]["dropped"] == 0


@pytest.mark.parametrize("status", [429, 503])
def test_a_queue_limit_is_back_pressure(run, teacher, texts, caplog, status):
    teacher.delay_s = 0.02
    teacher.outage = lambda call: error(status, "The queue is full.") if teacher.open > 6 else None
    summary = run(source=texts(150), concurrency=64, faults={"attempts": 1})
    assert summary["pairs"] == whole(150) and "is down" not in caplog.text
    assert len(teacher.calls) < 2 * 300  # it does not hammer


def test_a_full_queue_is_no_outage_while_our_requests_are_in_it(run, teacher, texts):
    teacher.delay_s = 1.5
    teacher.outage = lambda call: error(503) if teacher.open > 2 else None
    assert run(source=texts(2), faults={"outage_wait_s": 0.6})["pairs"] == whole(2)


def test_a_server_that_turns_all_away_does_not_hold_up_another(run, teacher, second_teacher, texts):
    second_teacher.script = lambda call: error(504)
    assert run(source=texts(40), endpoints=[second_teacher.url, teacher.url], concurrency=4)["pairs"] == whole(40)


@pytest.mark.parametrize("ask", ["all", "units"])
def test_an_input_that_kills_the_server_is_dropped_alone(run, teacher, texts, out, ask):
    teacher.delay_s = 0.03
    teacher.script = lambda call: teacher.crash(0.3) if "answer 17." in call.text else None
    summary = run(source=texts(40), concurrency=32, ask=ask)
    assert summary["pairs"] == {"read": 40, "written": 39, "dropped": 1, "pending": 0}
    assert summary["inputs"]["usable_first_try"] == 79
    assert [(each["row"], each["reason"]) for each in read_lines(out / "rejects.jsonl")] == [(17, "crashes_server")]


def test_it_is_found_over_several_runs_when_nobody_restarts_the_server(run, teacher, texts):
    teacher.script = lambda call: teacher.crash(3600) if "answer 3." in call.text and call.rung else None
    teacher.outage = lambda call: "No." if "answer 3." in call.text and not call.rung else None
    for _ in range(10):
        teacher.dead_until = 0
        try:
            summary = run(source=texts(6), concurrency=1, faults={"outage_wait_s": 0})
            break
        except TeacherError:
            continue
    assert summary["reasons"] == {"crashes_server": 1} and summary["pairs"]["written"] == 5


def test_those_beside_it_lose_nothing_when_the_server_is_back_at_once(run, teacher, texts):
    teacher.delay_s = lambda call: 0.05 if "answer 1." in call.text else 0.4
    teacher.script = lambda call: teacher.crash(0) if "answer 1." in call.text else None
    assert run(source=texts(3), faults={"attempts": 2})["pairs"]["written"] == 2


def test_a_server_that_dies_of_every_request_convicts_no_input(run, teacher, texts, out):
    turns_bad(teacher, 4, lambda call: teacher.crash(0.05))
    with pytest.raises(TeacherError, match="No server has answered"):
        run(source=texts(4), faults={"outage_wait_s": 2}, concurrency=2)
    assert distill.build(out)["pairs"]["dropped"] == 0
    teacher.script = lambda call: None
    assert run(source=texts(4))["pairs"] == whole(4)


@pytest.mark.parametrize("noticed", ["on the clock", "after an outage", "at the end"])
def test_no_reply_of_other_weights_under_the_same_name_counts(run, teacher, texts, out, noticed):
    def script(call):
        if len(teacher.calls) == 30:
            teacher.root = "org/other"
            return teacher.crash(0.2) if noticed == "after an outage" else None
        return evidence_for(call).replace("kettle", "impostor") if teacher.root == "org/other" else None

    teacher.root, teacher.script, teacher.delay_s = "org/first", script, 0.02
    faults = {"weights_check_s": 0.1} if noticed == "on the clock" else {}
    with pytest.raises(TeacherError, match="serves org/other, but this run's teacher is org/first"):
        run(source=texts(60), concurrency=1, faults=faults)
    assert (len(teacher.calls) == 120) == (noticed == "at the end")
    pairs = distill.build(out)["pairs"]
    assert pairs["dropped"] == 0 and (pairs["written"] > 0) == (noticed == "on the clock")
    teacher.root, teacher.delay_s = "org/first", 0
    assert run(source=texts(60))["pairs"] == whole(60)
    assert "impostor" not in str(shard_rows(out))


def test_same_as_does_not_vouch_for_a_change_in_mid_run(run, teacher):
    teacher.script = lambda call: setattr(teacher, "root", "/elsewhere")
    with pytest.raises(TeacherError, match="serves /elsewhere"):
        run(teacher={"same_as": "org/model"})


def test_a_body_without_end_is_cut_off(run, teacher, out):
    teacher.script = lambda call: ENDLESS if "caption 2" in call.text else None
    assert run(faults={"attempts": 2})["pairs"]["written"] == 5
    assert "limit of 4 MiB" in read_lines(out / "rejects.jsonl")[0]["detail"]


def test_a_slow_server_without_metrics_is_not_hung_though_its_probes_queue(run, teacher, texts):
    teacher.delay_s = 2
    teacher.outage = lambda call: HANG if teacher.calls and call not in teacher.calls else None
    assert run(source=texts(1), concurrency=1, faults={"stall_s": 0.3, "outage_wait_s": 0})["pairs"] == whole(1)
    assert len(teacher.calls) == 2


@pytest.mark.parametrize("status", [400, 502])
def test_an_input_is_tried_again_after_the_server_has_recovered(run, teacher, texts, status):
    def script(call):
        is_control = teacher.answered[call.key] > 0
        state["recovered"] |= is_control
        return None if state["recovered"] or len(teacher.calls) <= 10 else error(status)

    state, teacher.script = {"recovered": False}, script
    assert run(source=texts(15), concurrency=4)["pairs"] == whole(15)


def test_what_one_server_refuses_another_may_answer(run, teacher, second_teacher, texts):
    second_teacher.script = lambda call: error(400, "too long") if "answer 1" in call.text else None
    assert run(source=texts(30), endpoints=[second_teacher.url, teacher.url], concurrency=2)["pairs"] == whole(30)


def test_neither_a_doubt_nor_a_suspect_waits_for_a_server_that_answers_nothing(run, teacher, second_teacher, texts):
    second_teacher.script = lambda call: "!" * 30 if len(second_teacher.calls) == 1 else error(504)
    teacher.script = lambda call: teacher.crash(0.2) if len(teacher.calls) == 5 else None
    assert run(source=texts(10), endpoints=[second_teacher.url, teacher.url], concurrency=1)["pairs"] == whole(10)


def test_a_weak_teacher_is_not_taken_for_a_bad_server(run, teacher, texts):
    luck = random.Random(0)
    teacher.script = lambda call: None if call.grammar or luck.random() < 0.3 else "No."
    assert run(source=texts(150), concurrency=8)["pairs"] == whole(150)
