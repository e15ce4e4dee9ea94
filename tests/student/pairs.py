"""The pairs that the student's tests train on, and what those tests share."""

import os
import subprocess
import sys

from datasets import load_from_disk
from samples import LABELS, TOKENS, row
from standins.server import completion

from distill.evidence.schema import load_schema
from distill.runtime.tether import free_port
from distill.student.training.plan import instruction_for

THINGS = ("kettle", "old copper pan", "tram", "small blue boat on a lake", "lamp", "green door", "fox", "tall ladder")
# In `photos` the last two pairs share their candidate. In `notes` only one pair has an image.
ROWS = [row(f"Find a {thing}.", "", "", f"{min(n, 6)}.jpg", subset="photos") for n, thing in enumerate(THINGS)]
ROWS += [row(f"Where is the {thing}?", "", f"The {thing} is here.", subset="notes") for thing in THINGS[:3]]
ROWS += [row("Where is the fox?", "", "A fox.", "7.jpg", subset="notes")]

_OF_TEXT = ("a thing", "indoors", "it stands", "plain", "Words about one thing")
_OF_IMAGE = ("soft patches", "bright light", "they blend together", "blurred", "A picture of many soft patches")


def written(units):
    return "\n".join(f"[{label}] {unit} {token}" for label, unit, token in zip(LABELS, units, TOKENS, strict=True))


def evidence(call):
    """Of two lengths, so that some sequences of a batch end before others."""
    return completion(written(_OF_IMAGE if call.image else _OF_TEXT), reasoning="First I look, and then I write.")


TEXTS = [*THINGS, *_OF_TEXT, *_OF_IMAGE, *(f"[{label}] {unit} " for label in LABELS for unit in _OF_TEXT + _OF_IMAGE)]
TEXTS += [instruction_for(load_schema("k5"), None), "user\nassistant"] * 9


def rows_of(run, variant="semantic-boundary"):
    return list(load_from_disk(str(run / "shards" / variant)))


def inputs_of(rows, images):
    """In a batch's order: the queries, then the candidates."""
    sides = [(each[f"{role}_text"], each[f"{role}_image_path"]) for role in ("qry", "pos") for each in rows]
    return [{"text": text, "image": path and images / path} for text, path in sides]


def launched(processes, *command, succeeds=True, **environment):
    launch = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}", "--master-addr=127.0.0.1"]
    launch += [f"--master-port={free_port()}", "--no-python", *map(str, command)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | environment
    done = subprocess.run(launch, env=environment, capture_output=True, text=True)
    assert (done.returncode == 0) == succeeds, done.stderr
    return done
