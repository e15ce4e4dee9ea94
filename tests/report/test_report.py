"""`report` and `compare`: their figures, and their pages in a real browser."""

import json
import random
import shutil
from io import BytesIO
from pathlib import Path

import pytest
from PIL import Image
from samples import ROOT, TOKENS, R, caption_rows, picture, row, shard_rows, snapshot, target, write_lines
from standins.server import completion, error, evidence_for

import distill
from distill import UsageError, compare, write_report
from distill.targets.variants import VARIANTS

HOSTILE = "</pre><script>window.harmed = 1</script><img src=x onerror='harmed = 1'> {{ 7 * 7 }} <!-- gallery -->"


def uneven(call):
    """In CIRR the first query is refused for good, and the second repaired."""
    if "caption 0 of CIRR" in call.text:
        return "I cannot help with that."
    if "caption 1 of CIRR" in call.text and not call.rung:
        return completion(target(summary="[]"), reasoning="Too hasty.", thinking_tokens=20)
    return completion(evidence_for(call), reasoning="A kettle, I think.", thinking_tokens=20)


@pytest.fixture
def two_subsets(run, teacher, tmp_path, tokenizer):
    source = snapshot(tmp_path / "two", {"CIRR": caption_rows(5, "CIRR"), "WebQA": caption_rows(10, "WebQA")})
    (source / "images/WebQA/Train/9.jpg").write_bytes(b"")
    teacher.script = uneven
    return run(source=source, build={"tokenizer": tokenizer, "seed": 3})


def test_a_run_ends_with_a_report_whose_figures_are_the_runs(browser, two_subsets, out):
    browser.open(out / "report.html")
    assert browser.requests() == [(out / "report.html").as_uri()] and not browser.errors()
    assert browser.each(".funnel .number") == ["15", "14", "14", "13"]
    assert browser.each("#funnel .key span") == ["12 on the first try", "1 repaired", "2 dropped"]
    rates = browser.each("#rates tbody tr", "[...e.querySelectorAll('.rate')].map(rate => rate.title)")
    assert rates[0] == ["27 of 28", "26 of 28", "27 of 28"]
    assert rates[3:5] == [["4 of 5", "3 of 5", "4 of 5"], ["5 of 5"] * 3]
    assert sorted(browser.each(".reason code")) == ["empty", "empty_image", "malformed", "refusal"]
    assert "I cannot help with that." in browser.run("refusals.textContent")
    thinking, answers, repairs = (int(text.split()[0].replace(",", "")) for text in browser.each("#tokens .key span"))
    assert (thinking, answers) == (27 * 20, 27 * 40 + 60)
    assert thinking + answers + repairs == two_subsets["tokens"]["completion"]
    assert browser.each("#lengths .histogram", "e.ariaLabel") == ["median 7"] * 5
    orders = [each[f"{role}_order"] for each in shard_rows(out, "mixed-boundary") for role in ("qry", "pos")]
    cells = [sum(order[line] == unit for order in orders) for unit in range(5) for line in range(5)]
    assert browser.each(".heat td", "+e.title") == cells


def test_the_gallery_filters_and_shows_the_very_targets_of_the_shards(browser, two_subsets, out):
    browser.open(out / "report.html")
    assert len(browser.each("article")) == 12
    browser.run("document.getElementById('more').click()")
    assert len(browser.each("article")) == 15
    browser.choose("outcome", "dropped")
    assert browser.each("article h3 small") == ["row 0", "row 9"]
    browser.choose("subset", "CIRR")
    assert browser.each("article h3 small") == ["row 0"]
    browser.choose("outcome", "repaired")
    assert browser.each("article img", "e.naturalWidth") == [64]
    assert browser.each(".thinking pre") == [] and len(browser.each("details.thinking")) == 2
    for variant in VARIANTS:
        browser.choose("variant", variant)
        stored = shard_rows(out, variant)[0]
        assert browser.each("figure pre", "e.textContent") == [stored["qry_target"], stored["pos_target"]]
        assert browser.each("figure .read") == list(TOKENS[-1:] if variant.endswith("trailing") else TOKENS) * 2
    assert not browser.errors()


def test_text_stays_text_and_no_page_is_wider_than_a_phone(browser, run, teacher, out, tmp_path):
    rows = [row(f"{HOSTILE} <ENT> <think> {n} {'w' * 300}", "", f"<|image_pad|> {n}", subset=HOSTILE) for n in range(3)]
    rows.append(row(R, '"><img src=x onerror=harmed=1>.jpg', "x", subset="other"))
    (tmp_path / "prompts").mkdir()
    (tmp_path / "prompts/text.j2").write_text(
        '{% extends "base.j2" %}{% block task %}{% raw %}' + HOSTILE + "{% endraw %}{% endblock %}"
        "{% block user %}{{ text }}{% endblock %}{% block question %}{{ text }}{% endblock %}"
    )
    teacher.script = lambda call: completion(
        target(detail="a <b>bold</b> & {{ x }}") if call.rung else HOSTILE, reasoning=HOSTILE
    )
    source = tmp_path / "t.jsonl"
    run(source=write_lines(source, rows[:3]), out=tmp_path / "plain")
    run(source=write_lines(source, rows), prompts=tmp_path / "prompts")
    compare(out, tmp_path / "plain")
    for page in ("report.html", "compare.html"):
        browser.open(out / page, width=360)
        browser.run("document.querySelectorAll('details').forEach(e => e.open = true)")
        assert browser.run("[window.harmed, document.scripts.length, document.images.length]") == [None, 1, 0]
        assert not browser.errors() and len(browser.requests()) == 1
        assert any(text.startswith(f"{HOSTILE} <ENT> <think> 0") for text in browser.each(".source .text"))
        assert HOSTILE in browser.each(".thinking pre") and "a <b>bold</b> & {{ x }}" in browser.each("dd")
        assert browser.run("document.documentElement.scrollWidth") == 360


def test_a_report_stays_under_10_mb_whatever_the_run_holds(run, teacher, out, tmp_path):
    noise = BytesIO()
    Image.frombytes("RGB", (320, 320), random.Random(0).randbytes(320 * 320 * 3)).save(noise, "JPEG")
    (tmp_path / "noise.jpg").write_bytes(noise.getvalue())
    rows = [row(f"q{n} " + "<" * 5000, "noise.jpg", f"a{n}", "noise.jpg", subset=f"s{n}") for n in range(130)]
    teacher.script = lambda call: completion(evidence_for(call), reasoning="&" * 20_000)
    run(source=write_lines(tmp_path / "t.jsonl", rows))
    page = (out / "report.html").read_text()
    assert 8e6 < len(page.encode()) < 10e6 and page.endswith("</html>")
    assert "(90 more)" in page


def test_a_report_needs_neither_the_images_nor_the_tokenizer(run, source, out, tokenizer, tmp_path):
    run(build={"tokenizer": shutil.copytree(tokenizer, tmp_path / "student").as_posix()})
    first = (out / "report.html").read_text()
    moved = Path(shutil.move(source, tmp_path / "moved"))
    shutil.rmtree(tmp_path / "student")
    assert write_report(out, images=moved).read_text() == first
    assert write_report(out).read_text().count("missing image") == 6
    (moved / "images/MSCOCO_t2i/Train/4.jpg").write_bytes(picture("new"))
    shutil.rmtree(out / "shards")
    page = write_report(out, images=moved).read_text()
    assert (page.count("changed since the run"), page.count("<img"), page.count("<figure")) == (1, 5, 12 * 4)


def test_unfinished_imported_and_old_runs_have_reports(run, out, tmp_path):
    run()
    distill.export(out, tmp_path / "x.json")
    distill.import_records(tmp_path / "x.json", tmp_path / "imported")
    assert "Imported targets cost no tokens" in write_report(tmp_path / "imported").read_text()
    old = shutil.copytree(ROOT / "tests/data/run-v1", tmp_path / "old")
    assert "<b>3</b>pairs written" in write_report(old).read_text()
    for lost in ("replies", "pairs"):
        shutil.rmtree(out / lost)
        assert "6 of 6 pairs are pending" in write_report(out).read_text()


def test_a_report_leaves_jax_and_so_the_gpu_alone(run, out, tmp_path, cli):
    run()
    (tmp_path / "site/jax").mkdir(parents=True)
    (tmp_path / "site/jax/__init__.py").write_text("raise SystemExit('JAX was imported')")
    assert cli("report", out, PYTHONPATH=str(tmp_path / "site")).stdout == f"{out / 'report.html'}\n"


def recall_of(run, teacher, tmp_path, rows, said):
    """Each input's Summary is `said[its text]`, and its other units are the same for all."""
    teacher.script = lambda call: target(summary=said[call.text.removeprefix("Text: ")])
    for name in "ab":
        run(source=write_lines(tmp_path / "t.jsonl", rows), out=tmp_path / name, checks={"skip": ["language"]})
    return compare(tmp_path / "a", tmp_path / "b")["runs"][0]["recall"]


def test_recall_counts_ties_as_misses_and_equal_candidates_as_one(run, teacher, tmp_path):
    said = {
        **{"q0": "a heron", "q1": "grey heron wading", "c0": "one heron"},  # two queries of one candidate: two hits
        **{"q2": "twin towers", "c1": "twin towers", "q3": "towers", "c2": "twin towers"},  # ties
        **{"q4": "heron again", "c3": "some badger"},  # finds another's
        **{"q5": "otter", "c4": "sleek otter", "c5": "wet stone"},  # finds one of its own two
        **{"q6": "灯台の写真", "c6": "白い灯台"},  # a script without spaces
    }
    pairs = ["00", "10", "21", "32", "43", "54", "55", "66", "00"]
    recall = recall_of(run, teacher, tmp_path, [row(f"q{q}", "", f"c{c}") for q, c in pairs], said)
    assert (recall["queries"], recall["candidates"], recall["chance"]) == (7, 7, pytest.approx(8 / 49, abs=1e-6))
    assert (recall["units"]["Summary"]["hits"], recall["units"]["Entity"]["hits"]) == (4, 0)


def test_recall_searches_within_a_subset_that_has_a_wrong_candidate(run, teacher, tmp_path):
    said = {"q0": "heron", "c0": "a heron", "q1": "otter", "c1": "an otter", "q2": "heron", "c2": "heron, heron"}
    rows = [row(f"q{n}", "", f"c{n}", subset=subset) for n, subset in enumerate("AAB")]
    recall = recall_of(run, teacher, tmp_path, rows, said)
    assert (recall["queries"], recall["candidates"], recall["overall"]["rate"]) == (2, 2, 1)


@pytest.fixture
def rivals(run, teacher, out, tmp_path):
    """A second run of more pairs, with another teacher, budget and text prompt, that drops one and repairs one."""
    run()
    prompt = (ROOT / "prompts/text.j2").read_text()
    (tmp_path / "prompts").mkdir()
    (tmp_path / "prompts/text.j2").write_text(prompt.replace("Invent nothing", "Imagine nothing"))
    teacher.model = "rival"
    teacher.script = lambda call: (
        error(400) if "caption 1" in call.text else "no" if "caption 2" in call.text and not call.rung else None
    )
    more = snapshot(tmp_path / "more", {"MSCOCO_t2i": caption_rows(9)})
    settings = {"sampling": {"thinking_budget_tokens": 64}}
    run(out=tmp_path / "rival", source=more, prompts=tmp_path / "prompts", teacher=settings)
    shutil.rmtree(tmp_path / "prompts")
    return out, tmp_path / "rival"


def test_a_comparison_is_on_the_shared_pairs_and_names_what_differs(rivals, cli):
    result = json.loads(cli("compare", *rivals, "--json").stdout)
    ours, theirs = result["runs"]
    assert (result["shared"], result["written_by_all"]) == (6, 5)
    assert theirs["pairs"] == {"read": 9, "written": 5, "dropped": 1}
    assert [(each["inputs"]["total"], each["requests"], each["recall"]["queries"]) for each in (ours, theirs)] == [
        (12, 12, 5)
    ] * 2
    assert (theirs["reasons"], theirs["first_try_reasons"]) == ({"rejected": 1}, {"malformed": 1})
    assert (ours["tokens"]["repairs"], theirs["tokens"]["repairs"]) == (0, 60)
    assert set(result["differences"]) == {"teacher", "source", "prompt.text", "sampling.thinking_budget_tokens"}
    assert result["differences"]["sampling.thinking_budget_tokens"] == [2048, 64]
    lines = [line.split() for line in cli("compare", *rivals).stdout.splitlines()]
    assert ["pairs", "written", "100.0%", "(61.0–100.0)", "83.3%", "(43.6–97.0)"] in lines
    assert ["teacher", "teacher", "rival"] in lines


def test_a_comparisons_page_sets_evidence_and_prompts_side_by_side(browser, rivals, tmp_path):
    compare(*rivals, to=tmp_path / "pages/c.html")
    browser.open(tmp_path / "pages/c.html")
    assert (browser.each("pre del"), browser.each("pre ins")) == (["Invent "], ["Imagine "])
    browser.choose("outcome", "written by some")
    assert browser.each("article .fault b") == ["rejected"]
    for shown, run in zip(
        browser.each(".versus + .versus .units", "e.querySelector('dd').innerText"), rivals, strict=True
    ):
        assert (f"[Entity] {shown} <ENT>" in shard_rows(rivals[0])[1]["pos_target"]) == (run == rivals[0])
    assert not browser.errors()


def test_runs_that_differ_only_in_their_repair_say_so(run, out, tmp_path):
    prompt = (ROOT / "prompts/text.j2").read_text()
    (tmp_path / "text.j2").write_text(prompt.replace("Sentence:", "Line:"))
    run()
    run(out=tmp_path / "b", prompts=tmp_path, teacher={"repair_sampling": {"temperature": 1}}, build={"max_rung": 1})
    differences = compare(out, tmp_path / "b")["differences"]
    assert set(differences) == {"repair_prompt.text", "repair_sampling.temperature", "max_rung"}


def test_a_pair_that_one_run_has_yet_to_finish_counts_in_none(run, out, tmp_path):
    run()
    run(out=tmp_path / "b/run", schema="k3")
    (replies,) = (tmp_path / "b/run/replies").iterdir()
    replies.write_text("".join(replies.read_text().splitlines(keepends=True)[:-1]))
    result = compare(out, tmp_path / "b/run")
    assert [each["inputs"]["total"] for each in result["runs"]] == [10, 10]
    assert [each["name"] for each in result["runs"]] == [f"{tmp_path.name}/run", "b/run"]
    replies.unlink()
    with pytest.raises(UsageError, match="yet to finish any pair"):
        compare(out, tmp_path / "b/run")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("report mmeb", "not a run folder"),
        ("compare mmeb", "two or more"),
        ("compare a b --to a/manifest.json", "an .html file"),
    ],
)
def test_a_wrong_argument_gets_one_line(cli, source, arguments, message):
    (line,) = cli(*arguments.split(), status=2).stderr.splitlines()
    assert message in line
