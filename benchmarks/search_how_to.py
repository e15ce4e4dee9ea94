"""Runs the search how-to as written, with its real models, on the demo's photographs. It downloads 1.5 GB.

python benchmarks/search_how_to.py
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
CAPTIONS = {
    "astronaut.jpg": "An astronaut in an orange suit smiles beside a flag.",
    "camera.jpg": "A man in a dark coat looks through a camera on a tripod.",
    "chelsea.jpg": "A tabby cat with green eyes.",
    "coffee.jpg": "A cup of coffee on a red saucer.",
    "rocket.jpg": "A rocket stands on its launch pad at dusk.",
}


def follow(work):
    photos = shutil.copytree(ROOT / "flows/demo_data", work / "photos", ignore=shutil.ignore_patterns("*.jsonl"))
    lines = (json.dumps({"image": image, "caption": text}) + "\n" for image, text in CAPTIONS.items())
    (photos / "captions.jsonl").write_text("".join(lines))
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "docs/how-to/search-photographs.md").read_text(), re.S)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code in blocks:
        command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        print(printed := subprocess.check_output(command, cwd=work, env=environment, text=True))
    assert sorted(line.split()[1] for line in printed.splitlines()) == sorted(CAPTIONS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        follow(Path(folder))
