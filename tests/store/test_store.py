"""Resuming, damage, changed recipes, and folders from other releases."""

import json
import shutil
from importlib.resources import files

import pytest
from samples import ROOT, all_kinds, caption_rows, contents, picture, records, shard_rows, snapshot, target

import distill
from distill import UsageError
from distill.core.records import Reply
from distill.store.lock import locked
from distill.store.replies import Key, ReplyWriter


def test_the_same_command_again_sends_nothing_and_needs_no_server(run, teacher, out):
    run()
    shards, sent = contents(out / "shards"), len(teacher.calls + teacher.probes)
    run()
    assert len(teacher.calls + teacher.probes) == sent
    teacher.stop()
    run()
    assert contents(out / "shards") == shards
    assert len(list((out / "pairs").iterdir())) == len(list((out / "replies").iterdir())) == 1


def test_the_shards_do_not_depend_on_the_concurrency(run, teacher, tmp_path):
    teacher.delay_s = lambda call: int(call.key[0], 16) / 500
    for concurrency in (1, 12):
        run(out=tmp_path / str(concurrency), concurrency=concurrency)
    assert contents(tmp_path / "1/shards") == contents(tmp_path / "12/shards")


def test_the_store_holds_no_image_and_builds_without_the_source(run, teacher, source, out):
    run()
    shards = contents(out / "shards")
    assert not any(b"/9j/" in data or b"\xff\xd8\xff" in data for data in contents(out).values())
    shutil.rmtree(source)
    distill.build(out)
    assert contents(out / "shards") == shards


DAMAGE = {
    "torn tail": lambda data: data[:-20],
    "changed letter": lambda data: data.replace(b"kettle", b"nettle", 1),
    "lost newline": lambda data: data.replace(b"}\n", b"}?", 1),
    "hole of zeros": lambda data: data[:900] + bytes(50) + data[950:],
}


@pytest.mark.parametrize("ask", ["all", "units"])
@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_costs_the_record_that_it_touches(run, teacher, out, caplog, kind, ask):
    run(ask=ask, concurrency=1)
    shards, asked = contents(out / "shards"), len(teacher.calls)
    (journal,) = (out / "replies").iterdir()
    journal.write_bytes(DAMAGE[kind](journal.read_bytes()))
    assert distill.build(out)["pairs"] == {"read": 6, "written": 5, "dropped": 0, "pending": 1}
    run(ask=ask)
    assert (len(teacher.calls), contents(out / "shards")) == (asked + 1, shards)
    assert ("1 damaged record" in caplog.text) == (kind != "torn tail")


def test_a_damaged_pair_is_pending_until_the_next_run_lists_it(run, teacher, out):
    run()
    (listing,) = (out / "pairs").iterdir()
    listing.write_bytes(listing.read_bytes().replace(b"caption 3", b"caption 9"))
    assert distill.build(out)["pairs"] == {"read": 6, "written": 5, "dropped": 0, "pending": 1}
    assert (run()["pairs"]["written"], len(teacher.calls)) == (6, 12)


def test_a_resumed_run_that_stops_early_hides_no_pair_from_a_build(run, out):
    run()
    (listing,) = (out / "pairs").iterdir()
    listing.with_name("000002" + listing.name[6:]).write_bytes(listing.read_bytes().partition(b"\n")[0] + b"\n")
    assert distill.build(out)["pairs"]["written"] == len(shard_rows(out)) == 6


def test_of_two_replies_under_one_key_the_same_one_counts_in_any_order(run, out, tmp_path):
    run()
    key = Key(*(records(out)[0][name] for name in Key._fields))
    chosen = []
    for step in (1, -1):
        copy = shutil.copytree(out, tmp_path / f"copy{step}")
        with ReplyWriter(copy, "other") as writer:
            for number in range(20)[::step]:
                writer.reply(key, Reply(target(detail=f"dent {number}")), {})
        distill.build(copy)
        chosen.append(shard_rows(copy))
    assert chosen[0] == chosen[1] != shard_rows(out)


@pytest.mark.parametrize(("change", "touched"), [("prompt", 1), ("image", 3), ("sampling", 4), ("model", 4)])
def test_a_changed_recipe_asks_again_for_exactly_what_it_touches(run, teacher, tmp_path, out, caplog, change, touched):
    def targets():
        return {each[f"{role}_target"] for each in shard_rows(out) for role in ("qry", "pos")}

    source = snapshot(tmp_path / "kinds", all_kinds())
    run(source=source)
    before, shards = targets(), contents(out / "shards")
    (tmp_path / "change.j2").write_text(
        (files("distill.prompts") / "change.j2").read_text().replace("wanted", "sought")
    )
    changes = {
        "prompt": {"prompts": tmp_path},
        "image": {"teacher": {"image": {"min_side_px": 100}}},
        "sampling": {"teacher": {"sampling": {"top_k": 5}}},
        "model": {},
    }
    teacher.model = "another" if change == "model" else teacher.model
    warned_first = []
    teacher.script = lambda call: warned_first.append(f"The recipe has changed ({change}" in caplog.text)
    run(source=source, **changes[change])
    assert warned_first == [True] * touched
    assert len(targets() - before) == touched
    teacher.model = "teacher"
    run(source=source, prompts="none", teacher={})
    assert (len(teacher.calls), contents(out / "shards")) == (4 + touched, shards)


def test_old_evidence_never_fills_in_for_a_new_recipe(run, teacher, out):
    run()
    teacher.script = lambda call: setattr(teacher, "key", "changed") if len(teacher.calls) == 16 else None
    with pytest.raises(distill.TeacherError):
        run(teacher={"sampling": {"top_k": 5}}, concurrency=1)
    assert distill.build(out)["pairs"] == {"read": 6, "written": 2, "dropped": 0, "pending": 4}


def test_what_is_no_part_of_the_recipe_asks_for_nothing(run, teacher):
    teacher.root = "org/model"
    run()
    teacher.model, teacher.root, teacher.budget = "alias", "/cache/hub/models--org--model/snapshots/abc", "refused"
    run(concurrency=3, teacher={"repair_sampling": {"temperature": 1.2}}, checks={"max_unit_words": 90})
    teacher.root = "/scratch/copy"
    run(teacher={"same_as": "org/model"})
    assert len(teacher.calls) == 12


def test_a_stricter_check_sends_stored_replies_on_to_repair(run, teacher):
    teacher.script = lambda call: target(detail="a <image> tag") if "caption 0" in call.text and not call.rung else None
    assert run(checks={"skip": ["reserved_token"]})["inputs"]["usable_by_rung"] == {"0": 12}
    assert (run(checks={"skip": []})["inputs"]["usable_by_rung"], len(teacher.calls)) == ({"0": 11, "1": 1}, 13)


def test_a_changed_image_is_asked_again_and_a_touched_one_is_not(run, teacher, source, out, caplog):
    run()
    before = shard_rows(out)
    (source / "images/MSCOCO_t2i/Train/1.jpg").write_bytes(picture("new"))
    (source / "images/MSCOCO_t2i/Train/2.jpg").touch()
    run()
    assert len(teacher.calls) == 13 and "1.jpg has changed" in caplog.text
    assert [old == new for old, new in zip(before, shard_rows(out), strict=True)] == [
        True,
        False,
        True,
        True,
        True,
        True,
    ]


def test_added_rows_cost_only_themselves_and_leave_the_others_as_they_were(run, teacher, source, out):
    run()
    before = shard_rows(out, "mixed-boundary")
    snapshot(source, {"MSCOCO_t2i": [caption_rows(7)[6], *caption_rows(6)]})
    run()
    assert (len(teacher.calls), shard_rows(out, "mixed-boundary")[1:]) == (14, before)


def test_partitions_pay_for_each_input_once_and_build_as_one_run(run, teacher, tmp_path, out):
    source = snapshot(tmp_path / "repeats", {"MSCOCO_t2i": caption_rows(8) * 2})
    configs = [distill.Config(source=source, out=out, endpoints=[teacher.url], partition=f"{n}/2") for n in range(2)]
    replies = [distill.ask(config, progress=False) for config in configs]
    assert all(replies) and sum(replies) == len(teacher.calls) == 16
    distill.build(out)
    run(source=source, out=tmp_path / "whole")
    assert contents(out / "shards") == contents(tmp_path / "whole/shards")


def test_a_second_run_in_the_same_process_is_refused_too(run, out):
    with locked(out, "run"), pytest.raises(UsageError, match="Another run is at work"):
        run()


def test_a_build_does_not_revert_a_run_that_started_meanwhile(run, source, out):
    class ImageRoot:
        def __fspath__(self):  # the build asks for this as it starts
            run(checks={"max_unit_words": 50}, build={"seed": 7})
            return str(source)

    run()
    distill.build(out, images=ImageRoot(), share_order=True, progress=False)
    spec = json.loads((out / "build.json").read_text())
    assert (spec["checks"]["max_unit_words"], spec["options"]["seed"], spec["options"]["share_order"]) == (50, 7, True)


def test_a_manifest_that_lacks_a_kind_resumes(run, teacher, out):
    run()
    manifest = json.loads((out / "manifest.json").read_text())
    del manifest["recipes"]["change"]
    (out / "manifest.json").write_text(json.dumps(manifest))
    assert (run()["pairs"]["written"], len(teacher.calls)) == (6, 12)


def test_a_run_folder_of_format_2_opens_whole_and_resumes_without_a_request(run, teacher, tmp_path):
    """It has distrusted replies, an input that crashed the server, and a query whose kind its user named."""
    folder = shutil.copytree(ROOT / "tests/data/run-v2", tmp_path / "run-v2")
    rows, stored = shard_rows(folder), json.loads((folder / "summary.json").read_text())
    assert run(source=folder / "source/pairs.jsonl", out=folder, build={"variants": ["semantic-boundary"]}) == stored
    assert (shard_rows(folder), teacher.calls, stored["reasons"]) == (rows, [], {"crashes_server": 1})
    assert stored["inputs"]["usable_first_try"] == stored["inputs"]["usable"] and "!!!!" in str(records(folder))


@pytest.fixture
def version_1(tmp_path):
    return shutil.copytree(ROOT / "tests/data/run-v1", tmp_path / "run-v1")


@pytest.mark.parametrize("resumed", [False, True])
def test_a_run_folder_of_format_1_opens_whole(version_1, tmp_path, resumed):
    if resumed:  # such a run deals its pairs to two listings
        (listing,) = version_1.glob("pairs/*")
        lines = listing.read_bytes().splitlines(keepends=True)
        listing.write_bytes(b"".join(lines[::2]))
        listing.with_name(listing.name.replace("000001-", "000002-")).write_bytes(b"".join(lines[1::2]))
    summary = distill.build(version_1, out=tmp_path / "rebuilt")
    stored = json.loads((version_1 / "summary.json").read_text())
    assert summary["pairs"] == stored["pairs"] == {"read": 5, "written": 3, "dropped": 2, "pending": 0}
    assert summary["reasons"] == stored["reasons"]
    for variant in stored["variants"]:
        assert shard_rows(tmp_path / "rebuilt", variant) == shard_rows(version_1, variant)
    assert distill.validate(version_1)["audit"]["passed"]


def test_a_run_folder_of_format_1_resumes_without_a_request(run, teacher, version_1):
    """Fails if an id, a recipe, a bundled prompt or a default changes, any of which would orphan users' replies."""
    assert run(source=version_1 / "source/pairs.jsonl", out=version_1)["pairs"]["written"] == 3
    assert teacher.calls == []


@pytest.mark.parametrize("file", ["manifest.json", "shards/mixed-boundary/variant.json"])
def test_a_newer_format_is_refused(version_1, file):
    (version_1 / file).write_text(json.dumps({"format_version": 4}))
    with pytest.raises(UsageError, match=r"format version 4.*Upgrade"):
        distill.validate(version_1)


@pytest.mark.parametrize("harm", ["a changed reply", "a lost reply"])
def test_a_resumed_run_asks_again_for_a_reply_that_is_gone(run, teacher, out, harm):
    run()
    (replies,) = out.glob("replies/*")
    first, second, *rest = replies.read_bytes().splitlines(keepends=True)
    if harm == "a changed reply":
        replies.write_bytes(b"".join([first, second.replace(b"[Entity]", b"[Entitx]"), *rest]))
    if harm == "a lost reply":
        replies.write_bytes(b"".join([first, *rest]))
    assert run()["pairs"]["written"] == 6
    assert sum(len(path.read_bytes().splitlines()) for path in out.glob("replies/*") if path != replies) == 1
