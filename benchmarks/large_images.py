"""Large photographs and pages: a run against an instant stand-in, beside libvips alone shrinking the same files."""

import json
import os
import random
import shutil
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from io import BytesIO
from pathlib import Path

import data
import numpy as np
from harness import DISTILL, measure, row, server
from PIL import Image, ImageDraw, ImageFont

FILES, ROUNDS, PIXELS = 400, 3, 1024 * 1024


def photograph():
    """With a sensor's noise, which makes it as large as a camera's file."""
    with (files("distill.flows") / "demo_data/coffee.jpg").open("rb") as file:
        smooth = np.asarray(Image.open(file).resize((4000, 3000)))
    noisy = smooth + np.random.default_rng(0).normal(0, 4, (3000, 4000, 1))
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(file := BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def page():
    sheet, chance = Image.new("RGB", (2480, 3508), "white"), random.Random(0)
    for top in range(200, 3300, 60):
        ImageDraw.Draw(sheet).text((200, top), data.prose(chance, 105), "black", ImageFont.load_default(42))
    sheet.save(file := BytesIO(), "PNG")
    return file.getvalue()


def large_images(work, options):
    cases = {
        "12-megapixel JPEG photographs": (photograph(), "image", PIXELS),
        "A4 pages at 300 dpi, as PNG": (page(), "image", PIXELS),
        "The same pages as kind `page`": (page(), "page", 4 * PIXELS),
    }
    for name, (image, kind, pixels) in cases.items():
        (folder := work / "images").mkdir()
        for number in range(FILES):  # bytes after an image's end make each copy an input of its own
            (folder / f"{number}.jpg").write_bytes(image + str(number).encode())
        rows = ({"qry": "Find it.", "pos_image_path": f"images/{n}.jpg", "pos_kind": kind} for n in range(FILES))
        (source := work / "pairs.jsonl").write_text("".join(json.dumps(each) + "\n" for each in rows))
        ours, theirs, peak = [], [], 0
        for _ in range(ROUNDS):
            with server() as teacher:
                peak = max(
                    peak, measure(DISTILL, "run", source, "--out", work / "out", "--endpoint", teacher.url).peak_mb
                )
                stats = teacher.stats()
            assert stats["replies"] == FILES + 1, stats
            ours.append(FILES / (stats["last_reply"] - stats["first_request"]))
            shutil.rmtree(work / "out")
            theirs.append(float(measure(sys.executable, __file__, folder, pixels).output))
        rate, peer = statistics.median(ours), statistics.median(theirs)
        row(f"{name}, inputs/s against libvips", f"{rate:.1f} against {peer:.1f}: {rate / peer:.2f} ×; {peak:,.0f} MB")
        shutil.rmtree(folder)


def libvips(folder, pixels):
    """Files a second, with one file at a time on each core, which is its fastest way."""
    os.environ["VIPS_CONCURRENCY"] = "1"
    import pyvips

    def shrink(path):
        whole = pyvips.Image.new_from_buffer(image := path.read_bytes(), "")
        scale = (pixels / (whole.width * whole.height)) ** 0.5
        small = pyvips.Image.thumbnail_buffer(image, int(whole.width * scale), height=int(whole.height * scale))
        return len(small.jpegsave_buffer(Q=95, subsample_mode="on"))

    pyvips.cache_set_max(0)
    started = time.perf_counter()
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return len(list(threads.map(shrink, folder.iterdir()))) / (time.perf_counter() - started)


if __name__ == "__main__":
    print(libvips(Path(sys.argv[1]), int(sys.argv[2])))
