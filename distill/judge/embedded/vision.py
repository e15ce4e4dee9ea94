"""What an image bears out, by a SmolVLM. docs/support.md says what each of the four signals adds."""

from collections.abc import Iterator, Sequence
from typing import Any

from distill.judge.embedded.splitting import phrases
from distill.teacher.embedded.packing import Tree, read
from distill.teacher.embedded.smolvlm import SmolVlm

_QUESTION = 'Does this image show "{}"? Answer yes or no.'
_DESCRIBE = "Describe this image in one short sentence."
_MOST_TOKENS = 1024  # in one pass. Attention costs their square.

# These were chosen on the benchmark's training photographs. A log-probability counts only below what true claims
# usually reach, so that a model gains nothing from finding its own wording likely.
_USUAL_LEAST_LIKELY, _USUAL_LEAST_GAIN = -6.0, -1.0
_USUAL_THRESHOLD = -6.7  # taken off, so that 0 means about the same as in a score of `entailment.py`


def image_scores(model: SmolVlm, jpeg_base64: bytes, claims: Sequence[str]) -> list[float]:
    asked = list(dict.fromkeys(_bare(piece) for claim in claims for piece in (claim, *phrases(claim))))
    yes = dict(zip(asked, _yes_over_no(model, jpeg_base64, asked), strict=True))
    seeing, blind = (_log_probabilities(model, image, claims) for image in (jpeg_base64, None))
    scores = []
    for claim, with_image, without in zip(claims, seeing, blind, strict=True):
        whole, weakest_phrase = yes[_bare(claim)], min(yes[_bare(phrase)] for phrase in phrases(claim))
        # The first token is left out, since a description may start anywhere.
        unlikely_word = min([_USUAL_LEAST_LIKELY, *with_image[1:].tolist()]) - _USUAL_LEAST_LIKELY
        word_that_the_image_belies = min([_USUAL_LEAST_GAIN, *(with_image - without).tolist()]) - _USUAL_LEAST_GAIN
        scores.append((whole + weakest_phrase + unlikely_word / 2 + word_that_the_image_belies - _USUAL_THRESHOLD) / 2)
    return scores


def _yes_over_no(model: SmolVlm, jpeg_base64: bytes, pieces: Sequence[str]) -> Iterator[float]:
    """Log-odds."""
    words = model.network.lm_head.weight[[model.ids(word)[0] for word in (" Yes", " yes", " No", " no")]].float()
    for states in _states(model, jpeg_base64, [_prompt(model, jpeg_base64, _QUESTION.format(each)) for each in pieces]):
        yes, no = (words @ states[-1].float()).view(2, 2).logsumexp(1)
        yield float(yes - no)


def _log_probabilities(model: SmolVlm, jpeg_base64: bytes | None, claims: Sequence[str]) -> Iterator[Any]:
    """Of each token of each claim, as the model's own description of the image."""
    prompt = _prompt(model, jpeg_base64, _DESCRIBE)
    answers = [model.ids(f" {_bare(claim)[:1].upper()}{_bare(claim)[1:]}") for claim in claims]
    for answer, states in zip(answers, _states(model, jpeg_base64, [prompt + ids for ids in answers]), strict=True):
        logits = model.network.lm_head(states[len(prompt) - 1 : -1]).float()
        yield logits.log_softmax(1)[range(len(answer)), answer]


def _states(model: SmolVlm, jpeg_base64: bytes | None, prompts: Sequence[list[int]]) -> Iterator[Any]:
    tree, paths = Tree(jpeg_base64), []
    for number, prompt in enumerate(prompts, 1):
        paths.append(tree.add(prompt))
        if len(tree) >= _MOST_TOKENS or number == len(prompts):
            (states,) = read(model, [tree])
            yield from (states[path] for path in paths)
            tree, paths = Tree(jpeg_base64), []


def _prompt(model: SmolVlm, jpeg_base64: bytes | None, text: str) -> list[int]:
    return model.prompt([*([{"type": "image"}] if jpeg_base64 else []), {"type": "text", "text": text}])


def _bare(claim: str) -> str:
    return claim.strip().rstrip(".")
