"""What an image bears out, by a SmolVLM: yes or no to the weakest phrase of each claim."""

from collections.abc import Iterator, Sequence
from typing import Any

from distill.judge.embedded.splitting import phrases
from distill.teacher.embedded.packing import Tree, read
from distill.teacher.embedded.smolvlm import SmolVlm

_QUESTION = 'Does this image show "{}"? Answer yes or no.'
_OF_SEVERAL = 'Do these images show "{}"? Answer yes or no.'
_MOST_TOKENS = 1024  # in one pass. Attention costs their square.
_DOUBTFUL = -3.0  # taken off, so that 0 means about the same as in a score of `entailment.py`


def image_scores(model: SmolVlm, jpegs_base64: tuple[bytes, ...], claims: Sequence[str]) -> list[float]:
    """How likely the model finds a claim's words is left out, since that rewards its own wording."""
    asked = list(dict.fromkeys(_bare(phrase) for claim in claims for phrase in phrases(claim)))
    yes = dict(zip(asked, _yes_over_no(model, jpegs_base64, asked), strict=True))
    return [min(yes[_bare(phrase)] for phrase in phrases(claim)) - _DOUBTFUL for claim in claims]


def _yes_over_no(model: SmolVlm, jpegs_base64: tuple[bytes, ...], pieces: Sequence[str]) -> Iterator[float]:
    """Log-odds."""
    words = model.network.lm_head.weight[[model.ids(word)[0] for word in (" Yes", " yes", " No", " no")]].float()
    for states in _states(model, jpegs_base64, [_prompt(model, len(jpegs_base64), each) for each in pieces]):
        yes, no = (words @ states[-1].float()).view(2, 2).logsumexp(1)
        yield float(yes - no)


def _states(model: SmolVlm, jpegs_base64: tuple[bytes, ...], prompts: Sequence[list[int]]) -> Iterator[Any]:
    tree, paths = Tree(jpegs_base64), []
    for number, prompt in enumerate(prompts, 1):
        paths.append(tree.add(prompt))
        if len(tree) >= _MOST_TOKENS + (len(paths[0]) if len(jpegs_base64) > 1 else 0) or number == len(prompts):
            (states,) = read(model, [tree])
            yield from (states[path] for path in paths)
            tree, paths = Tree(jpegs_base64), []


def _prompt(model: SmolVlm, images: int, phrase: str) -> list[int]:
    question = (_QUESTION if images == 1 else _OF_SEVERAL).format(phrase)
    return model.prompt([*[{"type": "image"}] * images, {"type": "text", "text": question}])


def _bare(claim: str) -> str:
    return claim.strip().rstrip(".")
