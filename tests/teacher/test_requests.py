"""Requests as real chat templates and other servers read them."""

import jinja2
import pytest
from samples import all_kinds, snapshot

import distill
from distill import UsageError

# Like GLM's, it joins the parts of a user's turn, and prints any other content as it gets it.
LIKE_GLM = jinja2.Template(
    "{% for message in messages %}<|{{ message.role }}|>\n"
    "{% if message.role == 'user' %}"
    "{% for part in message.content %}{{ part.text if part.type == 'text' else '<|picture|>' }}{% endfor %}"
    "{% else %}{{ message.content }}{% endif %}{% endfor %}"
)


def rendered(messages):
    """vLLM makes a list of parts of every string first."""
    as_parts = [
        each | {"content": [{"type": "text", "text": each["content"]}]} if isinstance(each["content"], str) else each
        for each in messages
    ]
    return LIKE_GLM.render(messages=as_parts)


def test_the_template_prints_a_system_message_as_a_list():
    assert "[{'type': 'text', 'text': 'a\\nb'}]" in rendered([{"role": "system", "content": "a\nb"}])


def test_on_every_rung_the_teacher_reads_plain_text_with_the_fixed_wording_before_the_image(run, teacher, tmp_path):
    teacher.script = lambda call: "No." if call.rung < 3 else None
    run(source=snapshot(tmp_path / "kinds", all_kinds()))
    assert {call.rung for call in teacher.calls} == {0, 1, 2, 3}
    for call in teacher.calls:
        prompt = rendered(call.body["messages"])
        assert "\\n" not in prompt and "'type'" not in prompt and prompt.count("<|user|>") == 1
        opening = call.opening and f"{call.opening}\n\n"
        assert prompt == f"<|user|>\n{opening}{'<|picture|>' if call.image else ''}{call.text}"
        assert ("<ENT>\n[Attribute]" in call.opening) == (call.rung < 3)


def test_a_users_own_system_block_opens_the_turn(run, teacher, tmp_path):
    (tmp_path / "text.j2").write_text(
        '{% extends "base.j2" %}{% block task %}Mind the verbs.{% endblock %}'
        "{% block user %}Say: {{ text }}{% endblock %}{% block question %}{{ text }}?{% endblock %}"
    )
    assert run(prompts=tmp_path)["pairs"]["written"] == 6
    assert sum("Mind the verbs." in call.opening and call.text.startswith("Say: ") for call in teacher.calls) == 6


def test_sglang_gets_a_top_k_that_it_takes_and_its_own_grammar_field(run, teacher):
    teacher.takes_top_k_0, teacher.grammar_field = False, "regex"
    teacher.script = lambda call: None if "regex" in call.body else "No."
    assert run()["inputs"]["usable_by_rung"] == {"2": 12}
    assert {call.body["top_k"] for call in teacher.calls + teacher.probes} == {-1}


@pytest.mark.parametrize(
    ("served_at", "typed"),
    [
        ("/api/paas/v4", "/api/paas/v4/"),
        ("/api/paas/v4", "/api/paas/v4/chat/completions"),
        ("/v1beta/openai", "/v1beta/openai"),
        ("/team", "/team"),
        ("/team/v1", "/team"),
        ("/v2/team/v1", "/v2/team/v1"),
        ("/v1", "/v1/chat/completions"),
    ],
)
def test_the_api_is_found_under_any_base(run, teacher, served_at, typed):
    teacher.stop()
    teacher.api_path = served_at
    teacher.start()
    assert run(endpoints=[teacher.url + typed])["pairs"]["written"] == 6


def test_an_api_that_lists_no_models_needs_the_teachers_name(run, teacher):
    teacher.lists_models = False
    with pytest.raises(distill.TeacherError, match="does not know the model or the path"):
        run()
    assert run(teacher="teacher")["pairs"]["written"] == 6


MISTYPED = [
    "me:secret@host:8000",
    "http://me:secret@host:8000",
    "http:/me:secret@host",
    "http://me:sec/ret@host:8000",
    "http://me:secret",
    "http://[me:secret]",
    "secret:8000",
    "http://host/?key=secret",
    "http://host#secret",
]


@pytest.mark.parametrize("url", MISTYPED)
def test_a_mistyped_endpoint_is_refused_and_not_repeated(url):
    for make, refusal in ((distill.Config.load, UsageError), (distill.Config, ValueError)):
        with pytest.raises(refusal, match="URL") as refused:
            make(source="pairs.csv", out="run", endpoints=[url])
        assert "sec" not in str(refused.value).replace("no secret", "")


@pytest.mark.parametrize("command", ["run", "preview"])
def test_the_command_does_not_print_a_password_either(cli, source, command):
    done = cli(command, source, "--out", "run", "--endpoint", "me:hunter2@host:8000", status=2)
    assert "DISTILL_API_KEY" in done.stderr and "hunter2" not in done.stdout + done.stderr
