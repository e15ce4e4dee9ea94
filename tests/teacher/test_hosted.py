"""Hosted APIs: what each takes, how each says no, and how each thinks."""

import itertools

import pytest
from aiohttp import web
from samples import caption_rows, contents, read_lines, records, row, shard_rows, snapshot, text_rows, write_lines
from standins.hosted import APIS, THINKING, openai_error
from standins.server import evidence_for

import distill
from distill import TeacherError, UsageError
from distill.teacher.api import api_at_host, api_at_path, api_key
from distill.teacher.prices import listed_price

NOT_SENT = {
    "OpenAI": "temperature, top_p, top_k, min_p, repetition_penalty, presence_penalty",
    "Gemini": "seed, top_k, min_p, repetition_penalty, presence_penalty",
    "OpenRouter": "",
    "DashScope": "min_p",
    "Zai": "seed, top_k, min_p, repetition_penalty, presence_penalty, thinking_token_budget",
    "Stranger": "seed, top_p, top_k, repetition_penalty, presence_penalty, thinking_token_budget",
}


@pytest.mark.parametrize("name", APIS)
def test_a_run_gets_through_the_rate_limit_the_filter_and_an_empty_account(run, hosted, tmp_path, out, caplog, name):
    rows = [*caption_rows(12), row("something forbidden.", "", "an answer.")]
    api = hosted(name)
    settings = api.settings | {"source": snapshot(tmp_path / "pairs", {"MSCOCO_t2i": rows}), "price": "2,10"}
    api.limit, api.delay_s, api.credit = 8, 0.02, 0.02
    api.script = lambda call: "No." if "caption 3 " in call.text and not call.rung else None
    with pytest.raises(TeacherError, match="no money or quota left"):
        run(**settings, faults={"backoff_s": 0.05, "outage_wait_s": 0})
    assert distill.status(out)["inputs"]["dropped"] == sum("forbidden" in call.text for call in api.calls)
    assert 0 < len(records(out)) < 25
    api.credit = 1
    summary = run(**settings, faults={"backoff_s": 0.05, "outage_wait_s": 0})
    assert summary["pairs"] == {"read": 13, "written": 12, "dropped": 1, "pending": 0}
    assert [each["reason"] for each in read_lines(out / "rejects.jsonl")] == ["content_filter"]
    assert sum("forbidden" in call.text for call in api.calls) == 1
    assert len(api.calls) == len({call.key for call in api.calls})  # nothing that was paid for is lost
    assert api.turned_away and "is down" not in caplog.text and api.paths["/metrics"] <= 4
    assert distill.status(out)["cost"]["total"] == pytest.approx(api.bill)
    replies = [record for record in records(out) if record["type"] == "reply" and not record["rung"]]
    assert {record["reply"]["model"] for record in replies} == {api.version_named}
    assert {", ".join(record["sent"].get("not_sent", ())) for record in replies} == {NOT_SENT[name]}
    assert (f"are not sent: {NOT_SENT[name]}." in caplog.text) == bool(NOT_SENT[name])


SENT = {
    "OpenAI": {"reasoning_effort": "low", "max_completion_tokens": 4096},
    "Gemini": {"extra_body": {"google": {"thinking_config": {"thinking_budget": 300}}}},
    "OpenRouter": {"reasoning": {"enabled": True, "max_tokens": 300}, "top_k": 0},
    "DashScope": {"enable_thinking": True, "thinking_budget": 300},
    "Zai": {"thinking": {"type": "enabled"}, "temperature": 0.8},
    "Stranger": {"thinking": {"type": "enabled"}, "max_completion_tokens": 4096},
}


@pytest.mark.parametrize("name", APIS)
def test_each_api_gets_its_own_switch_and_budget(run, hosted, out, name):
    api = hosted(name)
    settings = api.settings
    thinking = run(**settings, thinking="on", thinking_budget=300)["tokens"]["completion"]
    assert all(SENT[name].items() <= call.body.items() for call in api.calls)
    api.calls.clear()
    assert thinking - run(**settings, thinking="off")["tokens"]["completion"] == pytest.approx(12 * 60, abs=24)
    assert len(api.calls) == 12 and all(api.is_off(call.body) for call in api.calls)
    run(**api.settings | {"teacher": None})  # the folder keeps the switch
    assert len(api.calls) == 12


def test_a_teacher_file_names_the_api_behind_a_gateway(run, hosted):
    api = hosted("OpenAI")
    run(**api.settings | {"teacher": {"model": api.model, "api": "openai"}})
    assert api.paths["/metrics"] == 0 and api.paths["/v1/chat/completions"] <= 12 + 9
    with pytest.raises(UsageError, match="The APIs are dashscope, gemini"):
        run(teacher={"api": "opnai"})


def test_a_model_that_goes_on_thinking_is_not_paid_as_one_that_does_not(run, hosted):
    api = hosted("DashScope")
    api.has_switch = False
    with pytest.raises(UsageError, match="has no switch"):
        run(**api.settings, thinking="off")
    assert not api.calls


def test_a_model_that_must_stream_to_think_is_streamed(run, hosted, out):
    api = hosted("DashScope")
    api.must_stream = True
    summary = run(**api.settings, price="2,10", build={"variants": ["cot-trailing"]})
    assert summary["inputs"]["usable_first_try"] == 12
    assert shard_rows(out, "cot-trailing")[0]["qry_target"] == f"{THINKING}<SUM>"
    assert distill.status(out)["cost"]["total"] == pytest.approx(api.bill)


@pytest.mark.parametrize(
    ("name", "changes", "returns"),
    [
        ("OpenAI", {}, "returns none"),
        ("Gemini", {}, "only a summary"),
        ("OpenRouter", {"version_named": "google/gemini-2.5-pro"}, "only a summary"),
        ("Stranger", {"thinking_tokens": lambda call: 900}, "only a summary"),
        ("Zai", {"thinking_field": None}, "returns none"),
    ],
)
def test_a_teacher_without_whole_thinking_is_refused_for_cot_before_it_is_paid(
    run, hosted, out, name, changes, returns
):
    vars(api := hosted(name)).update(changes)
    with pytest.raises(UsageError, match=returns):
        run(**api.settings, build={"variants": ["cot-trailing"]})
    assert len(api.calls) <= 1 and not records(out)
    run(**api.settings, build={"variants": ["semantic-boundary"]})
    with pytest.raises(UsageError, match="has none"):  # nor does a summary become a chain of thought later
        distill.build(out, variants=["cot-trailing"])


def test_geminis_summary_in_the_content_is_kept_apart(run, hosted, out):
    api = hosted("Gemini")
    api.script = lambda call: f"<thought>In short.</thought>{evidence_for(call)}"
    assert run(**api.settings)["inputs"]["well_formed_first_try"] == 12
    assert {(each["reply"]["thinking"], each["reply"]["thinking_summary"]) for each in records(out)} == {
        ("", "In short.")
    }


ERRORS_IN_A_200 = [
    {"error": {"code": 502, "message": "The provider is away."}},
    {"choices": [{"error": {"code": 500, "message": "Cut."}, "finish_reason": "error", "message": {"content": "[En"}}]},
    {"choices": [{"finish_reason": "network_error", "message": {"content": "[Entity] half"}}]},
]


@pytest.mark.parametrize("body", ERRORS_IN_A_200)
def test_an_error_in_a_200_is_retried_and_uses_up_no_rung(run, hosted, body):
    api, count = hosted("OpenRouter"), itertools.count()
    api.script = lambda call: web.json_response(body) if next(count) < 3 else None
    assert run(**api.settings)["inputs"]["usable_first_try"] == 12


def test_a_filter_that_stops_a_repair_names_the_drop_and_retry_failed_asks_again(run, hosted, out):
    api = hosted("Zai")
    stopped = {"choices": [{"finish_reason": "sensitive", "message": {"content": ""}}]}
    api.script = lambda call: (
        None if "caption 1" not in call.text else web.json_response(stopped) if call.rung else "No."
    )
    assert (
        run(**api.settings)["reasons"] == {"content_filter": 1} and sum("caption 1" in c.text for c in api.calls) == 2
    )
    api.script = lambda call: None
    assert run(**api.settings, retry_failed=True)["pairs"]["written"] == 6


def test_a_value_that_only_repairs_have_is_probed_too(run, hosted):
    api = hosted("Zai")
    api.script = lambda call: None if call.rung else "No."
    teacher = {"model": api.model, "repair_sampling": {"temperature": 1.3}}
    assert run(**api.settings | {"teacher": teacher})["inputs"]["usable_by_rung"] == {"1": 12}
    assert {(call.rung, call.body.get("temperature")) for call in api.calls} == {(0, 0.8), (1, None)}


def test_a_teachers_own_fields_are_sent_and_are_part_of_the_recipe(run, hosted):
    api = hosted("Stranger")
    run(**api.settings)
    run(**api.settings | {"teacher": {"model": api.model, "fields": {"safe_mode": False}}})
    assert [call.body.get("safe_mode") for call in api.calls] == [None] * 12 + [False] * 12
    for fields, said in (
        ({"x": 1}, "teacher's fields x"),
        ({"n": 9}, "sets n"),
        ({"a": {"api_key": "k"}}, "no secret"),
    ):
        with pytest.raises(distill.DistillError, match=said):
            run(**api.settings | {"teacher": {"model": api.model, "fields": fields}})


def test_a_new_version_in_mid_run_is_noticed(run, hosted, out, caplog):
    api = hosted("OpenAI")
    api.script = lambda call: setattr(api, "version_named", "gpt-5.1-0202") if len(api.calls) == 9 else None
    assert run(**api.settings, concurrency=1)["model_versions"] == {"gpt-5.1-0101": 8, "gpt-5.1-0202": 4}
    assert "now answers as gpt-5.1-0202, and before as gpt-5.1-0101" in caplog.text
    assert [record["reply"]["model"][-4:] for record in records(out)] == ["0101"] * 8 + ["0202"] * 4


def test_rpm_keeps_under_the_limit_and_waiting_is_no_time_out(run, hosted, tmp_path):
    api = hosted("Zai")
    api.limit, api.window_s = 24, 1
    source = write_lines(tmp_path / "t.jsonl", text_rows(20))
    summary = run(**api.settings, source=source, rpm=1200, faults={"request_timeout_s": 1, "stall_s": 1})
    assert summary["requests"] == len(api.calls) == 40 and not api.turned_away


def test_a_limit_that_lasts_for_hours_stops_the_run_with_its_cause(run, hosted, out):
    api = hosted("OpenAI")
    api.script = lambda call: openai_error(
        429, "Requests per day.", code="rate_limit_exceeded", **{"Retry-After": "7200"}
    )
    with pytest.raises(TeacherError, match=r"lets nothing through.*Requests per day"):
        run(**api.settings)
    assert distill.status(out)["inputs"]["dropped"] == 0


@pytest.mark.parametrize(
    ("url", "name", "variable"),
    [
        ("https://api.openai.com", "openai", "OPENAI_API_KEY"),
        ("https://generativelanguage.googleapis.com/v1beta/openai", "gemini", "GEMINI_API_KEY"),
        ("https://openrouter.ai/api", "openrouter", "OPENROUTER_API_KEY"),
        ("https://dashscope-intl.aliyuncs.com/compatible-mode", "dashscope", "DASHSCOPE_API_KEY"),
        ("https://api.z.ai/api/paas/v4", "zai", "ZAI_API_KEY"),
    ],
)
def test_an_api_is_known_by_its_host_and_its_key_goes_nowhere_else(monkeypatch, url, name, variable):
    monkeypatch.setenv(variable, "its own")
    assert api_at_host(url).name == name and api_key(url) == "its own"
    scheme, _, host, *path = url.split("/")
    for other in (f"http://{host}", f"{scheme}//{host}.example", "/".join(["https://gateway.example", *path])):
        assert api_key(other) == ""
    monkeypatch.setenv("DISTILL_API_KEY", "another server's")
    assert api_key(url) == "its own"


def test_the_bundled_list_prices_a_known_model_and_guesses_at_no_other():
    def price(url, model):
        return listed_price(url, api_at_host(url) or api_at_path(url), model)

    mini = price("https://api.openai.com", "gpt-4.1-mini")
    assert (mini.prompt, mini.completion, mini.cached) == (0.4, 1.6, 0.1)
    assert price("https://generativelanguage.googleapis.com/v1beta/openai", "models/gemini-2.5-flash").completion == 2.5
    assert price("https://api.openai.com", "sightseer") is None
    assert price("https://open.bigmodel.cn/api/paas/v4", "glm-4.6v") is None  # Z.ai's price is not Zhipu's
    assert price("https://my.example", "gpt-4.1-mini") is None


def test_the_key_is_in_no_file(run, hosted, out, monkeypatch):
    api = hosted("OpenRouter")
    monkeypatch.setenv("DISTILL_API_KEY", "sk-very-secret")
    echo = lambda call: api.error(403, call.headers["Authorization"], {"reasons": []})  # noqa: E731
    api.script = lambda call: echo(call) if "caption 1" in call.text else None
    assert run(**api.settings)["reasons"] == {"content_filter": 1}
    assert not any(b"very-secret" in data for data in contents(out).values())
