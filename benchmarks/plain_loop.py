"""The embedded teacher's baseline: transformers, asking the same questions one by one. Prints how many are usable."""

import json
import sys
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from distill.annotate.prompts import TEXT_MARKER, read_templates, render_prompts
from distill.core.records import Reply
from distill.evidence.checker import Checker
from distill.evidence.checks import CheckSettings
from distill.evidence.schema import load_schema
from distill.teacher.choice import TeacherChoice

teacher, schema, source = TeacherChoice.of("smolvlm").resolve(), load_schema("k5"), Path(sys.argv[1])
prompts, checker = render_prompts(schema, "en", read_templates(None)), Checker(schema, CheckSettings())
processor = AutoProcessor.from_pretrained(teacher.model, do_image_splitting=False)
model = AutoModelForImageTextToText.from_pretrained(teacher.model, use_kernels=False)  # in its own precision
model.to("cuda" if torch.cuda.is_available() else "cpu")


def answer(question, image):
    content = [*([{"type": "image"}] if image else []), {"type": "text", "text": question}]
    prompt = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    inputs = processor(text=prompt, images=image and [image], return_tensors="pt").to(model.device)
    most = teacher.sampling.unit_max_tokens
    ids = model.generate(**inputs, do_sample=False, max_new_tokens=most)[0, inputs.input_ids.shape[1] :]
    return Reply(processor.decode(ids, skip_special_tokens=True), finish_reason="stop" if len(ids) < most else "length")


usable = 0
for row in map(json.loads, source.read_text().splitlines()):
    for kind, text, image in (
        ("text", row["qry"], None),
        ("image", "", Image.open(source.parent / row["pos_image_path"])),
    ):
        replies = [answer(question.replace(TEXT_MARKER, text), image) for question in prompts[kind].questions]
        usable += checker.by_unit(replies, text).usable
print(usable)
