"""The embedded teacher's batches, held against transformers' own generation, on a tiny model with random weights."""

import asyncio
import base64
from dataclasses import replace

import pytest
from samples import UNITS, picture

from distill.core.records import AttemptKey
from distill.core.teacher_settings import Sampling
from distill.teacher.embedded.smolvlm import opened, smolvlm
from distill.teacher.embedded.teacher import EmbeddedTeacher
from distill.teacher.interface import Request, Unanswerable

pytestmark = pytest.mark.slow
IMAGES = [tuple(base64.b64encode(picture(seed)) for seed in seeds) for seeds in ([1], [], [2], [2, 1])]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    from student.tiny import make_tokenizer, save_model

    model = smolvlm(str(save_model(tmp_path_factory.mktemp("tiny"), "smolvlm", make_tokenizer(UNITS))))
    for weight in model.network.float().parameters():  # large enough for an answer to depend on all before it
        weight.data *= 8 if weight.ndim > 1 else 1
    return model


def requests(**sampling):
    """For each input, questions of different lengths, whose answers end at different steps."""
    return [
        (str(number), Request("", f"About {UNITS[n]}?", image, Sampling(max_tokens=2 + 3 * n + number, **sampling), n))
        for number, image in enumerate(IMAGES)
        for n in range(4 - number)
    ]


def answers(model, asked):
    async def ask():
        teacher = EmbeddedTeacher(model.name)
        working = asyncio.create_task(teacher.work_in_background())
        asking = (teacher.ask(AttemptKey("0", name, 0, 0), request) for name, request in asked)
        found = await asyncio.gather(*asking, return_exceptions=True)
        working.cancel()
        return [getattr(answer, "reply", answer) for answer in found]

    return asyncio.run(asyncio.wait_for(ask(), 120))


def test_a_batch_writes_what_each_question_would_get_alone(model):
    asked = requests(temperature=0, repetition_penalty=1.0)
    replies = answers(model, asked)
    assert len({reply.answer for reply in replies}) == len(asked)
    for (_, request), reply in zip(asked, replies, strict=True):
        messages = [{"role": "user", "content": request.parts(lambda _: {"type": "image"})}]
        text = model.processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        images = list(map(opened, request.jpegs_base64)) or None
        inputs = model.processor(text=text, images=images, return_tensors="pt")
        options = {"do_sample": False, "repetition_penalty": 1.0, "max_new_tokens": request.sampling.max_tokens}
        ids = model.network.generate(**inputs, **options)[0, reply.prompt_tokens :]
        assert (reply.answer, reply.completion_tokens) == (
            model.processor.decode(ids, skip_special_tokens=True),
            len(ids),
        )


def test_a_sampled_answer_depends_on_its_seed_and_not_on_its_batch(model):
    asked = requests(temperature=1.5, top_k=20, top_p=0.95, repetition_penalty=1.2)
    together = answers(model, asked)
    assert together == [answers(model, [one])[0] for one in asked]
    assert together != answers(model, [(name, replace(request, seed=99)) for name, request in asked])


def test_a_prompt_that_is_too_long_fails_alone(model):
    too_long, fine = answers(model, [("x", Request("", "ж" * 5000, (), Sampling(max_tokens=2), 0)), requests()[0]])
    assert isinstance(too_long, Unanswerable) and fine.completion_tokens == 2
