"""Measures a judge on test photographs and texts, or calibrates the default one on training photographs and texts.

    python benchmarks/judge.py measure|time PHOTOS [--endpoint URL]
    python benchmarks/judge.py calibrate PHOTOS

PHOTOS holds the images, `captions.jsonl` (image, split, captions, objects) and `claims.jsonl` (image, true, false)
and `detailed.jsonl` (image, units, false_twin).
The scores are kept in --work, so an interrupted command resumes.
"""

import argparse
import json
import random
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import distill
from distill.judge.calibration import BUNDLED, auc

HERE = Path(__file__).parent
COMPARISONS = {
    "a false twin": ("twin true", "twin false"),
    "an absent object, against a present one": ("present", "absent"),
    "an absent object, against a caption": ("caption", "absent"),
    "another photograph's caption": ("caption", "other caption"),
    "detail invented for a text": ("text true", "invented"),
    "a contradiction of a text": ("text true", "contradicted"),
    "an image and its text: an object in neither": ("image_text true", "image_text false"),
    "a change: an object that is removed or absent": ("change true", "change false"),
    "SmolVLM's own false units, on training photographs": ("unit true", "unit false"),
    "a detailed unit's twin with one error": ("detailed twin true", "detailed twin false"),
    "SmolVLM's own false units, against true detailed ones": ("detailed", "unit false"),
}
TRUE = {true for true, _ in COMPARISONS.values()} | {"named"}


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def a(thing):
    return thing if thing in ("skis", "scissors") else f"{'an' if thing[0] in 'aeiou' else 'a'} {thing}"


def named_objects(photo):
    """Those that a caption names too. Many of the others are a few pixels wide."""
    return [thing for thing in photo["objects"] if thing in " ".join(photo["captions"]).lower()]


def image_claims(photos, twins, things, draw):
    """Yields (group, fields) for each claim."""
    for photo in photos:
        about = {"image": photo["image"]}
        other = draw.choice([other for other in photos if other is not photo])
        claims = [("caption", photo["captions"][0]), ("other caption", other["captions"][0])]
        claims += [("absent", a(draw.choice([thing for thing in things if thing not in photo["objects"]])))]
        for group, objects in (("present", photo["objects"]), ("named", named_objects(photo))):
            claims += [(group, a(draw.choice(objects)))] if objects else []
        claims += [(f"twin {label}", twin[label]) for twin in twins[photo["image"]] for label in ("true", "false")]
        yield from ((group, about | {"claim": claim}) for group, claim in claims)


def composed_claims(photos, things, draw, count=30):
    for photo in [photo for photo in photos if set(named_objects(photo)) - {"person"}][:count]:
        there = draw.choice([thing for thing in named_objects(photo) if thing != "person"])
        new, absent = draw.sample([thing for thing in things if thing not in photo["objects"]], 2)
        told = {"image": photo["image"], "text": f"Just outside the frame there is {a(new)}.", "kind": "image_text"}
        added = {"image": photo["image"], "text": f"Add {a(new)}.", "kind": "change"}
        request = draw.choice(["Replace the {} with {}.", "Remove the {} and add {}.", "Instead of the {}, show {}."])
        swapped = added | {"text": request.format(there, a(new))}
        for about, true, false in (
            (told, [f"{there}, {new}", photo["captions"][0]], [f"{there}, {absent}", a(absent)]),
            (added, [f"{there}, {new}", photo["captions"][0]], [f"{new}, {absent}"]),
            (swapped, [a(new)], [a(there), f"{there}, {new}"]),
        ):
            yield from ((f"{about['kind']} true", about | {"claim": claim}) for claim in true)
            yield from ((f"{about['kind']} false", about | {"claim": claim}) for claim in false)


def text_claims(split):
    for text in (text for text in lines(HERE / "text_claims.jsonl") if text["split"] == split):
        for key, group in (("true", "text true"), ("invented", "invented"), ("contradicted", "contradicted")):
            yield from ((group, {"text": text["text"], "claim": claim}) for claim in text[key])


def own_units():
    """What SmolVLM-500M wrote as a teacher, about training photographs."""
    return [(f"unit {str(unit.pop('label')).lower()}", unit) for unit in lines(HERE / "unit_claims.jsonl")]


def detailed_units(folder):
    """What a strong teacher wrote about training photographs."""
    for photo in lines(folder / "detailed.jsonl"):
        units, twin = photo["units"], photo["false_twin"]
        claims = [("detailed twin true", units[twin["unit"]]), ("detailed twin false", twin["text"])]
        for group, claim in claims + [("detailed", unit) for unit in units]:
            yield group, {"image": photo["image"], "claim": claim}


def claims_of(folder, split):
    draw, twins, everything = random.Random(0), defaultdict(list), lines(folder / "captions.jsonl")
    for twin in lines(folder / "claims.jsonl"):
        twins[twin["image"]].append(twin)
    things = sorted({thing for photo in everything for thing in photo["objects"]})
    photos = [photo for photo in everything if photo["split"] == split]
    if split == "test":
        return [*image_claims(photos, twins, things, draw), *composed_claims(photos, things, draw), *text_claims(split)]
    # Captions, their twins, and single objects. SmolVLM's own units are left out: it favours them, so they would set
    # the threshold too high for any other teacher. A caption of another photograph is too easy to set a slope.
    with_units = {unit["image"] for _, unit in own_units()}
    photos = sorted(photos, key=lambda photo: (photo["image"] not in with_units, not twins[photo["image"]]))[:40]
    two_twins = defaultdict(list, {image: found[:2] for image, found in twins.items()})
    of_images = [c for c in image_claims(photos, two_twins, things, draw) if c[0] not in ("present", "other caption")]
    return [*of_images, *composed_claims(photos, things, draw, 12), *text_claims(split)]


def written(path, claims):
    path.write_text("".join(json.dumps(fields | {"label": group in TRUE}) + "\n" for group, fields in claims))
    return path


def measure(photos, work, judge):
    claims = claims_of(photos, "test") + own_units() + list(detailed_units(photos))
    distill.verify(written(work / "test.jsonl", claims), scores=work / "scores.jsonl", images=photos, **judge)
    groups = defaultdict(list)
    for (group, _), line in zip(claims, lines(work / "scores.jsonl"), strict=True):
        groups[group].append(line["support"])
    print("| False claims | True, false | AUC | True flagged | False flagged |\n|---|---|---|---|---|")
    for name, keys in COMPARISONS.items():
        true, false = (np.array(groups[key]) for key in keys)
        flagged = f"{np.mean(true < 0.5):.0%} | {np.mean(false < 0.5):.0%}"
        print(f"| {name} | {len(true)}, {len(false)} | {auc(true, false):.3f} | {flagged} |")
    print(f"Flagged among the objects that a caption names: {np.mean(np.array(groups['named']) < 0.5):.0%}")


def time_it(photos, work, judge):
    claims = claims_of(photos, "test")
    timed = [claim for claim in claims if claim[0] in ("caption", "other caption", "absent")][:300]
    with tempfile.TemporaryDirectory() as scratch:
        started = time.monotonic()
        distill.verify(written(work / "timed.jsonl", timed), scores=Path(scratch, "out.jsonl"), images=photos, **judge)
    print(f"300 claims on 100 photographs, with loading the model: {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=["measure", "time", "calibrate"])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--work", type=Path, default=Path("outputs/judge"))
    parser.add_argument("--endpoint", help="Measure the judge that this server runs.")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    if given.task != "calibrate":
        (measure if given.task == "measure" else time_it)(
            given.photos, given.work, {"endpoints": [given.endpoint]} if given.endpoint else {}
        )
    else:
        labelled, to = written(given.work / "train.jsonl", claims_of(given.photos, "train")), given.work / BUNDLED.name
        print(json.dumps(distill.calibrate(labelled, to, images=given.photos), indent=2))
        BUNDLED.write_bytes(to.read_bytes())
