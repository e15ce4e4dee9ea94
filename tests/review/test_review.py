"""The review page, in a real browser."""

import pytest
from samples import read_lines, row, shard_rows, wait_for, write_lines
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


def test_work_from_the_keyboard_outlives_a_reload_and_builds(browser, page, out, cli, tmp_path):
    before = shard_rows(out)
    browser.open(page)
    browser.press("e")
    browser.run("document.activeElement.select()")
    browser.press(*"six jugs", "Enter", "j", "x", "j", "x", "u")
    browser.open(page)
    assert browser.each("#count") == ["6 pairs · 1 edited · 1 excluded"]
    browser.call("Page.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path))
    browser.press("s")
    wait_for((saved := tmp_path / "edits.jsonl").exists)
    edit, exclusion = (
        {"input": before[4]["qry_id"], "units": {"Detail": "six jugs"}, "was": {"Detail": "a unicorn"}},
        {"pair": before[1]["pair_id"], "exclude": True},
    )
    assert read_lines(saved) == [edit, exclusion]
    cli("build", out, "--edits", saved, "--min-support", 0.5)
    assert len(shard_rows(out)) == 5 and "[Detail] six jugs" in shard_rows(out)[3]["qry_target"]
    browser.run("localStorage.clear()")
    cli("review", out)
    browser.open(page)
    assert browser.each("#count") == ["6 pairs · 1 edited · 1 excluded"]
    assert browser.each(".was") == ["The teacher wrote: a unicorn"]


def test_texts_stay_text_and_an_unscored_run_opens(browser, run, out, tmp_path):
    run(source=write_lines(tmp_path / "pairs.jsonl", [row(MARKUP, "", "an answer")]))
    browser.open(page := distill.write_review(out))
    browser.press("e", *MARKUP)
    browser.open(page)
    assert browser.each(".text")[0] == MARKUP and browser.each("textarea", "e.value")[0].endswith(MARKUP)
    assert browser.run("window.harmed") is None and not browser.errors()
    with pytest.raises(UsageError, match="from 1 to 10,000"):
        distill.write_review(out, limit=10_001)
