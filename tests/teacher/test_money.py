"""What a run costs, and the limit on that."""

import json
import random
import shutil

import pytest
from samples import api_process, caption_rows, snapshot, text_rows, wait_for, write_lines
from standins.server import RESET

import distill
from distill import TeacherError, UsageError
from distill.core.money import Price, Usage, money
from distill.preview.stage import preview


def spent(out):
    return distill.status(out)["cost"]


@pytest.fixture
def costly(hosted):
    """Its replies differ in length and time, one first try in five needs repair, and some think to the very end."""

    def start(name):
        api = hosted(name)
        api.image_tokens = 800
        api.thinking_tokens = lambda call: random.Random(call.key).choice([40, 300, 900, 2000])
        api.delay_s = lambda call: random.Random(call.key).uniform(0.01, 0.15)
        api.script = lambda call: "No." if call.key[0] in "012" else None
        return api

    return start


def test_the_bill_never_passes_the_limit_over_kills_partitions_and_resumes(costly, run, tmp_path, out):
    api, luck, limit = costly("Gemini"), random.Random(0), 3.0
    source = snapshot(tmp_path / "pairs", {"MSCOCO_t2i": caption_rows(250)})
    settings = api.settings | {"source": source, "price": "2,10", "max_cost": limit, "concurrency": 32}
    for _ in range(2):
        until = len(api.calls) + luck.randint(15, 40)
        processes = [api_process("ask", **settings, out=out, partition=f"{n}/2") for n in range(2)]
        wait_for(lambda until=until: len(api.calls) >= until)
        for process in processes:
            process.kill()
            process.wait()
        cost = spent(out)
        assert cost["total"] <= api.bill + 1e-9 <= cost["total"] + cost["unconfirmed"] < 0.75 * limit
    for process in [api_process("ask", **settings, out=out, partition=f"{n}/3") for n in range(3)]:
        assert process.wait() != 0
    cost = spent(out)
    assert api.bill <= cost["total"] + cost["unconfirmed"] <= limit < cost["total"] + cost["unconfirmed"] + 0.1
    assert run(**settings | {"max_cost": 20})["pairs"]["written"] == 250


@pytest.mark.parametrize("name", ["Gemini", "DashScope"])
def test_with_no_kill_the_cost_is_the_bill_and_a_higher_limit_resumes(costly, run, tmp_path, out, name):
    api = costly(name)
    settings = api.settings | {"source": snapshot(tmp_path / "pairs", {"MSCOCO_t2i": caption_rows(40)})}
    with pytest.raises(TeacherError, match=r"Stopped at --max-cost \$0.400"):
        run(**settings, price="2,10", max_cost=0.4)
    assert 0.3 < api.bill <= 0.4 and spent(out)["total"] == pytest.approx(api.bill) and not spent(out)["unconfirmed"]
    with pytest.raises(TeacherError, match="--max-cost"):  # the folder keeps the price and the limit
        run(**settings)
    assert api.bill <= 0.4
    assert run(**settings, max_cost=5)["pairs"]["written"] == 40
    assert spent(out)["total"] == pytest.approx(api.bill)


def test_a_limit_that_stops_a_run_at_once_is_kept_and_needs_a_price(hosted, run, out, tmp_path):
    api = hosted("Stranger")
    run(**api.settings, limit=2)
    assert spent(out) is None
    with pytest.raises(UsageError, match="Give --price"):
        run(**api.settings, max_cost=1)
    before = api.bill
    for flags in ({"price": [2, 10], "max_cost": before}, {}):
        with pytest.raises(TeacherError, match="Stopped at --max-cost"):
            run(**api.settings, **flags)
    assert spent(out)["total"] == pytest.approx(before) == api.bill  # the price covers what was asked without one


def test_replies_that_no_process_has_accounted_for_are_counted_once(run, out):
    run()
    shutil.rmtree(out / "spending")
    for _ in range(2):
        run(price="1,10")
        assert spent(out)["total"] == pytest.approx(12 * (200 + 600) / 1e6)


def test_a_request_that_was_cut_off_counts_as_unconfirmed(teacher, run, out):
    teacher.script = lambda call: RESET if call is teacher.calls[0] else None
    run(price="0,10")
    assert spent(out)["unconfirmed"] >= 4096 * 10 / 1e6
    assert spent(out)["total"] == pytest.approx((12 + len(teacher.probes)) * 60 * 10 / 1e6)


def test_openrouter_says_its_own_price_and_cost(hosted, run, out):
    api = hosted("OpenRouter")
    api.script = lambda call: setattr(api, "price", (3, 15))  # a dearer provider takes over
    run(**api.settings, max_cost=1)
    assert spent(out)["total"] == pytest.approx(api.bill)


def test_a_price_and_an_amount_as_people_write_them():
    price = distill.Config.load(out="o", price="$2, 10, 0.5").price
    assert price.of(Usage(prompt=1_000_000, completion=100_000, cached=400_000)) == pytest.approx(1.2 + 0.2 + 1)
    assert price == Price(prompt=2, completion=10, cached=0.5)
    assert list(map(money, (0, 0.000123, 0.5, 1234.567))) == ["$0.00", "$0.000123", "$0.500", "$1,234.57"]
    for wrong in (
        {"price": "2"},
        {"price": "a,b"},
        {"price": "-1,2"},
        {"price": "nan,1"},
        {"max_cost": -1},
        {"rpm": 0},
    ):
        with pytest.raises(UsageError, match=next(iter(wrong))):
            distill.Config.load(out="o", **wrong)


def test_a_preview_projects_money_and_the_time_under_a_rate_limit(cli, hosted, run, tmp_path, out):
    api, source = hosted("Zai"), write_lines(tmp_path / "t.jsonl", text_rows(2000))
    command = "preview", source, "--out", out, "--endpoint", api.base, "--teacher", api.model, "--limit", 30

    def projected(name):
        return json.loads((out / "preview.json").read_text())["projection"][name]["expected"]

    api.headers = {"x-ratelimit-limit-requests": "300"}
    said = cli(*command, "--price", "2,10").stdout
    assert projected("hours") == pytest.approx(4000 / 300 / 60) and "rate limit of 300 requests a minute" in said
    assert projected("cost") == pytest.approx(4000 * api.bill / (60 + len(api.probes) / 4), rel=0.1)
    assert f"spent in this folder    {money(api.bill)} in all" in said
    cli(*command, "--rpm", 50)
    assert projected("hours") == pytest.approx(4000 / 50 / 60) and len(api.calls) == 60


def test_a_preview_measures_a_limit_that_is_not_announced(hosted, tmp_path, out):
    api, source = hosted("Gemini"), write_lines(tmp_path / "t.jsonl", text_rows(500))
    api.limit, api.window_s = 20, 1
    found = preview(distill.Config.load(**api.settings, source=source, out=out), 40, visible=False)
    assert (
        found.speed.most_rpm < 1.5 * 1200 and found.projection["hours"].expected >= 1000 / found.speed.most_rpm / 60.1
    )


def test_the_judge_is_counted_and_keeps_to_the_limit_in_a_run_and_after_it(run, verify, teacher, judge, out, tmp_path):
    def bill(server, of_a_call, price):
        probes = sum(len(f"{probe.opening} {probe.text}".split()) + 64 * bool(probe.image) for probe in server.probes)
        prompt, completion = probes + len(server.calls) * of_a_call[0], 60 * len(server.probes)
        return (prompt * price[0] + (completion + len(server.calls) * of_a_call[1]) * price[1]) / 1e6

    cost = run(price="2,10", verify=True, judge={"endpoints": [judge.url]})["cost"]
    assert cost["teacher"] == pytest.approx(bill(teacher, (200, 60), (2, 10)))
    assert cost["judge"] == pytest.approx(bill(judge, (90, 1), (2, 10))) and len(judge.calls) == 60
    judge.calls, judge.probes = [], []
    before = run(out=(other := tmp_path / "other"), price="2,10", max_cost=0.15)["cost"]["total"]
    with pytest.raises(TeacherError, match=r"Stopped at --max-cost \$0.150"):
        verify(other, price="30,30")
    assert judge.calls and before + bill(judge, (90, 1), (30, 30)) == pytest.approx(spent(other)["total"])
    assert spent(other)["total"] <= 0.15
    assert verify(other, max_cost=2)["inputs"]["scored"] == 12  # at the price that it had
    assert spent(other)["judge"] == pytest.approx(bill(judge, (90, 1), (30, 30)))


def test_a_hosted_teachers_key_does_not_go_to_the_judge(run, verify, hosted, judge, monkeypatch):
    api = hosted("OpenAI")
    monkeypatch.setenv("DISTILL_API_KEY", "the-teachers")
    run(**api.settings, limit=1, verify=True, judge={"endpoints": [judge.url]})
    run(**api.settings, limit=2)
    verify()
    assert {call.headers.get("Authorization") for call in judge.calls + judge.probes} == {None}
    monkeypatch.setenv("DISTILL_JUDGE_API_KEY", judge_key := "the-judges")
    judge.key = judge_key
    run(**api.settings, limit=3, verify=True, judge={"endpoints": [judge.url]})
    assert len(judge.calls) == 30 and api.keys == {"Bearer the-teachers"}


def test_money_is_in_the_bar_the_closing_lines_status_compare_the_card_and_the_methods(
    cli, run, hosted, source, out, tmp_path
):
    api = hosted("Zai")
    api.script = lambda call: api.filtered() if "caption 5" in call.text else None
    command = "run", source, "--out", out, "--endpoint", api.base, "--teacher", api.model, "--min-usable", 0
    stopped = cli(*command, "--price", "2,10", "--max-cost", 0.058, status=3)
    assert "Give a higher --max-cost" in stopped.stderr and "same command" not in stopped.stderr
    done = cli("run", "--out", out, "--max-cost", 1)
    total = f"{money(api.bill)} in all"
    assert f"tok/s, {money(api.bill)}]" in done.stderr and f"spent      {total}" in done.stdout
    assert "prompt tokens" in done.stdout and "--retry-failed" in done.stdout and "not sent   min_p" in done.stdout
    assert total in cli("status", out).stdout and total in (out / "README.md").read_text()
    methods = distill.describe(out)
    assert total in methods and "did not take min_p" in methods and "seed of its own" not in methods
    assert f"name their model as {api.version_named} (11)" in methods
    tokens = run(out=tmp_path / "free")["tokens"], json.loads((out / "summary.json").read_text())["tokens"]
    costs = [each["cost"] for each in distill.compare(tmp_path / "free", out)["runs"]]
    assert costs == [None, pytest.approx((2 * tokens[1]["prompt"] + 10 * tokens[1]["completion"]) / 1e6)]
    assert money(costs[1] * 1000 / 6) in cli("compare", tmp_path / "free", out, "--format", "markdown").stdout
