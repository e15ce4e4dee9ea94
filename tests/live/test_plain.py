"""SmolVLM-500M behind a real vLLM."""

import os
import threading
from collections import Counter
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import psutil
import pytest
from distill.flows.demo import demo_config
from samples import records, shard_rows, wait_for
from servers import SMOLVLM, executable, vllm

import distill
from distill.tether import free_port

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if url := os.environ.get("ENDPOINT"):
        yield SimpleNamespace(url=url, restart=None)
        return
    executable()
    port, log = free_port(), tmp_path_factory.mktemp("plain") / "vllm.log"
    with ExitStack() as stack:
        tethers = [stack.enter_context(vllm(SMOLVLM, port, log))]

        def restart():
            for process in psutil.Process(tethers[-1].pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            tethers.append(stack.enter_context(vllm(SMOLVLM, port, log)))

        yield SimpleNamespace(url=f"http://127.0.0.1:{port}", restart=restart)


def config(server, out, **changes):
    return distill.Config.load(source=demo_config(out).source, out=out, endpoints=[server.url], **changes)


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


def test_a_run_survives_a_restart_of_its_server(server, out, caplog):
    if not server.restart:
        pytest.skip("cannot restart a server that it did not start")

    def restart():
        wait_for(lambda: any(out.glob("replies/*")), 600)
        server.restart()

    thread = threading.Thread(target=restart)
    thread.start()
    summary = distill.run(config(server, out, subsets=["changed_image", "question"], concurrency=2))
    thread.join()
    assert "is down" in caplog.text
    assert summary["pairs"]["pending"] == 0 and not {"request_failed", "rejected"} & set(summary["reasons"])
    keys = Counter((each["input"], each["rung"], each["unit"]) for each in records(out) if each["type"] == "reply")
    assert len(keys) >= 20 and set(keys.values()) == {1}
