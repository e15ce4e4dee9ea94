"""The review page, in a real browser."""

import pytest
from samples import caption_rows, read_lines, row, shard_rows, snapshot, wait_for, write_lines
from standins.server import evidence_for

import distill
from distill import UsageError

MARKUP = "</script><img src=x onerror='harmed = 1'> {{ 7 * 7 }}"


@pytest.fixture
def page(run, verify, teacher, out):
    """Row 4 is the least supported, and then row 1."""
    weak = {"caption 4 ": {"detail": "a unicorn"}, "caption 1 ": {"relation": "support 0.3"}}
    teacher.script = lambda call: next((evidence_for(call, **weak[key]) for key in weak if key in call.text), None)
    run()
    verify()
    return distill.write_review(out)


def rows(browser):
    return [int(text.split()[1]) for text in browser.each("article .row")]


def test_it_is_offline_and_puts_the_least_supported_first(browser, page):
    browser.open(page)
    assert browser.requests() == [page.as_uri()] and not browser.errors()
    assert rows(browser) == [4, 1, 0, 2, 3, 5]
    assert browser.each("article img", "e.naturalWidth") == [64] * 6
    assert len(browser.each(".score.unsupported")) == 2
    browser.choose("show", "unsupported")
    assert rows(browser) == [4, 1]
    browser.choose("unit", "Relation")
    assert rows(browser) == [1]
    browser.open(page, width=390)
    browser.press("/", *"UNICORN")
    assert rows(browser) == [4] and browser.run("document.documentElement.scrollWidth") <= 390


def test_work_from_the_keyboard_outlives_a_reload_and_a_move_and_builds(browser, page, out, cli, tmp_path):
    before = shard_rows(out)
    browser.open(page)
    browser.press("e")
    browser.run("document.activeElement.select()")
    browser.press(*"six jugs", "Control+Enter", "j", "x", "j", "x", "u")
    out = out.rename(tmp_path / "moved")
    browser.open(page := distill.write_review(out))
    assert browser.each("#count") == ["6 pairs · 1 edited · 1 excluded"]
    saved = browser.download("s", tmp_path / "moved-edits.jsonl")
    edit, exclusion = (
        {"input": before[4]["qry_id"], "units": {"Detail": "six jugs"}, "was": {"Detail": "a unicorn"}},
        {"pair": before[1]["pair_id"], "exclude": True},
    )
    assert read_lines(saved) == [edit, exclusion] and "Saved" in browser.each("#notice")[0]
    browser.press("x")
    assert not browser.each("#notice")
    cli("build", out, "--edits", saved, "--min-support", 0.5)
    assert len(shard_rows(out)) == 5 and "[Detail] six jugs" in shard_rows(out)[3]["qry_target"]
    browser.run("localStorage.clear()")
    cli("review", out)
    browser.open(page)
    assert browser.each("#count") == ["6 pairs · 1 edited · 1 excluded"]
    assert browser.each(".was") == ["The teacher wrote: a unicorn"]


def edited(browser):
    return browser.each(".edited textarea", "e.value")


def test_no_key_destroys_work(browser, page):
    browser.open(page)
    browser.press("e", *" stands.", "Enter", *"Blue sky", "Tab", "End", *"!", "Escape")
    typed = ["a unicorn stands. Blue sky"]
    assert edited(browser) == typed
    browser.press("r")
    assert len(edited(browser)) == 2
    browser.press("u", "u", "u", "j", "x")
    assert edited(browser) == []
    browser.open(page)
    browser.press("r")
    assert edited(browser) == typed and browser.each("#count") == ["6 pairs · 1 edited · 1 excluded"]


def test_keys_do_not_act_on_a_pair_that_is_off_screen(browser, page):
    browser.open(page, height=500)
    browser.press("x")
    browser.run("scrollTo(0, 1e6)")
    browser.press("u")
    browser.run("scrollTo(0, 0)")
    browser.press("x")
    assert browser.each("article", "e.classList.contains('excluded')") == [True] + [False] * 5


def test_an_old_undo_yields_to_a_newer_build(browser, page, out, tmp_path):
    browser.open(page)
    browser.press("e", "s", "Control+Enter", "u")
    edit = {"input": shard_rows(out)[4]["qry_id"], "units": {"Detail": "a newer correction"}}
    distill.build(out, edits=write_lines(tmp_path / "edits.jsonl", [edit]))
    browser.open(distill.write_review(out))
    assert edited(browser) == ["a newer correction"]


def test_all_refusals_show_at_once_and_a_file_opens(browser, page, out, cli, tmp_path):
    texts = {5: "I cannot see the image.", 2: "a <DET> token", 0: "a fine dent"}
    lines = [{"input": shard_rows(out)[at]["pos_id"], "units": {"Summary": text}} for at, text in texts.items()]
    file = write_lines(tmp_path / "edits.jsonl", lines)
    said = cli("build", out, "--edits", file, status=2).stderr
    assert "Line 1 (the candidate of MSCOCO_t2i, row 5)" in said and "row 2)" in said and "row 0" not in said
    browser.open(page)
    browser.call("DOM.enable")
    field = browser.call("Runtime.evaluate", expression="document.getElementById('file')")["result"]["objectId"]
    browser.call("DOM.setFileInputFiles", files=[str(file)], objectId=field)
    wait_for(lambda: sorted(edited(browser)) == sorted(texts.values()))
    browser.run("localStorage.clear()")
    cli("review", out, "--edits", file)
    browser.open(page)
    assert rows(browser)[:2] == [2, 5] and len(browser.each(".refusal")) == 2


def test_a_dropped_input_is_mended_and_its_picture_enlarged(browser, run, teacher, out, tmp_path):
    teacher.script = lambda call: "<SUM> a <ENT> b" if "caption 3 " in call.text else None
    assert run()["pairs"]["written"] == 5
    browser.open(distill.write_review(out))
    browser.press("z")
    assert rows(browser)[0] == 3 and browser.each("#zoom img", "e.clientWidth > 1000") == [True]
    browser.press("x", "Escape", "e", *"a caption", "Tab", "Tab", "Tab", "Tab", *"The third caption", "Control+Enter")
    saved = browser.download("s", tmp_path / "run-edits.jsonl")
    assert list(read_lines(saved)[0]["units"].values()) == ["a caption", "", "", "", "The third caption"]
    assert distill.build(out, edits=saved)["pairs"]["written"] == 6


def test_kinds_go_by_the_weak_input(browser, run, verify, teacher, out, tmp_path):
    teacher.script = lambda call: evidence_for(call, detail="support 0.8" if call.image else "a unicorn")
    run(source=snapshot(tmp_path / "many", {"A": caption_rows(13, "A")}))
    verify()
    browser.open(distill.write_review(out))
    browser.choose("kind", "image")
    assert rows(browser) == []
    browser.open(out / "report.html")
    assert browser.each(".weakest h4 small") == ["text"] * 6 + ["image"] * 6


def test_texts_stay_text_and_an_unscored_run_opens(browser, run, out, tmp_path):
    run(source=write_lines(tmp_path / "pairs.jsonl", [row(MARKUP, "", "an answer")]))
    browser.open(page := distill.write_review(out))
    browser.press("e", *MARKUP)
    browser.open(page)
    assert browser.each(".text")[0] == MARKUP and browser.each("textarea", "e.value")[0].endswith(MARKUP)
    assert browser.run("window.harmed") is None and not browser.errors()
    with pytest.raises(UsageError, match="from 1 to 10,000"):
        distill.write_review(out, limit=10_001)
