"""Synthetic sources and replies, of the sizes that real ones have."""

import random
import zipfile
from functools import partial
from importlib.resources import files
from io import BytesIO

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from distill.evidence.schema import load_schema
from distill.sources.mmeb import IN_DOMAIN

THINGS = """kettle bicycle terrier lighthouse market tram orchard violin awning harbour bench fountain kitchen
scaffold ferry meadow lantern staircase window crowd goalkeeper pastry umbrella truck balcony statue""".split()
QUALITIES = """red weathered narrow wooden bright crowded striped rusty distant tall overcast glossy small
green folded painted wet ornate blurred sunlit brick empty modern yellow""".split()
LINKS = "with, beside, on, in front of, behind, near, under, facing, without".split(", ")


def phrase(chance):
    first, second = (f"{chance.choice(QUALITIES)} {chance.choice(THINGS)}" for _ in range(2))
    return f"{first} {chance.choice(LINKS)} a {second}"


def prose(chance, characters):
    return ". ".join(phrase(chance) for _ in range(characters // 30))[:characters]


def evidence(chance):
    """About 70 words, or 110 tokens."""
    units = load_schema("k5").units
    return "\n".join(f"[{unit.label}] {phrase(chance)}, {phrase(chance)} {unit.token}" for unit in units)


def jpegs(size):
    """A photograph, made distinct by a comment in each copy."""
    buffer = BytesIO()
    with (files("distill.flows") / "demo_data/coffee.jpg").open("rb") as file:
        Image.open(file).resize(size).save(buffer, "JPEG", quality=85)
    return partial(with_comment, buffer.getvalue())


def with_comment(jpeg, comment):
    return jpeg[:2] + b"\xff\xfe" + (len(comment) + 2).to_bytes(2) + comment.encode() + jpeg[2:]


def photo_requests(folder, count):
    """The same requests for both tools, each a 341 x 256 JPEG and 1 KB of text: (our source, the peer's rows)."""
    chance, jpeg = random.Random(0), jpegs((341, 256))
    (folder / "images").mkdir(parents=True)
    sides = [{"text": prose(chance, 1000), "image_path": str(folder / f"images/{n}.jpg")} for n in range(count)]
    for number in range(count):
        (folder / f"images/{number}.jpg").write_bytes(jpeg(str(number)))
    pairs = [
        {"qry": a["text"], "qry_image_path": a["image_path"], "pos_text": b["text"], "pos_image_path": b["image_path"]}
        for a, b in zip(sides[::2], sides[1::2], strict=True)
    ]
    for name, rows in (("pairs.jsonl", pairs), ("rows.jsonl", sides)):
        (folder / name).write_bytes(b"".join(orjson.dumps(row) + b"\n" for row in rows))
    return folder / "pairs.jsonl", folder / "rows.jsonl"


def snapshot(root, pairs):
    """`pairs` distinct caption and image pairs in seven zipped subsets, and a fifth as many again in the eighth.

    The images are 64 x 48, so that half a million of them fit on any disk.
    """
    chance, jpeg = random.Random(0), jpegs((64, 48))
    sizes = [pairs // 7 + (n < pairs % 7) for n in range(7)] + [pairs // 5]
    (root / "images_zip").mkdir(parents=True)
    for subset, size in zip(IN_DOMAIN, sizes, strict=True):
        names = [f"{subset}/Train/{subset}_image_{n:012d}.jpg" for n in range(size)]
        with zipfile.ZipFile(root / f"images_zip/{subset}.zip", "w") as archive:
            for name in names:
                archive.writestr(name, jpeg(name))
        find = "Find me an everyday image that matches the given caption:"
        columns = {
            "qry": [f"{find} {phrase(chance)}, number {n} of {subset}.\n" for n in range(size)],
            "qry_image_path": [""] * size,
            "pos_text": ["<|image_1|>\nRepresent the given image.\n"] * size,
            "pos_image_path": [f"images/{name}" for name in names],
        }
        (root / subset).mkdir()
        pq.write_table(pa.table(columns), root / subset / "original-00000-of-00001.parquet")
    return root
