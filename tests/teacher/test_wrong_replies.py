"""Servers whose replies look right, and are not."""

import itertools
from io import BytesIO

import pytest
from PIL import Image, ImageEnhance
from samples import R, caption_rows, picture, read_lines, records, row, shard_rows, snapshot, target
from standins.server import completion, error, evidence_for

import distill
from distill import TeacherError


@pytest.fixture
def photos(tmp_path):
    return lambda count: snapshot(tmp_path / f"photos{count}", {"MSCOCO_t2i": caption_rows(count)})


def targets_of_images(out):
    return [each["pos_target"] for each in shard_rows(out)]


@pytest.mark.parametrize("placeholder_tokens", [0, 3])
def test_a_server_that_drops_images_is_refused_at_the_probe(run, teacher, placeholder_tokens):
    teacher.image_tokens = placeholder_tokens
    with pytest.raises(TeacherError, match="drops images"):
        run()
    assert not teacher.calls


def test_one_that_does_not_count_them_or_counts_nothing_is_not(run, teacher, tmp_path):
    def names_the_colour(call):
        if "colour" in call.opening:
            colour = "Red" if len([probe for probe in teacher.probes if "colour" in probe.opening]) == 1 else "Blue"
            return completion(f"{colour}. ready", prompt_tokens=12)

    teacher.image_tokens, teacher.outage = 0, names_the_colour
    assert run()["pairs"]["written"] == 6
    teacher.outage = lambda call: completion("ready") if call in teacher.probes else None
    assert run(out=tmp_path / "flat")["pairs"]["written"] == 6


def mixes_up(server, is_wrong):
    """An image for which `is_wrong(number, call)` holds gets the answer of the image before it."""
    count, answers = itertools.count(1), []

    def script(call):
        if not call.image:
            return None
        answers.append(answers[-1] if is_wrong(next(count), call) and answers else evidence_for(call))
        return answers[-1]

    server.script = script


def test_a_server_that_keeps_mixing_up_images_is_stopped_and_leaves_no_wrong_target(
    run, teacher, photos, out, tmp_path
):
    run(source=photos(150), out=tmp_path / "sound")
    right = {each["pair_id"]: each["pos_target"] for each in shard_rows(tmp_path / "sound")}
    mixes_up(teacher, lambda number, call: number % 5 == 0)
    for _ in range(2):
        with pytest.raises(TeacherError, match="different images the very same evidence"):
            run(source=photos(150), concurrency=4)
        assert distill.build(out)["pairs"]["dropped"] == 0
        assert all(right[each["pair_id"]] == each["pos_target"] for each in shard_rows(out))
    teacher.script = lambda call: None
    assert run(source=photos(150))["inputs"]["usable_first_try"] == 300
    assert targets_of_images(out) == list(right.values())


def test_after_one_mix_up_both_images_are_asked_again(run, teacher, out, caplog):
    mixes_up(teacher, lambda number, call: number == 3)
    assert run(concurrency=1)["inputs"]["usable_first_try"] == 12
    assert len(set(targets_of_images(out))) == 6 and len(teacher.calls) == 14
    assert "Train/1.jpg and images/MSCOCO_t2i/Train/2.jpg got the very same evidence" in caplog.text
    assert run()["pairs"]["written"] == 6 and len(teacher.calls) == 14


def test_the_answer_of_an_earlier_run_is_noticed_too(run, teacher, photos, out):
    run(source=photos(3))
    stolen, count = targets_of_images(out)[0], itertools.count()
    teacher.script = lambda call: stolen if call.image and next(count) == 0 else None
    assert run(source=photos(6))["pairs"]["written"] == 6 and len(set(targets_of_images(out))) == 6


def test_two_images_that_get_the_same_both_times_are_dropped_and_more_stop_the_run(run, teacher, out, tmp_path):
    def same_for(count):
        images = []

        def script(call):
            images.extend([call.image] * bool(call.image and call.image not in images))
            return target() if call.image in images[:count] else None

        return script

    teacher.script = same_for(2)
    assert run()["reasons"] == {"same_as_another_image": 2}
    assert "twice" in read_lines(out / "rejects.jsonl")[0]["detail"]
    teacher.script = lambda call: None
    assert run(retry_failed=True)["pairs"]["written"] == 6
    teacher.script = same_for(6)
    with pytest.raises(TeacherError, match="the very same evidence"):
        run(out=tmp_path / "all")
    assert distill.status(tmp_path / "all")["inputs"]["dropped"] == 0
    assert run(out=tmp_path / "all", faults={"control_inputs": 0})["pairs"]["written"] == 6


def test_copies_near_copies_and_short_evidence_are_no_twins(run, teacher, tmp_path):
    source = snapshot(tmp_path / "film", {"A": [row(R, "images/A/0.jpg", R, f"images/A/{n}.jpg") for n in range(14)]})
    for n in range(14):
        frame = ImageEnhance.Brightness(Image.open(BytesIO(picture(0, (200, 150))))).enhance(1 + n / 100)
        frame.crop((n // 3, 0, 200, 150)).save(source / f"images/A/{n}.jpg", quality=60 + n)
    teacher.script = lambda call: target()
    assert run(source=source)["pairs"]["written"] == 14 and len(teacher.calls) == 15
    teacher.script = lambda call: "[Summary] A blur of many colours <SUM>"
    assert run(out=tmp_path / "short", schema="k1")["pairs"]["written"] == 6


SPACES = {
    "byte-level marks": lambda text: text.replace(" ", "Ġ").replace("\n", "Ċ"),
    "marks in the units": lambda text: text.replace(" kettle ", "ĠkettleĠ"),
    "sentencepiece": lambda text: text.replace(" ", "▁"),
    "none": lambda text: text.replace(" ", ""),
}


@pytest.mark.parametrize(("kind", "ask"), [*((kind, "all") for kind in SPACES), ("byte-level marks", "units")])
def test_lost_spaces_stop_the_run_and_name_the_tokenizer(run, teacher, out, kind, ask):
    teacher.script = lambda call: SPACES[kind](evidence_for(call))
    with pytest.raises(TeacherError, match="its tokenizer"):
        run(ask=ask)
    assert distill.status(out)["inputs"]["done"] == 0


def test_a_unit_that_decays_is_asked_again(run, teacher, out):
    decayed = "3-c-3-1-d-d-c-200-e-c-d-"
    teacher.script = lambda call: (
        evidence_for(call, detail=decayed) if "caption 1" in call.text and not call.rung else None
    )
    assert run()["inputs"]["usable_by_rung"] == {"0": 11, "1": 1} and decayed not in str(shard_rows(out))


TOO_LONG = {
    "0.10": "This model's maximum context length is 4096 tokens. However, you requested {all} tokens (2756 in the "
    "messages, {most} in the completion).",
    "0.11": "'max_tokens' is too large: {most}. This model's maximum context length is 4096 tokens and your request "
    "has 2756 input tokens ({most} > 4096 - 2756).",
    "uncounted": "This model's maximum context length is 4096 tokens. However, you requested {most} output tokens and "
    "your prompt contains at least {least} input tokens.",
}


@pytest.mark.parametrize(("kind", "room"), [("0.10", 1340), ("0.11", 1340), ("uncounted", 1024)])
def test_a_long_prompt_gets_the_room_that_is_left(run, teacher, out, kind, room):
    def script(call):
        most = call.body["max_tokens"]
        if ("caption 1" in call.text and most > 1340) or "caption 2" in call.text:
            return error(400, TOO_LONG[kind].format(most=most, all=2756 + most, least=4097 - most))

    teacher.context, teacher.script = 4096, script
    summary = run()
    assert summary["reasons"] == {"rejected": 1} and summary["inputs"]["usable_first_try"] == 11
    assert {each["sent"]["max_tokens"] for each in records(out) if "sent" in each} == {2048, room}
