"""Hashes that find users' stored replies. If one of these changes, their runs ask the teacher for everything again."""

import json
import shutil
import subprocess
import sys

import pytest
from samples import ROOT

from distill.annotate.prompts import read_templates, render_prompts
from distill.annotate.recipes import recipes
from distill.core.ids import input_id
from distill.core.kinds import RETRIEVAL_KINDS
from distill.core.teacher_settings import Sampling, TeacherConfig
from distill.evidence.schema import load_schema
from distill.teacher.choice import TeacherChoice

RELEASED = {
    "glm-4.1v-thinking": {
        "image": "68c76f40962ee1a9dd2167c6eddd6507",
        "text": "b600c906624588c4a42ea27408843093",
        "change": "08c07cbfaf483474c033b7abc9577d7c",
        "image_text": "21e69af8e52ac518dfecaa84461c5e89",
    },
    "qwen3-vl-thinking": {
        "image": "b72e2d80c8da9bed6d841da8b434c5de",
        "text": "a1d0b56656bc848488f751bd73e2bb85",
        "change": "e0738bf48f21a27b2399491431c4fca6",
        "image_text": "8bccf81abe7d181188b6440c4d52aa14",
    },
    "smolvlm": {
        "image": "7eb6e6c8c3c9a016757ab4549afd53d1",
        "text": "e3fa746b003b7585c87e733844808ebb",
        "change": "df036d602f3e7d376322fe58508dc806",
        "image_text": "42c08c52c0c6a5ddae69f9af7957a5c0",
    },
    "org/model": {
        "image": "a09dd7ca8795cc920c1735116ff8ed12",
        "text": "7117f4858c0c51aa71b4590fed13a528",
        "change": "9c48b4f27e5fa34d209e1f4c6a04e48e",
        "image_text": "28851c1f33a056601d23301e3e3a2cb9",
    },
}


def recipe_ids(teacher):
    schema = load_schema("k5")
    return {
        kind: recipe.id
        for kind, recipe in recipes(render_prompts(schema, "en", read_templates(None)), schema, teacher).items()
        if kind in RETRIEVAL_KINDS
    }


@pytest.mark.parametrize("name", RELEASED)
def test_the_recipes_are_those_of_the_release(name):
    assert recipe_ids(TeacherChoice.of(name).resolve()) == RELEASED[name]


def test_a_new_setting_changes_no_recipe():
    class Wider(Sampling):
        typical_p: float = 1

    class WiderTeacher(TeacherConfig):
        sampling: Wider = Wider()

    assert recipe_ids(WiderTeacher(model="org/model")) == RELEASED["org/model"]


def test_an_inputs_id_is_that_of_the_release_unless_its_kind_is_named():
    first = json.loads(next((ROOT / "tests/data/run-v1/pairs").iterdir()).read_text().partition("\n")[0])["qry"]
    parts = "qry", first["text"], first["image_digest"]
    assert input_id(*parts) == first["id"] != input_id(*parts, "change")


def test_the_checkers_fingerprint_changes_with_every_module_that_checking_loads(tmp_path):
    shutil.copytree(ROOT / "distill", tmp_path / "distill")
    shutil.copytree(ROOT / "schemas", tmp_path / "distill/schemas")
    code = """
import sys, pathlib
from distill.evidence.checker import CheckSettings, Checker
from distill.evidence.schema import load_schema
for name, module in list(sys.modules.items()):
    if name.startswith("distill.") and pathlib.Path(module.__file__).is_relative_to(sys.path[0] or pathlib.Path.cwd()):
        with open(module.__file__, "a") as file:
            file.write("# changed")
        print(Checker(load_schema("k5"), CheckSettings()).fingerprint)
"""
    fingerprints = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).split()
    assert len(set(fingerprints)) == len(fingerprints) > 10
