"""DALR and DASD as commands, on tiny random models."""

import json
import os
import shutil
import signal
import subprocess

import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from samples import DISTILL, contents, picture, read_lines, wait_for, write_lines
from sentence_transformers import SentenceTransformer
from standins.server import completion
from student.conftest import base, built, call, encoder, home, pairs  # noqa: F401
from student.pairs import TEXTS, THINGS
from student.tiny import make_tokenizer

import distill
from distill.methods.dalr.sts import read_sts
from distill.methods.dasd.experiment import recalls
from distill.methods.dasd.model import Dasd
from distill.methods.dasd.sentence_module import DasdEncoder
from distill.methods.examples import Example, caption_keys
from distill.methods.settings import PRESETS, DalrSettings, DasdSettings
from distill.training.seen import read_seen

# ruff: noqa: F811 - the fixtures are imported
pytestmark = pytest.mark.slow

ENGLISH = [f"{a} and {b}" for a in THINGS for b in THINGS]
CAPTIONS = ("--columns", "qry_image_path=image,pos_text=captions")
STS = [("a fox", "a red fox", 4.5), ("a tram", "a lamp, lit", 0.0), ("a door", "a green door", 3.0)]


@pytest.fixture(scope="session")
def photos(home):
    for number in range(32):
        (home / f"m{number}.jpg").write_bytes(picture(number))
    return write_lines(
        home / "captions.jsonl", [{"image": f"m{n}.jpg", "captions": ENGLISH[2 * n : 2 * n + 2]} for n in range(32)]
    )


@pytest.fixture(scope="session")
def parallel(home):
    return write_lines(home / "parallel.jsonl", [{"qry": text.upper(), "pos_text": text} for text in ENGLISH])


@pytest.fixture
def options(tmp_path, encoder):
    """A preset, with tiny models of its models' classes."""

    def make(method, preset, **changes):
        bert, dual = str(encoder("bert")), str(encoder("clip" if preset == "paper" else "siglip"))
        if method == "dalr":
            values = {"model": bert, "image_teacher": dual, "text_teachers": [bert, bert]}
        else:
            values = (
                {"words": bert, "model": dual}
                if preset == "paper"
                else {"words": bert, "model": bert, "image_encoder": dual}
            )
        lines = (f"{name} = {json.dumps(value)}\n" for name, value in (values | changes).items())
        (tmp_path / f"{method}.toml").write_text("".join(lines))
        return "--preset", preset, "--config", tmp_path / f"{method}.toml", "--batch-size", 8

    return make


def logged(folder):
    history = json.loads((folder / "trainer_state.json").read_text())["log_history"]
    return [set(step) - {"epoch", "grad_norm", "learning_rate", "loss", "step"} for step in history if "loss" in step]


def test_the_papers_presets_are_the_papers():
    dalr, dasd = DalrSettings(**PRESETS["dalr"]["paper"]), DasdSettings(**PRESETS["dasd"]["paper"])
    assert (dalr.batch_size, dalr.max_tokens, dalr.learning_rate, dalr.epochs, dalr.pooling) == (
        128,
        32,
        2e-5,
        4,
        "cls",
    )
    assert (dasd.batch_size, dasd.max_tokens, dasd.learning_rate, dasd.steps) == (128, 77, 2e-4, 45_000)


@pytest.mark.parametrize("preset", ["paper", "small"])
def test_dalr_alternates_trains_only_what_it_should_and_opens_anywhere(
    call, options, photos, encoder, out, tmp_path, preset
):
    (tmp_path / "plain.txt").write_text("\n\n".join(f"the {text}" for text in ENGLISH))
    sts = write_lines(
        tmp_path / "sts.jsonl", [dict(zip(("sentence1", "sentence2", "score"), each, strict=True)) for each in STS]
    )
    changes = {"trained_layers": 1} if preset == "small" else {}
    command = ["dalr", "train", photos, *CAPTIONS, *options("dalr", preset, **changes), "--steps", 4, "--out", out]
    command += ["--text", tmp_path / "plain.txt", "--sts", sts, "--dev", sts, "--json"]
    report = call(*command)
    assert logged(out) == [{"text"}, {"text", "image_text", "consistency", "cross_modal", "ranking", "intra_modal"}] * 2
    assert (
        report["trained"]["recall_at_1"]["queries"] == 6 and -1 <= report["trained"][f"Spearman, {sts}"]["value"] <= 1
    )
    before, after = (load_file(folder / "model.safetensors") for folder in (encoder("bert"), out))
    changed = {name for name in after if not after[name].equal(before[name])}
    assert any(".layer.1." in name for name in changed)
    assert all(".layer.1." in name for name in changed) == (preset == "small")
    model = SentenceTransformer(str(out), trust_remote_code=True)
    assert np.allclose(model.encode(["a fox", ENGLISH[9]])[0], model.encode("a fox"), atol=1e-4)
    stored = contents(out)
    assert call(*command) == report and contents(out) == stored
    call(*command, "--seed", 1, status=2)
    assert call("dalr", "evaluate", out, "--sts", sts, "--json")[str(out)] == {
        f"Spearman, {sts}": report["trained"][f"Spearman, {sts}"]
    }


@pytest.mark.parametrize("preset", ["paper", "small"])
def test_dasd_learns_a_language_leaves_its_tower_alone_and_goes_on_to_stage_2(
    call, options, parallel, photos, encoder, teacher, out, tmp_path, preset
):
    command = ["dasd", "train", *options("dasd", preset), "--json"]
    report = call(*command, parallel, "--out", out, "--steps", 60, "--learning-rate", 0.01)
    assert logged(out)[0] == {"cross_lingual", "semantic", "adversarial", "discriminator"}
    losses = [
        step["cross_lingual"] for step in json.loads((out / "trainer_state.json").read_text())["log_history"][:-1]
    ]
    assert np.mean(losses[-5:]) < losses[0] / 2 and report["trained, English"]["to_recall_at_1"]["queries"] == 6
    frozen = load_file(encoder("clip" if preset == "paper" else "bert") / "model.safetensors").values()
    tower = {name: each for name, each in load_file(out / "dasd.safetensors").items() if name.startswith("tower")}
    new = [
        name.rpartition("embedding")[2].partition(".")[2]
        for name, each in tower.items()
        if not any(map(each.equal, frozen))
    ]
    assert sorted(new) == ["projection.bias", "projection.weight", "table"]
    model = SentenceTransformer(str(out), trust_remote_code=True)
    vectors = model.encode(["A FOX", ENGLISH[9].upper(), "ж", "ю"])
    assert np.allclose(vectors[0], model.encode("A FOX"), atol=1e-4) and not np.allclose(vectors[2], vectors[3])
    assert call("dasd", "evaluate", out, parallel, "--json")["trained, English"]["from_recall_at_10"]["queries"] == 64

    teacher.script = lambda asked: completion("no\nline" if asked.text == ENGLISH[0] else asked.text.upper())
    second = [*command, photos, *CAPTIONS, "--from", out, "--steps", 2, "--out", tmp_path / "second"]
    second += ["--translate-to", "shouting", "--endpoint", teacher.url]
    assert "trained, images" in call(*second) and "cross_modal" in logged(tmp_path / "second")[0]
    teacher.script = lambda asked: completion("OTHER WORDS")  # any new translation would change the data
    assert "trained, images" in call(*second)


def test_a_local_model_translates_each_caption_once(call, options, photos, tmp_path, out):
    torch.manual_seed(0)
    tokenizer, sizes = make_tokenizer(TEXTS), {"d_model": 8, "d_ff": 8, "d_kv": 4, "num_layers": 1, "num_heads": 1}
    config = hf.T5Config(
        vocab_size=len(tokenizer), **sizes, decoder_start_token_id=100, eos_token_id=tokenizer.eos_token_id
    )
    for part in (hf.T5ForConditionalGeneration(config), tokenizer):
        part.save_pretrained(tmp_path / "t5")
    command = ["dasd", "train", photos, *CAPTIONS, *options("dasd", "small"), "--steps", 1, "--out", out]
    for _ in range(2):
        call(*command, "--translate-to", "German", "--translator", tmp_path / "t5")
    assert [len(path.read_text().splitlines()) for path in out.glob("translations/*/*")] == [64]


def test_the_static_adapter_is_as_large_as_the_dynamic_one(encoder):
    models = [Dasd(hf.AutoModel.from_pretrained(encoder("bert")), torch.ones(3, 4), static) for static in (False, True)]
    dynamic, static = (sum(each.numel() for each in model.parameters() if each.requires_grad) for model in models)
    assert static == pytest.approx(dynamic, rel=1e-3) and static != dynamic


@pytest.mark.parametrize("method", ["dalr", "dasd"])
def test_an_interrupted_training_resumes_to_the_same_model(call, options, photos, parallel, tmp_path, method):
    source = (photos, *CAPTIONS) if method == "dalr" else (parallel,)
    command, log = [method, "train", *source, *options(method, "small"), "--steps", 60, "--out"], tmp_path / "log"
    threads = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}  # so that both round alike
    with (
        log.open("w") as errors,
        subprocess.Popen([DISTILL, *map(str, command), tmp_path / "parts"], stderr=errors, env=threads) as process,
    ):
        wait_for(lambda: "step 2 of 60" in log.read_text() or process.poll() is not None)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 130, log.read_text()
    for name in ("parts", "whole"):
        call(*command, tmp_path / name)
    torch.testing.assert_close(
        *(load_file(next((tmp_path / name).glob("*.safetensors"))) for name in ("parts", "whole")), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(("method", "arms"), [("dalr", 7), ("dasd", 3)])
def test_a_study_trains_each_arm_with_each_seed_and_resumes(
    cli, call, options, photos, parallel, out, prefect_url, method, arms
):
    source = (photos, *CAPTIONS) if method == "dalr" else (parallel,)
    command = [method, "study", *source, *options(method, "small"), "--steps", 4, "--seeds", "0,1", "--out", out]
    table = cli(*command, "--format", "markdown", PREFECT_API_URL=prefect_url).stdout
    assert len(table.splitlines()) == 2 + arms and ("probe R²" in table) == (method == "dasd")
    assert len({path.read_bytes() for path in out.glob("seed-*/*/*.safetensors")}) == 2 * arms
    stored, report = contents(out), call(*command, "--json")
    assert contents(out) == stored
    full, other = (report["arms"][name] for name in list(report["arms"])[:2])
    assert other["less_full"]["value"] == pytest.approx(other["recall_at_1"]["value"] - full["recall_at_1"]["value"])
    call(*command, "--learning-rate", 1, status=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("dalr train {parallel}", "it needs a text and an image"),
        ("dalr train {photos} {captions}", "Lower --batch-size"),
        ("dalr train {photos} {captions} --batch-size 8 --out {home}", "holds other files"),
        ("dalr train {photos} {captions} --sts {parallel}", "needs the columns sentence1"),
        ("dasd train {photos} {captions}", "give --translate-to"),
        ("dasd train {photos} {captions} --translate-to Czech", "t5-small knows German"),
        ("dasd train {parallel} --from {home}", "not a finished model"),
    ],
)
def test_a_wrong_argument_gets_one_line(call, home, photos, parallel, out, caplog, arguments, message):
    method, command, *rest = arguments.format(
        home=home, photos=photos, parallel=parallel, captions=" ".join(CAPTIONS)
    ).split()
    call(method, command, "--out", out, *rest, status=2)
    assert message in caplog.text


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("a.csv", "My test\n\nScore;Sentence 1;Sentence 2\n", "{2};{0};{1}\n"),
        ("a.csv", "", '{0},"{1}",{2}\n'),
        ("a.txt", "", "{2}\t{0}\t{1}\r\n"),
        ("sts-test.csv", "", "main-captions\tMSRvid\t2012\t0001\t{2}\t{0}\t{1}\n"),
        ("sick.txt", "pair_ID\tsentence_A\tsentence_B\trelatedness_score\n", "1\t{0}\t{1}\t{2}\n"),
    ],
)
def test_an_sts_file_is_read_in_its_usual_forms(tmp_path, name, header, line):
    (tmp_path / name).write_text(header + "".join(line.format(*each) for each in STS))
    assert list(zip(*read_sts(tmp_path / name), strict=True)) == STS


def test_recalls_count_distinct_inputs_and_any_right_answer():
    queries, images = np.array([[1, 0], [0, 1], [0.1, 1]], np.float32), np.array([[1, 0], [1, 0], [0, 1]], np.float32)
    examples = [Example(*pair, None) for pair in ("ax", "bx", "cy")]
    found = {name: each["value"] for name, each in recalls(examples, queries, list("xxy"), images).items()}
    assert (found["to_recall_at_1"], found["from_recall_at_1"], found["to_recall_at_5"]) == pytest.approx(
        (2 / 3, 1 / 2, 1)
    )
    assert found["mean_recall"] == pytest.approx((2 / 3 + 1 / 2 + 4) / 6)


def test_a_student_and_a_method_leave_each_others_folders_alone(call, options, photos, built, base, tmp_path):
    commands = {
        "dalr": ["dalr", "train", photos, *CAPTIONS, *options("dalr", "small"), "--steps", 1, "--out"],
        "student": ["train", built, "--model", base(), "--max-steps", 1, "--out"],
    }
    for name, other in (("dalr", "student"), ("student", "dalr")):
        call(*commands[name], tmp_path / name)
        before = contents(tmp_path / name)
        call(*commands[other], tmp_path / name, status=2)
        assert contents(tmp_path / name) == before


def test_a_dasd_folder_of_a_newer_format_is_refused(tmp_path):
    (tmp_path / "dasd.json").write_text('{"format_version": 99}')
    with pytest.raises(distill.UsageError, match="format version 99"):
        DasdEncoder.load(str(tmp_path))


@pytest.mark.parametrize("first", ["", "qry_image_path="])
def test_dasds_stages_hold_out_the_same_pairs(call, options, home, photos, tmp_path, caplog, first):
    """Even where stage 1 is given the texts alone, stage 2 is measured on none that it was trained on."""
    rows = [
        {"qry": text.upper(), "pos_text": text, "qry_image_path": f"m{n // 2}.jpg"} for n, text in enumerate(ENGLISH)
    ]
    source, examples = write_lines(home / "both.jsonl", rows), [Example("", text, None) for text in ENGLISH]
    command = ["dasd", "train", source, *options("dasd", "small"), "--steps", 1, "--json", "--out"]
    one = call(*command, tmp_path / "one", *["--columns", first] * bool(first))["trained, English"]["to_recall_at_1"]
    two = call(*command, tmp_path / "two", "--from", tmp_path / "one")["trained, English"]["to_recall_at_1"]
    unseen = [
        set(caption_keys(examples).tolist()) - set(read_seen(tmp_path / name).tolist()) for name in ("one", "two")
    ]
    assert [len(each) for each in unseen] == [one["queries"], two["queries"]] and two["independent"] == 3
    assert unseen[1] < unseen[0] if first else unseen[1] == unseen[0]
    before = contents(tmp_path / "two")
    call("dasd", "evaluate", tmp_path / "two", source)
    assert f"trained on {64 - len(unseen[1])} of these 64" in caplog.text and contents(tmp_path / "two") == before


def test_the_methods_train_on_the_training_rows_and_evaluate_on_the_test_rows(call, options, home, photos, out):
    rows = [each | {"split": "train" if n < 27 else "test"} for n, each in enumerate(read_lines(photos))]
    rows.append(rows[-1] | {"image": shutil.copy(home / "m31.jpg", home / "twin.jpg").name})
    source = write_lines(home / "splits.jsonl", rows), *CAPTIONS
    call("dalr", "train", *source, *options("dalr", "small"), "--steps", 0, "--held-out", 0, "--out", out)
    found = call("dalr", "evaluate", out, *source, "--json")[str(out)]["recall_at_1"]
    assert (len(read_seen(out)), found["queries"], found["independent"]) == (54, 10, 5)


def test_vectors_that_are_not_finite_are_an_error_and_are_not_stored(
    call, options, encoder, photos, parallel, out, tmp_path, caplog
):
    broken = shutil.copytree(encoder("bert"), tmp_path / "broken")
    weights = {name: each * np.nan for name, each in load_file(broken / "model.safetensors").items()}
    save_file(weights, broken / "model.safetensors", {"format": "pt"})
    sts = write_lines(
        tmp_path / "sts.jsonl", [dict(zip(("sentence1", "sentence2", "score"), each, strict=True)) for each in STS]
    )
    call("dalr", "evaluate", broken, photos, *CAPTIONS, status=2)
    call("dalr", "evaluate", broken, "--sts", sts, status=2)
    call("dasd", "train", parallel, *options("dasd", "small"), "--model", broken, "--out", out, status=2)
    assert caplog.text.count("are not finite") == 3 and not any(map(read_lines, out.glob("vectors/*/*")))
