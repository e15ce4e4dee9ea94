"""The search how-to, as written, with its real models. It downloads 1.5 GB."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from samples import DISTILL, ROOT, write_lines

pytestmark = pytest.mark.live

CAPTIONS = {
    "astronaut.jpg": "An astronaut in an orange suit smiles beside a flag.",
    "camera.jpg": "A man in a dark coat looks through a camera on a tripod.",
    "chelsea.jpg": "A tabby cat with green eyes.",
    "coffee.jpg": "A cup of coffee on a red saucer.",
    "rocket.jpg": "A rocket stands on its launch pad at dusk.",
}


def test_it_goes_from_photographs_to_a_search(tmp_path):
    photos = shutil.copytree(ROOT / "flows/demo_data", tmp_path / "photos", ignore=shutil.ignore_patterns("*.jsonl"))
    write_lines(photos / "captions.jsonl", [{"image": image, "caption": text} for image, text in CAPTIONS.items()])
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "docs/how-to/search-photographs.md").read_text(), re.S)
    environment = os.environ | {"PATH": f"{os.path.dirname(DISTILL)}{os.pathsep}{os.environ['PATH']}"}  # noqa: PTH120
    for language, code in blocks:
        command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        print(done.stderr, done.stdout)
    assert sorted(line.split()[1] for line in done.stdout.splitlines()) == sorted(CAPTIONS)
