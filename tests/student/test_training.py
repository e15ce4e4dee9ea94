import json
import os
import resource
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from samples import DISTILL, TOKENS, contents, wait_for
from torch.nn.modules.module import register_module_forward_pre_hook

import distill
from distill.student import Collator, Embedder
from distill.student.data.shards import Shards
from distill.student.record import read_record
from distill.student.training.loss import teacher_forced
from distill.training.folder import last_saved
from distill.training.loop import rate_share
from student.pairs import inputs_of, rows_of


def weights(folder):
    return Embedder.from_pretrained(folder, device="cpu").model.state_dict()


@pytest.mark.parametrize(
    ("family", "lora"),
    [("qwen3", ""), ("qwen2", ""), ("qwen2", "--lora-rank 2"), ("smolvlm", "--lora-rank 2 --token-learning-rate 0.1")],
)
def test_a_lost_image_stops_with_a_checkpoint_and_resuming_gives_the_same_student(
    call, built, base, home, tmp_path, caplog, family, lora
):
    images = tmp_path / "images"
    shutil.copytree(home, images, ignore=lambda _, names: [name for name in names if not name.endswith(".jpg")])
    command = ["train", built, "--model", base(family), "--images", images, "--accumulation", 1, "--seed", 2]
    command += lora.split()
    command += ["--learning-rate", 0.01, "--max-steps", 5, "--save-steps", 1, "--out"]
    call(*command, tmp_path / "whole")
    (images / "7.jpg").rename(images / "moved")
    call(*command, tmp_path / "parts", status=2)
    assert "missing_image: 7.jpg" in caplog.text
    (checkpoint,) = (tmp_path / "parts/checkpoints").iterdir()
    assert read_record(checkpoint).step == 1
    checkpoint.with_name("checkpoint-3").mkdir()  # as a kill in mid-save leaves it
    (images / "moved").rename(images / "7.jpg")
    call(*command, tmp_path / "parts")
    assert not (tmp_path / "parts/checkpoints").exists()
    trained = weights(tmp_path / "whole")
    torch.testing.assert_close(weights(tmp_path / "parts"), trained, rtol=0, atol=0)

    call(*command, tmp_path / "untrained", "--max-steps", 0)
    start = weights(tmp_path / "untrained")
    changed = {name for name in start if not start[name].equal(trained[name])}
    projector = {name for name in start if "merger" in name or "connector" in name}
    learning = projector | {name for name in start if "vis" not in name}
    assert changed == {name for name in learning if not lora or start[name].dim() == 2} and changed & projector
    for table in [name for name in start if lora and ("embed_tokens" in name or "lm_head" in name)]:
        assert (start[table] != trained[table]).any(dim=1).sum() == len(TOKENS) + 1  # and EOS


def test_the_record_holds_the_papers_settings_the_fingerprint_and_the_pool(call, built, base, tmp_path, caplog):
    out, shards = tmp_path / "student", built / "shards/mixed-trailing"
    assert "2 steps" in call("train", shards, "--model", base(), "--out", out)
    record = json.loads((out / "student.json").read_text())
    assert record["shards_fingerprint"] == json.loads((shards / "state.json").read_text())["_fingerprint"]
    assert (record["contrastive_pool"], record["read_tokens"]) == (4, ["<SUM>"])
    papers = {"learning_rate": 5e-5, "temperature": 0.02, "accumulation": 2, "warmup": 0.03, "mask_equal": False}
    assert record["settings"].items() >= papers.items()
    logged = json.loads((out / "trainer_state.json").read_text())["log_history"][0]
    assert logged["loss"] == pytest.approx(logged["contrastive"] + logged["qry_lm"] + logged["pos_lm"], rel=1e-4)

    before = contents(out)
    call("train", shards, "--model", base(), "--out", out, "--save-steps", 7)
    call("train", shards, "--model", base(), "--out", out, "--batch-size", 2, status=2)
    assert "trained with contrastive_pool 4, not 2" in caplog.text and contents(out) == before
    (out / "student.json").write_text(json.dumps(record | {"format_version": 99}))
    with pytest.raises(distill.UsageError, match="format version 99"):
        Embedder.from_pretrained(out)


def test_a_full_disk_is_exit_3_and_leaves_nothing_that_passes_for_a_student(call, built, base, tmp_path, caplog):
    command = ["train", built, "--model", base(), "--out", tmp_path, "--save-steps"]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for save_steps in (1, 9):  # it fails at a checkpoint, and at the end
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
        try:
            call(*command, save_steps, status=3)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert not last_saved(tmp_path, "student.json")
    assert caplog.text.count("Cannot save in") == 2 and "2 steps" in call(*command, 9)


def test_a_student_that_is_trained_further_keeps_its_boundary_tokens(call, built, student, tmp_path):
    call("train", built, "--model", student(), "--out", tmp_path / "more", "--max-steps", 0)
    torch.testing.assert_close(weights(tmp_path / "more"), weights(student()), rtol=0, atol=0)


@pytest.mark.parametrize("variant", ["none-trailing5", "none-trailing"])
def test_an_arm_without_generation_has_no_language_loss_and_one_forward_pass(
    call, built, base, pairs, tmp_path, variant
):
    distill.build(built, out=tmp_path, variants=[variant])
    out, rows = tmp_path / "student", rows_of(tmp_path, variant)
    call("train", tmp_path, "--variant", variant, "--model", base(), "--images", pairs.parent, "--out", out)
    logged = json.loads((out / "trainer_state.json").read_text())["log_history"][0]
    assert logged["qry_lm"] == logged["pos_lm"] == 0 < logged["contrastive"]
    embedder = Embedder.from_pretrained(out, device="cpu")
    batch = Collator(tmp_path / "shards" / variant, out, images=pairs.parent)(rows)
    forced = teacher_forced(embedder.model, batch)[0].detach()
    assert np.allclose(embedder.encode(inputs_of(rows, pairs.parent), max_new_tokens=1), forced, atol=2e-5)
    report = call("evaluate", out, pairs, "--json")
    assert (report["well_formed_rate"], report["fallback_rate"]) == (None, 0)


@pytest.mark.parametrize(
    ("variant", "read"), [("cot-trailing", 1), ("cot-semantic-boundary", 5), ("semantic-trailing5", 5)]
)
def test_the_other_arms_train_and_are_read_where_their_card_says(call, built, base, pairs, tmp_path, variant, read):
    distill.build(built, out=tmp_path, variants=[variant])
    out, rows = tmp_path / "student", rows_of(tmp_path, variant)
    batch = (collator := Collator(tmp_path, base(), images=pairs.parent))(rows)
    ids = collator.processor.tokenizer.convert_tokens_to_ids(list(TOKENS[-read:]))
    assert batch["labels"].gather(1, batch["readout_positions"]).tolist() == [ids] * 2 * len(rows)
    call("train", tmp_path, "--model", base(), "--images", pairs.parent, "--out", out, "--max-steps", 1)
    assert read_record(out).max_new_tokens > max(len(row["pos_target_ids"]) for row in rows)
    report = call("evaluate", out, pairs, "--max-new-tokens", 2, "--json")
    assert (report["readouts"], report["well_formed_rate"], report["fallback_rate"]) == (list(TOKENS[-read:]), 0, 1)


def test_a_signal_ends_training_with_a_checkpoint_that_can_be_evaluated(call, built, base, pairs, tmp_path, caplog):
    out, log = tmp_path / "student", tmp_path / "log"
    command = ["train", built, "--model", base(), "--out", out, "--max-steps", 399]
    with log.open("w") as errors, subprocess.Popen([DISTILL, *map(str, command)], stderr=errors) as process:
        try:
            wait_for(lambda: "step 1 of 399" in log.read_text() or process.poll() is not None)
            process.send_signal(signal.SIGSTOP)
            call(*command, status=2)
            assert "Another training is at work" in caplog.text
        finally:
            process.terminate()
            process.send_signal(signal.SIGCONT)
    assert process.returncode == 130 and "Traceback" not in log.read_text()
    assert f"Stopping after step {read_record(last_saved(out, 'student.json')).step}," in log.read_text()
    call("evaluate", out, pairs, status=2)
    assert f"has not ended. Resume it, or give {last_saved(out, 'student.json')}" in caplog.text
    assert call("evaluate", last_saved(out, "student.json"), pairs, "--max-new-tokens", 2, "--json")["queries"] == 12


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{home} --model {model}", "has no shards of semantic-boundary"),
        ("{run}/shards/mixed-boundary --variant mixed-trailing --model {model}", "has no shards of mixed-trailing"),
        ("{run} --model ./nowhere", "No model folder"),
        ("{run} --model {home}", "Cannot load the model"),
        ("{run} --model {model} --batch-size 1", "no negatives"),
        ("{run} --model {model} --batch-size 9", "the largest has 8"),
        ("{run} --model {model} --learning-rate nan", "learning_rate: Input should be a finite number"),
        ("{run} --model {model} --learning-rate 1e30 --warmup 0", "Lower --learning-rate"),
        ("{run} --model {model} --images {run}", "If they moved, use --images"),
        ("{run} --model {model} --fsdp", "--fsdp needs several processes and a launcher"),
        ("{run} --model {model} --pool 6", "--pool must be a multiple of 4"),
        ("{run} --model {model} --pool 12", "the largest has 8. Lower --pool"),
        ("{run} --model {model} --negatives 1", "Run `distill mine`"),
        ("{run} --model {model} --dora", "--dora needs --lora-rank"),
        ("{run} --model {model} --token-learning-rate 0.1", "--token-learning-rate needs --lora-rank"),
        ("{run} --model {model} --out {model}", "holds other files"),
    ],
)
def test_a_wrong_argument_gets_one_line(call, home, built, base, tmp_path, caplog, arguments, message):
    call("train", "--out", tmp_path / "o", *arguments.format(home=home, run=built, model=base()).split(), status=2)
    (error,) = [each.getMessage() for each in caplog.records if each.levelname == "ERROR"]
    assert message in error and not last_saved(tmp_path / "o", "student.json")


def test_shards_without_ids_or_cut_short_are_refused(built, base, tmp_path):
    distill.build(built, out=tmp_path / "plain", tokenizer=None, variants=["semantic-boundary"])
    with pytest.raises(distill.UsageError, match="holds no ids"):
        Collator(tmp_path / "plain", base())
    (file,) = shutil.copytree(built / "shards/mixed-boundary", tmp_path / "copy").glob("*.arrow")
    with pytest.raises(distill.UsageError, match="Give their folder with --images"):
        Collator(tmp_path / "copy", base())
    os.truncate(file, file.stat().st_size // 2)
    with pytest.raises(distill.UsageError, match="cut short"):
        Collator(tmp_path / "copy", base())


def test_without_the_extra_a_command_says_how_to_install_it():
    code = "import sys; sys.modules['torch'] = None; from distill.flows.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "evaluate", "a", "b"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and 'pip install ".[train]"' in done.stderr


def test_a_single_step_trains_and_no_step_has_a_rate_of_0(call, built, base, tmp_path):
    for steps in (0, 1):
        call(
            "train", built, "--model", base(), "--out", tmp_path / str(steps), "--max-steps", steps, "--accumulation", 1
        )
    start, trained = weights(tmp_path / "0"), weights(tmp_path / "1")
    assert any(not start[name].equal(trained[name]) for name in start)
    assert [rate_share(step, 4, 0.5) for step in range(4)] == pytest.approx([0.5, 1, 1, 0.5])


@pytest.mark.parametrize(("variant", "generates"), [("cot-trailing", True), ("none-trailing", False)])
def test_the_variant_and_not_its_first_row_says_whether_a_student_generates(built, tmp_path, variant, generates):
    distill.build(built, out=tmp_path, variants=[variant], progress=False)  # this teacher has not thought
    assert (Shards(tmp_path / "shards" / variant, built.parent).fixed_ids is None) == generates


@pytest.mark.parametrize("family", ["qwen2", "smolvlm"])
def test_the_tokens_rows_take_their_own_rate_and_the_adapters_keep_theirs(call, built, base, tmp_path, family):
    command = ["train", built, "--model", base(family), "--lora-rank", 2, "--learning-rate", 0.01]
    for steps in (0, 1):
        call(*command, "--token-learning-rate", 0.2, "--max-steps", steps, "--out", tmp_path / str(steps))
    start, trained = (load_file(tmp_path / steps / "adapter_model.safetensors") for steps in "01")
    # Adam's first step moves each weight by its rate.
    moves = {name: (trained[name] - start[name]).abs().max().item() for name in start}
    rows = [moves.pop(name) for name in start if "trainable_tokens" in name]
    assert (min(rows), max(rows), max(moves.values())) == pytest.approx((0.2, 0.2, 0.01), rel=1e-3)


@pytest.mark.parametrize("more", ["", "--dora --token-learning-rate 0.1"])
def test_adapters_notice_a_changed_base_model_and_merge_into_a_student_that_needs_none(
    call, built, base, tmp_path, more
):
    model, out = shutil.copytree(base(), tmp_path / "base"), tmp_path / "student"
    call("train", built, "--model", model, "--out", out, "--lora-rank", 2, "--learning-rate", 0.01, *more.split())
    assert json.loads((out / "adapter_config.json").read_text())["use_dora"] == bool(more)
    Embedder.from_pretrained(out, bf16=True)  # another precision is no change
    (embedder := Embedder.from_pretrained(out)).save_pretrained(tmp_path / "merged")
    with pytest.raises(distill.UsageError, match="holds files already"):
        embedder.save_pretrained(out)
    tensors = load_file(model / "model.safetensors")
    tensors[max(tensors, key=lambda name: tensors[name].numel())].view(-1)[7] += 0.1
    save_file(tensors, model / "model.safetensors", {"format": "pt"})
    with pytest.raises(distill.UsageError, match="no longer has the weights"):
        Embedder.from_pretrained(out)
    merged = Embedder.from_pretrained(tmp_path / "merged")
    assert np.allclose(*(each.encode(["a fox"], max_new_tokens=3) for each in (embedder, merged)), atol=1e-5)


def test_checkpointing_changes_no_weight_and_comes_on_for_a_batch_that_needs_it(
    call, built, base, tmp_path, monkeypatch
):
    def trained(name, *flags):
        calls = []
        with register_module_forward_pre_hook(lambda module, _: calls.append(type(module).__name__)):
            call("train", built, "--model", base(), "--out", tmp_path / name, "--max-steps", 2, *flags)
        return calls.count("Qwen3VLTextMLP"), (tmp_path / name / "model.safetensors").read_bytes()

    (once, plain), always = trained("small"), trained("always", "--gradient-checkpointing")
    assert always == (2 * once, plain)
    monkeypatch.setattr("distill.student.training.activations._CPU_BYTES", 1000)
    assert trained("large") == always and trained("never", "--no-gradient-checkpointing") == (once, plain)
