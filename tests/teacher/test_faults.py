"""Servers that fail, and how many requests a server is given."""

import threading
import time
from collections import Counter

import pytest
from aiohttp import web
from samples import contents, read_lines, records, text_rows, wait_for, write_lines
from standins.server import ENDLESS, HANG, RESET, StandIn, completion, error

import distill
from distill import TeacherError
from distill.teacher.api import api_key
from distill.teacher.vllm.load import Load, next_limit, read_load

FAULTS = {
    "reset": lambda: RESET,
    "time-out": lambda: HANG,
    "500": lambda: error(500),
    "429": lambda: error(429),
    "503": lambda: error(503),
    "endless body": lambda: ENDLESS,
    "proxy's 404": lambda: web.Response(status=404, text="<html>no backend</html>"),
    "not JSON": lambda: web.Response(text="<html>"),
    "no choices": lambda: web.json_response({"choices": []}),
    "abort": lambda: completion("[Entity] half", "abort"),
}


@pytest.mark.parametrize("kind", FAULTS)
def test_a_passing_fault_is_retried_and_never_stored(run, teacher, out, kind):
    tries = Counter()

    def script(call):
        tries[call.key] += 1
        return FAULTS[kind]() if tries[call.key] <= 2 else None

    teacher.script = script
    summary = run(faults={"request_timeout_s": 0.5})
    assert summary["inputs"]["usable_first_try"] == len(records(out)) == 12


def test_retry_after_is_honoured_and_a_429_uses_up_no_attempt(run, teacher):
    times = []

    def script(call):
        if "caption 0" in call.text:
            times.append(time.monotonic())
            return error(429, **{"Retry-After": "1" if len(times) == 1 else "0"}) if len(times) < 5 else None

    teacher.script = script
    assert run(faults={"attempts": 2})["pairs"]["written"] == 6
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(("status", "reason", "tries"), [(500, "request_failed", 8), (400, "rejected", 2)])
def test_an_input_that_always_fails_is_dropped_alone_even_as_the_last(
    run, teacher, out, tmp_path, status, reason, tries
):
    source = write_lines(tmp_path / "t.jsonl", text_rows(3))
    teacher.script = lambda call: error(status, "too odd") if "answer 2" in call.text else None
    assert run(source=source, concurrency=1)["pairs"] == {"read": 3, "written": 2, "dropped": 1, "pending": 0}
    (reject,) = read_lines(out / "rejects.jsonl")
    assert (reject["row"], reject["side"], reject["reason"]) == (2, "pos", reason) and "too odd" in reject["detail"]
    assert len(teacher.calls) == 5 + tries + 1  # one is a control input
    assert Counter(each["type"] for each in records(out)) == {"reply": 5, "gave_up": 1}
    teacher.script = lambda call: None
    assert run(source=source, retry_failed=True)["inputs"]["usable_first_try"] == 6


@pytest.mark.parametrize("kind", ["refused", "500", "only images"])
def test_an_outage_pauses_shows_its_cause_and_uses_up_no_attempts(run, teacher, caplog, kind):
    def break_and_mend():
        wait_for(lambda: len(teacher.calls) >= 3)
        if kind == "refused":
            teacher.stop()
        else:
            teacher.outage = lambda call: error(500, "engine died") if kind == "500" or call.image else None
        wait_for(lambda: "is down" in caplog.text)
        teacher.outage = lambda call: None
        if kind == "refused":
            teacher.start()

    teacher.delay_s = 0.1
    threading.Thread(target=break_and_mend, daemon=True).start()
    assert run(concurrency=2, faults={"attempts": 1})["inputs"]["usable_first_try"] == 12
    assert ("connection refused" if kind == "refused" else "engine died") in caplog.text


def test_a_long_outage_stops_the_run_and_it_resumes(run, teacher, out):
    teacher.outage = lambda call: error(503, "engine died") if len(teacher.answered) >= 4 else None
    with pytest.raises(TeacherError, match=r"No server has answered for 0\.3 s.*engine died"):
        run(concurrency=1, faults={"outage_wait_s": 0.3})
    assert distill.build(out)["pairs"] == {"read": 6, "written": 2, "dropped": 0, "pending": 4}
    teacher.outage = lambda call: None
    assert run()["pairs"]["written"] == 6
    assert list(teacher.answered.values()) == [1] * 12


def test_a_server_that_comes_back_with_other_flags_is_probed_anew(run, teacher):
    def script(call):
        teacher.budget = "refused"

    teacher.script = script
    assert run(concurrency=1)["inputs"]["usable_first_try"] == 12


def test_a_hung_engine_whose_health_passes_is_noticed(run, teacher):
    teacher.outage = lambda call: HANG if teacher.answered else None
    with pytest.raises(TeacherError, match="seems hung"):
        run(concurrency=1, faults={"stall_s": 0.4, "outage_wait_s": 0.3})


def test_what_a_hung_engine_swallowed_is_sent_again_once_it_is_back(run, teacher, caplog):
    teacher.outage = lambda call: HANG if teacher.answered and "seems hung" not in caplog.text else None
    assert run(concurrency=1, faults={"stall_s": 0.4})["inputs"]["usable_first_try"] == 12


def test_a_slow_server_is_not_taken_for_a_hung_one(run, teacher):
    teacher.delay_s = 1.5
    assert run(faults={"stall_s": 0.5, "outage_wait_s": 0})["pairs"]["written"] == 6
    assert len(teacher.calls) == 12


def test_a_server_that_is_busy_with_others_is_waited_for_while_it_makes_tokens(run, teacher):
    teacher.slots, teacher.probe_delay_s, teacher.making_tokens = 8, 1, True
    assert run(faults={"stall_s": 0.75, "outage_wait_s": 0})["pairs"]["written"] == 6


def test_the_requests_on_a_hung_server_move_to_another(run, teacher):
    hung = StandIn()
    try:
        hung.slots, teacher.delay_s = 8, 0.1
        hung.outage = lambda call: HANG if hung.calls else None
        summary = run(endpoints=[teacher.url, hung.url], concurrency=1, faults={"stall_s": 0.4})
        assert hung.calls and summary["inputs"]["usable_first_try"] == 12
    finally:
        hung.close()


def test_a_server_that_fails_on_every_grammar_is_used_without_one(run, teacher):
    teacher.outage = lambda call: error(500) if call.grammar else None
    assert run()["pairs"]["written"] == 6


def test_a_wrong_key_stops_the_run_and_no_key_is_stored_or_shown(run, teacher, out, monkeypatch):
    teacher.key = "right-secret"
    monkeypatch.setenv("DISTILL_API_KEY", "wrong-secret")
    with pytest.raises(TeacherError, match="refuses the API key") as stopped:
        run()
    assert "wrong-secret" not in str(stopped.value)
    monkeypatch.setenv("DISTILL_API_KEY", "right-secret")
    teacher.script = lambda call: (
        error(400, f"bad: {call.headers['Authorization']}") if "caption 0" in call.text else None
    )
    assert run()["pairs"]["written"] == 5
    assert not any(b"right-secret" in data for data in contents(out).values())


def test_openais_key_goes_to_openai_alone(run, teacher, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    run()
    assert teacher.calls and not any("Authorization" in call.headers for call in teacher.calls + teacher.probes)
    assert api_key("https://api.openai.com") == api_key("https://EU.api.openai.com/v1") == "secret"
    for url in ("http://api.openai.com", "https://api.openai.com.example", "https://example.org/api.openai.com"):
        assert api_key(url) == ""


@pytest.mark.parametrize("name", ["org/other-model", "glm-4.1v-thinking"])
def test_a_wrong_model_stops_the_run_before_any_request(run, teacher, name):
    with pytest.raises(TeacherError, match="serves teacher"):
        run(teacher=name)
    assert teacher.calls == []


def test_a_server_that_takes_no_images_stops_the_run(run, teacher):
    teacher.outage = lambda call: error(400, "not a multimodal model") if call.image else None
    with pytest.raises(TeacherError, match=r"refuses images.*not a multimodal model"):
        run()


def test_a_model_that_vanishes_stops_the_run(run, teacher):
    teacher.script = lambda call: setattr(teacher, "model", "another")
    with pytest.raises(TeacherError, match="does not know the model"):
        run(concurrency=1)
    assert len(teacher.calls) <= 3


def test_a_run_whose_first_inputs_nearly_all_fail_stops_and_shows_a_sample(run, teacher, tmp_path, caplog):
    teacher.script = lambda call: "I cannot help with that."
    with pytest.raises(TeacherError, match="190 of the first 200 inputs failed, most as refusal"):
        run(source=write_lines(tmp_path / "t.jsonl", text_rows(2000)), schema="k1", concurrency=8)
    assert "I cannot help with that." in caplog.text
    assert len(teacher.calls) < 4 * 300


@pytest.mark.parametrize(("concurrency", "most"), [(300, 300), (None, 256)])
def test_nothing_but_the_setting_caps_the_requests_in_flight(run, teacher, tmp_path, concurrency, most):
    teacher.delay_s = 2
    run(source=write_lines(tmp_path / "t.jsonl", text_rows(160)), concurrency=concurrency)
    assert teacher.most_open == most


def test_without_a_setting_the_requests_in_flight_follow_the_metrics(run, teacher, tmp_path):
    teacher.slots, teacher.delay_s = 40, 0.4
    run(source=write_lines(tmp_path / "t.jsonl", text_rows(150)))
    assert 40 < teacher.most_open <= 80


def test_metrics_are_summed_over_engines():
    text = (
        b"# HELP vllm:num_requests_running Running.\n"
        b'vllm:num_requests_running{engine="0",model_name="a b"} 3.0\n'
        b'vllm:num_requests_running{engine="1",model_name="a b"} 4.0\n'
        b'vllm:num_requests_waiting{engine="0"} 2.0\n'
        b'vllm:num_requests_waiting_by_reason{reason="capacity"} 2.0\n'
        b'vllm:generation_tokens_total{engine="0"} 1.5e+06\n'
    )
    assert read_load(text) == Load(7, 2, 1.5e6)
    assert read_load(b"<html>") is None


def test_two_clients_of_one_server_together_keep_the_queue_at_half():
    assert next_limit(100, 100, Load(100, 100, 0)) == 75
