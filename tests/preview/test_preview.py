import json
import random
import shutil
from collections import Counter

import pytest
from samples import all_kinds, caption_rows, contents, row, shard_rows, snapshot
from standins.server import completion, evidence_for

import distill
from distill.annotate.progress import Status
from distill.preview.projection import Estimate, hours, speed, total
from distill.preview.stage import preview


@pytest.fixture
def source(tmp_path):
    """Two large subsets and two of one pair. In VisDial, one pair in fifty is of other kinds."""
    large = {"MSCOCO_t2i": caption_rows(150), "VisDial": [*caption_rows(49, "VisDial"), row("a", "", "b")]}
    return snapshot(tmp_path / "mmeb", all_kinds() | large)


@pytest.fixture
def look(teacher, source, out):
    def start(size, **changes):
        config = distill.Config(**{"source": source, "out": out, "endpoints": [teacher.url]} | changes)
        return preview(config, size, visible=False)

    return start


def test_the_sample_is_seeded_and_holds_every_subset_and_kind(look, out):
    def sampled(size, **changes):
        look(size, **changes)
        return [(each["dataset_name"], each["qry_text"]) for each in shard_rows(out)]

    rows = sampled(13)
    assert Counter(subset for subset, _ in rows) == {"CIRR": 1, "WebQA": 1, "MSCOCO_t2i": 7, "VisDial": 4}
    assert ("VisDial", "a") in rows and set(sampled(3)) < set(rows) < set(sampled(20))
    assert rows == sampled(13) != sampled(13, sample_seed=1)


def test_the_full_run_reuses_the_replies_and_costs_what_was_projected(look, run, teacher, out):
    teacher.script = lambda call: "[]" if call.rung == 0 and call.key[0] in "0123" else None
    projection = look(60).projection
    summary = run()
    assert len(teacher.calls) == summary["requests"] > summary["inputs"]["total"] == 404
    size = sum(len(data) for name, data in contents(out).items() if name.endswith((".jsonl", ".arrow")))
    for name, real in (("requests", summary["requests"]), ("generated_tokens", summary["tokens"]["completion"])):
        assert projection[name].low < real < projection[name].high < 1.3 * real
    assert projection["disk_bytes"].expected == pytest.approx(size, rel=0.15)


def test_a_preview_leaves_a_run_as_it_is_and_shares_its_replies(look, run, teacher, out):
    run(limit=100)
    before, asked = contents(out), len(teacher.calls)
    result = look(10, limit=100)
    assert (result.folder, result.survey.pairs, len(teacher.calls)) == (out / "preview", 100, asked)
    assert "hours" not in result.projection and len(shard_rows(out / "preview")) == 10
    look(2, schema="k3")
    assert before.items() <= contents(out).items()
    assert run(schema="k3", limit=None)["requests"] == len(teacher.calls) - asked == 404


def test_the_command_shows_prompts_evidence_rates_lengths_and_the_projection(cli, teacher, source, tmp_path):
    teacher.script = lambda call: completion(evidence_for(call), reasoning="one two three")
    command = ["preview", source, "--endpoint", teacher.url, "--limit", 8]
    shown = cli(*command).stdout
    flat = " ".join(shown.split())
    for call in (next(call for call in teacher.calls if word in call.text) for word in ("Add a dog", "Old mill")):
        assert " ".join(call.opening.split()) in flat and " ".join(call.text.split()) in flat
        assert evidence_for(call) in shown
    assert "usable, first try 100.0% (80.6% to 100.0%), 16 of 16" in flat and "thinking, words median 3," in flat
    assert "202 pairs with 404 inputs of distinct text or path requests 404 (404 to 404)" in flat
    assert "does not fill a server" in flat and (tmp_path / "outputs/preview/report.html").exists()
    assert cli(*command).stdout == shown and len(teacher.calls) == 16
    assert json.loads((tmp_path / "outputs/preview/preview.json").read_text())["projection"]["hours"]["high"] > 0


def test_the_range_holds_the_true_total_about_95_times_in_100():
    chance = random.Random(0)
    costs = {"a": [chance.gauss(900, 300) for _ in range(3000)], "b": [chance.gauss(200, 40) for _ in range(9000)]}
    sizes, true = {name: len(own) for name, own in costs.items()}, sum(map(sum, costs.values()))
    estimates = [total({name: chance.sample(own, 40) for name, own in costs.items()}, sizes) for _ in range(400)]
    assert 0.91 < sum(each.low < true < each.high for each in estimates) / 400 < 0.98
    assert total(costs, sizes) == pytest.approx((true,) * 3)


def test_the_time_ranges_from_the_best_pace_to_the_mean_with_its_tail():
    rate = speed([Status(tokens=tokens, seconds=at) for at, tokens in ((0, 0), (1, 400), (4, 800), (10, 1000))])
    assert rate == (100, 200, 1000, None)
    tokens, requests = Estimate(360_000, 720_000, 1_080_000), Estimate(600, 600, 2400)
    assert hours(tokens, requests, rate) == (0.5, 2, 3)
    assert hours(tokens, requests, rate._replace(most_rpm=10)) == (1, 2, 4)


def test_twin_and_missing_images_are_not_projected_and_a_top_up_keeps_the_pace(look, teacher, tmp_path):
    source = snapshot(tmp_path / "twins", {"MSCOCO_t2i": caption_rows(12)})
    for n in range(1, 5):
        shutil.copy(source / "images/MSCOCO_t2i/Train/0.jpg", source / f"images/MSCOCO_t2i/Train/{n}.jpg")
    (source / "images/MSCOCO_t2i/Train/5.jpg").unlink()
    pace = look(10, source=source).speed
    whole = look(12, source=source)
    assert whole.projection["requests"] == pytest.approx((18,) * 3) and len(teacher.calls) == 18
    assert whole.speed == pace


def test_a_copied_run_still_shares_its_replies_with_its_preview(look, run, teacher, out, tmp_path):
    run(limit=2)
    look(4)
    copy = shutil.copytree(out, tmp_path / "copy")
    look(20, out=copy)
    assert run(out=copy)["requests"] == len(teacher.calls) == 404
