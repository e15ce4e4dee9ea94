"""SmolVLM-500M behind a real vLLM."""

import os
import subprocess
from collections import Counter
from contextlib import suppress

import psutil
import pytest
from distill.flows.demo import demo_config
from samples import DISTILL, ROOT, gone, read_lines, records, shard_rows, wait_for, write_lines
from servers import SMOLVLM, executable, vllm

import distill
from distill.runtime.tether import free_port

pytestmark = pytest.mark.live


def test_a_run_finishes_although_its_own_server_is_killed_and_leaves_no_process(out):
    command = [DISTILL, "run", demo_config(out).source, "--out", out, "--subsets", "changed_image,question"]
    command += ["--serve", "--teacher", "smolvlm", "--vllm", executable(), "--concurrency", "2", "--min-usable", "0"]

    def servers():
        tethers = (each for each in psutil.Process(run.pid).children() if "serve" in each.cmdline())
        return [process for tether in tethers for process in tether.children(recursive=True)]

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        try:
            wait_for(lambda: any(out.glob("replies/*")), 1200)
            for process in (seen := servers()):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            before = len(records(out))
            wait_for(lambda: len(records(out)) > before + 2, 1200)
            seen += servers()
            said = run.communicate(timeout=1200)[1]
        finally:
            run.kill()
    assert run.returncode == 0 and "Restart 1 of" in said and "vLLM is loading" in said, said
    summary = distill.build(out)
    assert summary["pairs"]["pending"] == 0 and not {"request_failed", "rejected"} & set(summary["reasons"])
    keys = Counter((each["input"], each["rung"], each["unit"]) for each in records(out) if each["type"] == "reply")
    assert len(keys) >= 20 and set(keys.values()) == {1}
    wait_for(lambda: gone(seen))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if url := os.environ.get("ENDPOINT"):
        yield url
        return
    port = free_port()
    with vllm(SMOLVLM, port, tmp_path_factory.mktemp("plain") / "vllm.log"):
        yield f"http://127.0.0.1:{port}"


def config(server, out, **changes):
    return distill.Config.load(source=demo_config(out).source, out=out, endpoints=[server], **changes)


def test_asked_unit_by_unit_it_describes_the_pictures_and_is_never_asked_twice(server, out):
    settings = config(server, out, subsets=["text_to_image"], limit=2)
    assert distill.run(settings)["pairs"]["written"] == 2
    subjects = {"coffee.jpg": "cup", "chelsea.jpg": "cat", "rocket.jpg": "rocket", "camera.jpg": "camera"}
    for row in shard_rows(out):
        assert subjects[row["pos_image_path"]] in row["pos_target"].lower()
        assert subjects[row["pos_image_path"]] in row["qry_target"].lower()
    assert distill.ask(settings) == 0


def test_asked_for_all_units_at_once_it_climbs_every_rung_and_ends_usable(server, out):
    summary = distill.run(config(server, out, subsets=["image_to_text"], ask="all"))
    assert summary["inputs"]["usable"] >= 3  # of four; the small model now and then rambles on every rung
    stored = [record for record in records(out) if record["type"] == "reply"]
    assert {record["rung"] for record in stored} == {0, 1, 2, 3}
    assert all("note" in record["sent"] for record in stored if record["rung"] == 1)
    assert all("structured_outputs" in record["sent"] for record in stored if record["rung"] == 2)


def test_as_a_judge_it_tells_a_true_claim_from_a_false_one_and_scores_a_run(server, out, tmp_path):
    lines = [{"image": "chelsea.jpg", "claim": claim} for claim in ("a cat", "a school bus")]
    claims, scores = write_lines(tmp_path / "claims.jsonl", lines), tmp_path / "scores.jsonl"
    distill.verify(claims, scores=scores, endpoints=[server], images=ROOT / "flows/demo_data")
    true, false = (line["support"] for line in read_lines(scores))
    assert true > 0.8 and false < 0.2
    summary = distill.run(
        config(server, out, subsets=["text_to_image"], limit=1, verify=True, judge={"endpoints": [server]})
    )
    report = distill.verify(out, endpoints=[server])
    assert summary["support"]["scored_inputs"] == 2 and report["judge_is_teacher"] and report["new_scores"] == 0


def test_it_sees_two_images_in_their_order(server, out, tmp_path):
    line = {"qry_image_paths": ["chelsea.jpg", "coffee.jpg"], "pos_text": "A cat, and then a cup of coffee."}
    source, images = write_lines(tmp_path / "pairs.jsonl", [line]), ROOT / "flows/demo_data"
    distill.run(distill.Config.load(source=source, images=images, out=out, endpoints=[server]))
    summary = shard_rows(out)[0]["qry_target"].lower().rpartition("[summary]")[2]
    assert 0 < summary.find("cat") < summary.find("coffee")
